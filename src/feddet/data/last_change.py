"""A hint at which file made a data set differ. A run records only one hash of them all."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feddet.data.tree import is_hidden

_SAME_MOMENT_S = 1  # An editor that saves by renaming changes the folder just after the file.


def last_change(roots: list[Path]) -> str:
    """A remark in brackets, or nothing."""
    if not (latest := max((change for root in roots for change in _changes(root)), default=None)):
        return ""
    changed_at, what = latest
    return f" (the latest change, at {time.strftime('%F %R', time.localtime(changed_at))}, {what})"


def _changes(root: Path) -> Iterator[tuple[float, str]]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not is_hidden(name)]
        with suppress(OSError):
            changed_at = Path(folder).stat().st_mtime - _SAME_MOMENT_S
            yield changed_at, f"added, removed or renamed a file in {folder}"
        for path in (Path(folder, name) for name in names if not is_hidden(name)):
            with suppress(OSError):  # a broken link
                yield path.stat().st_mtime, f"was to {path}"
