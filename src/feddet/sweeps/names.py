"""What a sweep calls its runs. A name depends on its own run alone, so a sweep can grow."""

import hashlib
import json
import re
from typing import Any

from feddet.config.loading import Settings

_MAX_WORD = 40
_MAX_STEM = 180  # leaves room for the seed and for scratch files' affixes, in 255 bytes


def variant_title(variant: str, point: Settings) -> str:
    """A variant's name in tables and messages. `point` has one value for each key of the grid."""
    words = [variant, *(f"{key}={_text(value)}" for key, value in point.items())]
    return " ".join(filter(None, words)) or "base"


def run_name(variant: str, point: Settings, seed: int) -> str:
    """A folder name that is safe in any shell, such as `short,train.lr=0.001,seed=0`."""
    words = [_safe(variant)] if variant else []
    words += [f"{key}={_safe(_text(value))}" for key, value in point.items()]
    stem = ",".join(words)
    if len(stem) > _MAX_STEM:
        stem = f"{stem[:_MAX_STEM]}-{_digest(stem)}"
    return f"{stem},seed={seed}".removeprefix(",")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _safe(text: str) -> str:
    """A safe word from the end of `text`. If that alters it, a hash keeps the word unique."""
    word = re.sub(r"[^a-z0-9._-]+", "-", text.lower())[-_MAX_WORD:].strip(".-")
    return word if word == text else f"{word}-{_digest(text)}".removeprefix("-")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
