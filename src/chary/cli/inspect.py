"""`chary inspect`."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import tyro

from chary.cli.data_options import DataOptions
from chary.cli.output import JsonFlag, show
from chary.data.d4rl_catalogue import task_scored_by

_MOST_LISTED = 12


@dataclass(frozen=True)
class Options:
    """Describe a dataset: what was read, what was left out and why."""

    data: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DATA")]
    """A D4RL, d3rlpy or .npz file, a Minari folder, or a D4RL or Minari id."""
    reading: Annotated[DataOptions, tyro.conf.arg(name="")] = field(default_factory=DataOptions)
    json: JsonFlag = False


def main(arguments: list[str]) -> None:
    options = tyro.cli(Options, args=arguments, prog="chary inspect")
    description = options.reading.load(options.data).describe()
    show(description if options.json else _for_reading(description), options.json)


def _for_reading(description: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = description | {"dropped": description["dropped"] or "nothing"}
    for key in ("return_range", "reward_range", "reference_returns"):
        shown[key] = shown[key] and _span(shown[key])
    if task_scored_by(description["reference_returns"]):
        shown["reference_returns"] += " (D4RL's scale)"
    if limits := description.get("action_limits"):
        spans = {name: _span(bounds) for name, bounds in limits.items()}
        alike = len(set(spans.values())) == 1
        shown["action_limits"] = spans.popitem()[1] if alike else [*map(" ".join, spans.items())]
    for key, value in shown.items():
        if isinstance(value, list) and len(value) > _MOST_LISTED:
            shown[key] = [*value[:3], "...", f"{value[-1]} ({len(value):,} in all)"]
    return shown


def _span(bounds: list[float]) -> str:
    return f"{bounds[0]:,.6g} to {bounds[1]:,.6g}"
