"""`chary collect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from chary.cli.output import JsonFlag, show
from chary.data.saving import check_destination, save_dataset
from chary.simulation import collect


@dataclass(frozen=True)
class Options:
    """Roll out a policy in a Gymnasium environment and save the data."""

    env: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="ENV")]
    """A Gymnasium id, such as Pendulum-v1."""
    out: Path
    """A .hdf5 file for D4RL's layout, or a name with no suffix for a Minari folder."""
    policy: str = "random"
    """random, a run folder, a .npz policy file, or a D4RL file that holds its policy."""
    steps: int = 100_000
    """How many transitions to collect."""
    seed: int = 0
    """The same seed gives the same data, with any number of workers."""
    workers: int | None = None
    """The most processes to use. By default, one for each core."""
    json: JsonFlag = False


def main(arguments: list[str]) -> None:
    options = tyro.cli(Options, args=arguments, prog="chary collect")
    check_destination(options.out)
    data = collect(options.env, options.policy, options.steps, options.seed, options.workers)
    save_dataset(data, options.out)
    description = data.describe()
    summary = ("env_id", "transitions", "episodes", "terminals", "mean_return", "fingerprint")
    show({"out": str(options.out)} | {key: description[key] for key in summary}, options.json)
