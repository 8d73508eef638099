"""`chary train`."""

from dataclasses import dataclass
from pathlib import Path

from chary.cli.methods import TrainingOptions, parse, resumable
from chary.cli.output import show
from chary.core.progress import console
from chary.training import train


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    """Learn a policy from a dataset."""

    out: Path | None = None
    """The run's folder. By default, runs/DATA-ALGORITHM-SEED."""
    seed: int = 0
    """The same seed gives the same policy."""


def main(arguments: list[str]) -> None:
    if not (parsed := parse(Options, "chary train", arguments)):
        return
    options, method, data = parsed
    out = options.out or Path("runs", f"{Path(options.data).stem}-{method.name}-{options.seed}")
    console.print(f"Training {method.name} in {out} on {data}")
    with resumable():
        run = train(method, data, seed=options.seed, out=out, **options.keywords())
    show(run.summary | {"run": str(out)}, options.json)
