"""`chary evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from chary.cli.output import JsonFlag, show
from chary.core.errors import InputError
from chary.data.d4rl_catalogue import task_scored_by
from chary.runs import load_policy, read_manifest
from chary.simulation import evaluate_in_env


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
    # Reference returns mean nothing in episodes of another length.
    references = None if options.max_steps else _reference_returns(data, env_id)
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


def _reference_returns(data: dict[str, Any], env_id: str) -> tuple[float, float] | None:
    """The data's reference returns, if `env_id` is the task that they were measured in."""
    if not (data["reference_returns"] and data["env_id"]):
        return None
    same_task = {data["env_id"]}
    if task_scored_by(data["reference_returns"]):
        same_task.add(data["env_id"].replace("-v5", "-v4"))
    low, high = data["reference_returns"]
    return (low, high) if env_id in same_task else None
