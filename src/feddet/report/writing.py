"""`write_report`: the page, its plots, the CSV files and TensorBoard's, in one folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from feddet import files
from feddet.data.reading import read_dataset
from feddet.errors import FeddetError
from feddet.launch.request import PathLike, require_outside_data
from feddet.report import tensorboard
from feddet.report.csv_files import csv_files
from feddet.report.groups import groups_of
from feddet.report.page import Page, slug, unique_name
from feddet.report.records import Run, read_runs

PAGE = "index.html"
_CONTENTS = ".feddet-report"  # lists the files that the next report here may replace


def write_report(*runs: PathLike, out: PathLike = "report") -> Path:
    """Write one HTML page about runs, with its plots, CSV files and TensorBoard scalars.

    Args:
        *runs: Run directories, or folders of them such as a sweep's. They may be under way.
        out: A new or empty folder, or that of an earlier report, which is replaced.

    Returns:
        The path of the page, `index.html` in `out`.
    """
    if not runs:
        raise FeddetError("there is nothing to report on: give one or more run directories")
    folder = Path(out).expanduser()
    earlier = _earlier_files(folder)
    found = read_runs([Path(run) for run in runs])
    require_outside_data(folder, _data_folders(found))
    contents = _contents(found)
    for name in contents.keys() - earlier:
        if (folder / name).exists():
            raise FeddetError(f"{folder / name} is not a report's file: move it, or change --out")

    folder.mkdir(parents=True, exist_ok=True)
    # The files are listed before they are written, so that an interrupted report can be replaced.
    _list_files(folder, earlier | contents.keys())
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for name in earlier - contents.keys():
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # A folder that still holds files stays.
            (folder / name).parent.rmdir()
    _list_files(folder, set(contents))
    return folder / PAGE


def _contents(runs: Sequence[Run]) -> dict[str, bytes]:
    grouped, page = groups_of(runs), Page()
    html = page.render(_by_folder(runs), grouped)
    everyone = _by_folder([each for run in runs for each in (run, *run.baselines.values())])
    return {
        **{f"plots/{path}": content for path, content in page.pictures.items()},
        **{f"csv/{name}": content for name, content in csv_files(runs, grouped).items()},
        **{
            f"tensorboard/{name}/{tensorboard.FILE_NAME}": tensorboard.event_file(run)
            for name, run in everyone.items()
        },
        PAGE: html,
    }


def _by_folder(runs: Sequence[Run]) -> dict[str, Run]:
    by_folder: dict[str, Run] = {}
    for run in runs:
        by_folder[unique_name(slug(run.name), by_folder)] = run
    return by_folder


def _earlier_files(folder: Path) -> set[str]:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    try:
        names = json.loads((folder / _CONTENTS).read_bytes())
        return {n for n in names if (folder / n).resolve().is_relative_to(folder.resolve())}
    except (OSError, ValueError, TypeError):
        raise FeddetError(
            f"{folder} is neither an empty folder nor an earlier report; name another with --out"
        ) from None


def _list_files(folder: Path, names: set[str]) -> None:
    files.write(folder / _CONTENTS, json.dumps(sorted(names)).encode())


def _data_folders(runs: Sequence[Run]) -> Iterator[Path]:
    """A data set may be named by its data.yaml or label file, and reading it finds its folder."""
    configs = [run.manifest.config.data for run in runs]
    for path in {each for data in configs for each in (data.path, data.validation) if each}:
        with suppress(FeddetError):  # A report needs no data, so it may be damaged by now.
            yield read_dataset(path).root if path.is_file() else path
