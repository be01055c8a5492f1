"""Stored hashes of a source's files and options. A source is re-indexed when either changes."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from passerby.artifacts.manifest import compute_sha256
from passerby.detection.detector import BUNDLED_DETECTORS
from passerby.media.discovery import list_frames

OPTIONS_VERSION = 2
IGNORED_OPTIONS = frozenset({"duration", "patience", "stop"})
"""Options that do not affect the rows of a file."""
FILE_OPTIONS = frozenset({"boxes", "detector"})
"""Options whose value is the hash of its content, if it names a file."""


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def list_files(paths: Iterable[str]) -> list[str]:
    """Return `paths` with each directory of frames replaced by its frames."""
    return [file for path in paths for file in list_frames(path) or [path]]


def hash_file_stats(files: Iterable[str]) -> tuple[str, int]:
    """Return a hash of the sizes and modification times of `files`, and their total size."""
    stats = [os.stat(file) for file in files]  # noqa: PTH116
    text = ", ".join(f"({stat.st_size}, {stat.st_mtime_ns})" for stat in stats)
    return hash_text(f"[{text}]"), sum(stat.st_size for stat in stats)


def select_explicit_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `options` that are set and that affect the rows."""
    return {
        name: value
        for name, value in options.items()
        if name not in IGNORED_OPTIONS and value is not None and value is not False
    }


def hash_options(options: Mapping[str, Any]) -> str:
    """Return the fingerprint of the keywords that the caller passed to `index`.

    Defaults are not part of it, so a release that adds an option or changes a default does not
    invalidate existing catalogs.
    """
    values = {
        name: compute_sha256(Path(value)) if _is_file_option(name, value) else value
        for name, value in select_explicit_options(options).items()
    }
    # Parsing integers as floats makes every=1 and every=1.0 equal.
    normalized = json.loads(json.dumps(values, default=_encode_value), parse_int=float)
    return f"{OPTIONS_VERSION}:{hash_text(json.dumps(normalized, sort_keys=True))}"


def _is_file_option(name: str, value: Any) -> bool:
    is_bundled = name == "detector" and value in BUNDLED_DETECTORS
    return name in FILE_OPTIONS and not is_bundled and Path(value).is_file()


def _encode_value(value: Any) -> object:
    """Convert NumPy values to numbers and lists, and paths and dates to strings."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
