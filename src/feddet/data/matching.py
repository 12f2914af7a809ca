"""Finds the image that a label or a list means, when its path is from another machine."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from posixpath import dirname, splitext

from feddet.data.grouping import grouped
from feddet.data.problems import MalformedError, listed, quoted
from feddet.data.tree import IMAGE_SUFFIXES, suffix_of

# Folders that say what kind of file they hold, and nothing about which image it is.
LABEL_FOLDERS = re.compile(r"labels?(_0?2)?|annotations?|xmls?")
KIND_FOLDERS = re.compile(rf"{LABEL_FOLDERS.pattern}|images?(_0?2)?|jpegimages|imgs?")

Key = tuple[str, ...]


def parts_of(path: str) -> list[str]:
    """A path's names, alike for Windows, macOS and Linux spellings of it."""
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in plain.split("/") if part not in ("", ".", "..")]


def key_of(path: str) -> Key:
    """Equal for `train/images/A` and `train/labels/a`."""
    *folders, name = parts_of(path) or [""]
    return (*(folder for folder in folders if not KIND_FOLDERS.fullmatch(folder)), name)


class ImageIndex:
    """Looks images up by path, ignoring letter case and folders such as `images` and `labels`."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_key = grouped(images, lambda image: key_of(splitext(image)[0]))

    @cached_property
    def _by_tail(self) -> dict[Key, list[str]]:
        by_tail: dict[Key, list[str]] = defaultdict(list)
        for key, images in self._by_key.items():
            for start in range(len(key)):
                by_tail[key[start:]] += images
        return by_tail

    def at(self, path: str) -> list[str]:
        """The images in the place that mirrors `path`, which may lack its suffix."""
        return _look_up(self._by_key, key_of(path))

    def like(self, path: str) -> list[str]:
        """The images whose paths share the longest ending with `path`."""
        return self._longest_ending(key_of(path), is_stem=False)

    def beside(self, file: str) -> list[str]:
        """The images in the place that mirrors the label file `file`."""
        return _look_up(self._by_key, key_of(splitext(file)[0]), is_stem=True)

    def same_name(self, file: str) -> list[str]:
        """The images whose paths share the longest ending with the label file `file`."""
        return self._longest_ending(key_of(splitext(file)[0]), is_stem=True)

    def _longest_ending(self, key: Key, *, is_stem: bool) -> list[str]:
        tails = (_look_up(self._by_tail, key[start:], is_stem=is_stem) for start in range(len(key)))
        return next(filter(None, tails), [])

    def find(self, written: str, source: str) -> str | None:
        """The image that the file `source` calls `written`."""
        found = self.at(f"{dirname(source)}/{written}") or self.like(written)
        return nearest(found, written, source)


def _look_up(images: dict[Key, list[str]], key: Key, *, is_stem: bool = False) -> list[str]:
    """`a.png` may be the stem of a.png.jpg, or name a.png, or name what is now a.jpg.

    A label file's stem is first taken for a stem, and a written name first for a whole name.
    """
    as_stem = images.get(key, [])
    if "." not in key[-1] or (as_stem and is_stem):
        return as_stem
    stem, suffix = splitext(key[-1])
    as_name = images.get((*key[:-1], stem), []) if suffix in IMAGE_SUFFIXES else []
    return as_name if not as_stem or suffix in map(suffix_of, as_name) else as_stem


def nearest(images: list[str], written: str, source: str) -> str | None:
    """Among images of one name, the one that `source` means: `train.json` means `train/`."""
    if len(images) < 2:
        return images[0] if images else None
    clues = _words(f"{source}/{written}")
    name = written.replace("\\", "/").rpartition("/")[2]

    def closeness(image: str) -> tuple[int, bool, bool]:
        shared = len(clues & _words(dirname(image)))
        return shared, suffix_of(image) == suffix_of(name), f"/{name}" in f"/{image}"

    best, second, *_ = sorted(images, key=closeness, reverse=True)
    if closeness(best) == closeness(second):
        raise MalformedError(f"{quoted(name)} could be any of {listed(images, 4)}; rename one")
    return best


def _words(path: str) -> set[str]:
    return {word.replace("valid", "val") for word in re.findall(r"[^\W_]+", path.casefold())}
