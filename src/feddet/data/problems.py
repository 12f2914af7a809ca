"""What is wrong with a data set. Reading goes on past a fault, so that all can be listed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from feddet.data.grouping import grouped
from feddet.errors import FeddetError


class MalformedError(Exception):
    """A fault in a label file. The code that catches it adds the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True, slots=True)
class Problem:
    """An error or a warning about one file of a data set."""

    file: str
    """Relative to the data set's folder, or `.` for the data set as a whole."""
    line: int | None
    """Counted from 1, where it is known."""
    message: str
    """What is wrong, and what was done about it or should be."""
    kind: str
    """The same words for all problems of one kind, to group them by."""
    fatal: bool
    """Whether it stops training."""

    def __str__(self) -> str:
        return f"{self.file}{f' line {self.line}' if self.line else ''}: {self.message}"

    def under(self, root: Path) -> "Problem":
        return replace(self, file=str(root / self.file))


class Problems(list[Problem]):
    def warn(self, file: str, kind: str, detail: str = "", line: int | None = None) -> None:
        message = f"{kind} ({_cut(detail, 400)})" if detail else kind
        self.append(Problem(file, line, message, kind, False))

    def refuse(self, file: str, message: str, line: int | None = None) -> None:
        self.append(Problem(file, line, _cut(message, 600), "stops training", True))

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        try:
            yield
        except MalformedError as error:
            self.refuse(file, str(error), error.line)

    def raise_fatal(self, root: Path) -> None:
        if fatal := [problem for problem in self if problem.fatal]:
            more = f"\n`feddet data inspect {root}` lists this and {len(fatal) - 1:,} more."
            raise FeddetError(f"{fatal[0].under(root)}{more if fatal[1:] else ''}")

    def summary(self, root: Path) -> list[str]:
        """One line for each kind."""
        return [
            f"{first.under(root)}{f', and {len(rest):,} more like it' if rest else ''}"
            for first, *rest in by_kind(self)
        ]


def by_kind(problems: Iterable[Problem]) -> list[list[Problem]]:
    return list(grouped(problems, lambda problem: problem.kind).values())


def quoted(text: object) -> str:
    """A user's value, cut to fit in a message."""
    return repr(_cut(str(text), 60))


def listed(names: Iterable[str], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" if every[most:] else ""
    return ", ".join(_cut(name, 80) for name in every[:most]) + more


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
