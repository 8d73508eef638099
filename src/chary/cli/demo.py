"""`chary demo`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

from chary.algorithms.lp_mdp import LPMDP
from chary.cli.output import JsonFlag, show
from chary.core.files import atomic
from chary.core.progress import console
from chary.simulation import collect, evaluate_in_env
from chary.training import train

_ENV, _ROWS, _EPISODES = "Pendulum-v1", 20_000, 30


@dataclass(frozen=True)
class Options:
    """Log a pendulum under random torques, and learn from that log alone to swing it up."""

    out: Path = Path("chary-demo")
    """The folder for the run and its plot. A demo that is already there is continued."""
    steps: int = 8000
    """Updates of the learner."""
    seed: int = 0
    """Seeds the log and the training."""
    json: JsonFlag = False


def main(arguments: list[str]) -> None:
    options = tyro.cli(Options, args=arguments, prog="chary demo")
    console.print(f"Logging {_ROWS:,} steps of {_ENV} under random torques")
    data = collect(_ENV, steps=_ROWS, seed=options.seed)
    console.print("Fitting a world model to the log, then training LP-MDP in it")
    run = train(LPMDP(), data, steps=options.steps, seed=options.seed, out=options.out, resume=True)
    before, after = data.episode_returns, evaluate_in_env(run.policy, _ENV, _EPISODES).returns

    plot = options.out / "returns.png"
    with atomic(plot) as partial:
        _plot(before, after).savefig(partial, format="png", dpi=130)
    returns = {"return_before": float(before.mean()), "return_after": float(after.mean())}
    show(returns | {"run": str(options.out), "plot": str(plot)}, options.json)


def _plot(before: np.ndarray, after: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 2.4), layout="constrained")
    axes = figure.subplots()
    for height, returns, colour in ((1, before, "tab:gray"), (0, after, "tab:blue")):
        jitter = np.random.default_rng(0).uniform(-0.16, 0.16, len(returns))
        axes.scatter(returns, height + jitter, s=14, color=colour, alpha=0.6, linewidths=0)
        axes.vlines(returns.mean(), height - 0.24, height + 0.24, color="black")
        axes.text(returns.mean(), height + 0.29, f"mean {returns.mean():,.0f}", ha="center")
    axes.set_yticks([1, 0], ["the log\n(random torques)", "LP-MDP, trained\non that log"])
    axes.set(xlabel=f"Return of an episode in {_ENV}", ylim=(-0.4, 1.55))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
