"""A cache of built files, named by the content they were built from."""

import atexit
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_CACHE_BYTES = 2**30
ABANDONED_SECONDS = 24 * 3600
"""A scratch folder this old was left by a process that was killed."""


def cache_folder() -> Path:
    return _prepare(Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "planish"))  # noqa: PTH111


@cache
def _prepare(folder: Path) -> Path:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        # Containers often have no home to write in. The cache then lasts as long as the process.
        folder = Path(tempfile.mkdtemp(prefix="planish-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with suppress(FileNotFoundError):  # Another process is evicting too.
        evict(folder)
    return folder.absolute()


def evict(folder: Path) -> None:
    """Removes the files that were used longest ago, down to the cache's limit."""
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        total += entry.stat().st_size
        if entry.is_dir():
            if time.time() - entry.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(entry, ignore_errors=True)
        elif total > MAX_CACHE_BYTES:
            Path(entry).unlink()


def cached(ingredients: Iterable[str | bytes], suffix: str, make: Callable[[Path], None]) -> Path:
    """The file that `make` writes from these ingredients. It appears whole or not at all."""
    digest = hashlib.sha256()
    for ingredient in ingredients:
        digest.update(hashlib.sha256(os.fsencode(ingredient)).digest())
    path = cache_folder() / f"{digest.hexdigest()[:40]}{suffix}"
    try:
        os.utime(path)
    except FileNotFoundError:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).replace(path)
    return path
