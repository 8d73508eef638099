"""Training metrics, as CSV and as TensorBoard events."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboardX import SummaryWriter

from chary.core.files import write_table
from chary.runs.folder import METRICS

Row = dict[str, float]


def read_metrics(folder: Path) -> list[Row]:
    with (folder / METRICS).open(newline="") as file:
        return [{name: float(text) for name, text in row.items()} for row in csv.DictReader(file)]


@contextmanager
def metrics_writer(folder: Path, done: int) -> Iterator[Callable[[list[Row]], None]]:
    """Yield a function that publishes all rows so far, for a run that goes on from step `done`."""
    with SummaryWriter(str(folder), purge_step=done + 1) as events:

        def publish(rows: list[Row]) -> None:
            nonlocal done
            if not rows:
                return
            write_table(folder / METRICS, rows)
            for row in rows:
                if row["step"] > done:
                    for name in row.keys() - {"step"}:
                        events.add_scalar(name, row[name], row["step"])
            done = int(rows[-1]["step"])
            events.flush()

        yield publish
