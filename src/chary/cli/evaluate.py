"""`chary evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from chary.cli.output import JsonFlag, show
from chary.core.errors import InputError
from chary.runs import load_policy, read_manifest
from chary.simulation import evaluate_in_env
from chary.simulation.environments import reference_returns_in


@dataclass(frozen=True)
class Options:
    """Measure a trained policy's return in a Gymnasium environment."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A folder that `chary train` wrote."""
    env: str | None = None
    """A Gymnasium id. By default, the one that the run's data recorded."""
    episodes: int = 10
    """How many episodes to average over."""
    seed: int = 0
    """Episode i starts from this seed plus i."""
    max_steps: int | None = None
    """Replaces the environment's time limit, which is 1,000 steps where it has none."""
    json: JsonFlag = False


def main(arguments: list[str]) -> None:
    options = tyro.cli(Options, args=arguments, prog="chary evaluate")
    data = read_manifest(options.run)["data"]
    env_id = options.env or data["env_id"]
    if env_id is None:
        raise InputError(f"the data behind {options.run} names no environment; give --env ID")
    references = reference_returns_in(env_id, data["env_id"], data["reference_returns"])
    # Reference returns mean nothing in episodes of another length.
    references = None if options.max_steps else references
    evaluation = evaluate_in_env(
        load_policy(options.run),
        env_id,
        options.episodes,
        options.seed,
        options.max_steps,
        references,
    )
    returns = {"returns": evaluation.returns.tolist()} if options.json else {}
    show(evaluation.describe() | returns, options.json)
