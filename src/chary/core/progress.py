"""Progress and notices, which go to standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar with the time left, and yield a function that takes the amount done so far.

    Where standard error is not a terminal, a plain line is written now and then.
    """
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = console.quiet or not console.is_terminal
    with Progress(*columns, console=console, disable=hidden, speed_estimate_period=120) as bar:
        task = bar.add_task(label, total=total, completed=done)
        last_line = time.monotonic()

        def report(completed: int) -> None:
            nonlocal last_line
            bar.update(task, completed=completed)
            if hidden and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line, left = time.monotonic(), bar.tasks[0].time_remaining
                whole = f" of {total:,}" if total else ""
                rest = f", {timedelta(seconds=left)} left" if left else ""
                console.print(f"{label}: {completed:,}{whole}{rest}")

        yield report
