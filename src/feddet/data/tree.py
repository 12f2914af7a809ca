"""The files of a data set, listed once. Paths are POSIX strings, relative to its folder."""

import os
import re
import sys
import time
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from posixpath import basename, splitext

from feddet.data import limits
from feddet.data.problems import MalformedError, Problems

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for family in ("jpg jpeg jpe jfif mpo jp2", "png bmp gif tif tiff", "ppm pgm pnm webp avif")
    for suffix in family.split()
) | {".heic", ".heif"}  # not decoded, but better refused by name than passed over
_NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
# Training tools write plots and predictions, which look like images and labels.
_OUTPUT_FOLDER = re.compile(
    r"(^|/)(runs/(detect|segment|pose|obb|classify|(train|val|test)(-seg)?/exp\d*)"
    r"|wandb|mlruns|mlartifacts|lightning_logs|work_dirs|yolox_outputs|site-packages|node_modules)/$"
)
_OUTPUT_FILE = re.compile(r"(train_batch0|val_batch0_pred)\.jpg|events\.out\.tfevents\..*")
_MOST_OUTPUTS = 60  # files in such a folder
_SAME_MOMENT_S = 1  # An editor that saves by renaming changes the folder just after the file.


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in _SYSTEM_NAMES


def suffix_of(file: str) -> str:
    return splitext(file)[1].lower()


def stem_of(file: str) -> str:
    return splitext(basename(file))[0]


def _is_output(folder: str, entries: list[os.DirEntry[str]]) -> bool:
    """Whether a training tool wrote the folder: by its path, or its files if it has only a few."""
    return bool(_OUTPUT_FOLDER.search(folder.casefold())) or (
        any(_OUTPUT_FILE.fullmatch(entry.name) for entry in entries)
        and all(entry.name in ("weights", "labels") for entry in entries if entry.is_dir())
        and len(entries) <= _MOST_OUTPUTS
    )


class Tree:
    def __init__(self, root: Path, chosen: str | None = None) -> None:
        """`chosen` is the label file that the user named, which hides others of its type."""
        self.root = root
        self.problems = Problems()
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self.images: list[str] = []
        for file in sorted(self._walk("", {root.resolve()})):
            suffix = suffix_of(file)
            (self.images if suffix in IMAGE_SUFFIXES else self._by_suffix[suffix]).append(file)
        self.chosen = chosen
        self.not_chosen: list[str] = []
        if chosen:
            self.not_chosen = [file for file in self.files(suffix_of(chosen)) if file != chosen]
            self._by_suffix[suffix_of(chosen)] = [chosen]

    def files(self, *suffixes: str) -> list[str]:
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    def forget(self, files: set[str]) -> None:
        for suffix in set(map(suffix_of, files)):
            self._by_suffix[suffix] = [file for file in self.files(suffix) if file not in files]

    def start_of(self, file: str, length: int) -> bytes:
        """The first bytes, to tell the format by. A fault is reported when the file is read."""
        with suppress(MalformedError), self._opened(file, sys.maxsize) as (stream, size):
            return stream.read(min(length, size)).removeprefix(BOM_UTF8)
        return b""

    def streamed(self, file: str, limit: int) -> Iterator[str]:
        """The lines of a file that may be too large to hold."""
        with self._opened(file, limit) as (stream, _), TextIOWrapper(stream, "utf-8-sig") as text:
            try:
                while line := text.readline(limits.MIB):
                    if len(line) == limits.MIB:
                        raise MalformedError("has a line longer than the limit of 1 MiB")
                    yield line
            except UnicodeDecodeError as error:
                raise MalformedError(_NOT_UTF8) from error

    @contextmanager
    def _opened(self, file: str, limit: int) -> Iterator[tuple[BufferedReader, int]]:
        try:
            with open(os.path.join(self.root, file), "rb") as stream:  # noqa: PTH118, PTH123
                if (size := os.fstat(stream.fileno()).st_size) > limit:
                    raise MalformedError(
                        f"larger than the limit of {limit // limits.MIB:,} MiB; split or remove it"
                    )
                yield stream, size
        except OSError as error:
            raise MalformedError(f"cannot be read ({error.strerror})") from error

    def bytes(self, file: str, limit: int) -> bytes:
        with self._opened(file, limit) as (stream, _):
            return stream.read()

    def text(self, file: str, limit: int) -> str:
        content = self.bytes(file, limit)
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise MalformedError(_NOT_UTF8, line) from error

    def lines(self, file: str, limit: int) -> Iterator[tuple[int, str]]:
        """The numbered lines that are not blank."""
        for number, line in enumerate(self.text(file, limit).splitlines(), 1):
            if line := line.strip():
                yield number, line

    def _walk(self, folder: str, above: set[Path]) -> Iterator[str]:
        try:
            with os.scandir(self.root / folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
            if folder and _is_output(folder, entries):
                self.problems.warn(folder[:-1], "left out: a folder that a training tool wrote")
                return
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_file():
                    yield folder + entry.name
                elif not entry.is_dir():
                    self.problems.warn(folder + entry.name, "left out: a broken link or a device")
                elif (real := Path(entry.path).resolve()) not in above:  # links can make a loop
                    yield from self._walk(f"{folder}{entry.name}/", above | {real})
        except OSError as error:
            self.problems.refuse(folder or ".", f"cannot be listed ({error.strerror})")


def last_change(roots: list[Path]) -> str:
    """A hint in brackets at what made a data set differ, since a run keeps one hash of it all."""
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
