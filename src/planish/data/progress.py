"""Progress of long work, on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

LOG_INTERVAL_SECONDS = 15


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yields the items. A terminal shows a bar that goes when done; a log gets a line now and then."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if sys.stderr.isatty():
        from rich import console, markup, progress  # Slow to import, and only a terminal needs it.

        terminal = console.Console(stderr=True)
        yield from progress.track(items, markup.escape(description), total, console=terminal, transient=True)
        return
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > LOG_INTERVAL_SECONDS:
            print(f"{description}: {done}" + (f" of {total}" if total else ""), file=sys.stderr)
            reported = time.monotonic()
        yield item
