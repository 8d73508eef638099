"""Wang, Ye, Murphy and Chen (2024): Table 1, and Figures 3 and 7."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from statistics import fmean
from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from chary.algorithms import preset_settings
from chary.algorithms.lp_mdp import LPMDP
from chary.core.dataset import Dataset
from chary.core.spaces import Continuous
from chary.dynamics.ensemble import Ensemble
from chary.dynamics.world_model import WorldModel
from chary.envs.behaviours import choose_behaviour
from chary.envs.collection import play
from chary.envs.environments import make_env
from chary.studies.scored.benchmark import Benchmark, published
from chary.studies.scored.cells import Cell, Measured
from chary.studies.scored.charts import caption, draw_curves, where
from chary.studies.study import panels

_COLUMNS = ("lp-mdp", "morel", "morel-npg", "mopo", "cql", "sac", "bear", "brac-p", "brac-v")
_TABLE_1 = {
    "halfcheetah-random": (47.4, 47.6, 25.6, 34.4, 35.4, 30.5, 25.1, 24.1, 21.2),
    "hopper-random": (33.3, 33.0, 53.6, 11.7, 10.8, 11.3, 11.4, 11.0, 12.2),
    "walker2d-random": (22.2, 22.2, 37.3, 13.6, 7.0, 4.1, 7.3, -0.2, 1.9),
    "halfcheetah-medium": (47.8, 47.6, 42.1, 42.1, 44.4, -4.3, 41.7, 43.8, 46.3),
    "hopper-medium": (101.9, 75.8, 95.4, 28.0, 86.6, 0.8, 52.1, 32.7, 31.1),
    "walker2d-medium": (64.5, 76.8, 77.8, 17.8, 74.5, 0.9, 59.1, 77.5, 81.1),
    "halfcheetah-medium-replay": (50.2, 56.4, 40.2, 53.1, 46.2, -2.4, 38.6, 45.4, 47.7),
    "hopper-medium-replay": (101.2, 101.1, 93.6, 67.5, 48.6, 3.5, 33.7, 0.6, 0.6),
    "walker2d-medium-replay": (82.7, 46.5, 49.8, 39.0, 32.6, 1.9, 19.2, -0.3, 0.9),
    "halfcheetah-medium-expert": (68.8, 67.6, 53.3, 63.3, 62.4, 1.8, 53.4, 44.2, 41.9),
    "hopper-medium-expert": (103.7, 78.5, 108.7, 23.7, 111.0, 1.6, 96.3, 1.9, 0.8),
    "walker2d-medium-expert": (81.5, 68.0, 95.6, 44.6, 98.7, -0.1, 40.1, 76.9, 81.6),
}
"""The best score during training, on D4RL."""

# With no penalties and a low threshold, enough steps are uncertain for K to matter.
_RULE_ALONE = {
    "penalty": 0.0,
    "value_penalty": 0.0,
    "threshold": 1.0,
    "model": Ensemble(),
    "buffer_size": 100_000,
}
_PERCENTILES = 99, 95, 85
_DRAWN_STEPS, _FARTHEST = 200, 10


class Lookahead(Benchmark):
    """LP-MDP against MOReL and the paper's other columns, and K from 0 to 3."""

    small_tasks = ("hopper-medium",)
    paper_tasks = tuple(_TABLE_1)
    small_checks = 5

    def cells(self, task: str, data: Sequence[Dataset]) -> Iterator[Cell]:
        papers = dict(zip(_COLUMNS, _TABLE_1.get(task, ()), strict=False))
        for name in _COLUMNS:
            labels = {"learner": name, "settings": "published", "K": {"lp-mdp": 1}.get(name)}
            yield Cell(labels, data[0], published(name, task), papers.get(name))
        unanchored = preset_settings("lp-mdp", "unanchored")
        ours = {"defaults": {}, "unanchored": unanchored}
        for percent in _PERCENTILES:
            ours[f"rule-{percent}"] = unanchored | _RULE_ALONE | {"quantile": percent / 100}
        for (name, settings), depth in product(ours.items(), range(4)):
            labels = {"learner": "lp-mdp", "settings": name, "K": depth}
            yield Cell(labels, data[0], LPMDP(lookahead=depth, **settings))

    def columns(self, measured: Measured) -> dict[str, Any]:
        """The share of imagined steps that were uncertain, and the roll-outs' length."""
        rows = [row for run in measured.runs if run for row in run.metrics if "certain" in row]
        return {
            "uncertain": fmean(1 - row["certain"] for row in rows) if rows else None,
            "rollout_length": fmean(row["rollout_length"] for row in rows) if rows else None,
        }

    def figures(self, task: str, measured: list[Measured]) -> dict[str, Figure]:
        figures = super().figures(task, measured)
        halting = where(measured, learner="lp-mdp") + where(measured, learner="morel")
        if sound := [each for each in halting if all(each.runs)]:
            figures["figure-3"] = _members_figure(sound[0])
            figures["figure-7"] = _lengths_figure(sound)
        return figures


def _members_figure(measured: Measured) -> Figure:
    """One policy's path in the simulator, and from the same start in each member of its model."""
    run, data = measured.runs[0], measured.cell.data
    assert run and run.world_model and data.env_id and isinstance(data.action_space, Continuous)
    model, space = run.world_model, data.action_space
    with closing(make_env(data.env_id, data.reference_returns)) as env:
        real = play(env, choose_behaviour(run.policy, env), 0, 0).states[:_DRAWN_STEPS]
    paths = [np.tile(real[0], (model.members, 1))]
    # A member that has left its data far behind may overflow.
    while len(paths) < len(real) and np.abs(paths[-1]).max() < _FARTHEST * np.abs(real).max():
        action = space.to_unit(run.policy.decide(paths[-1]).action)
        paths.append(np.asarray(_step_each_member(model, paths[-1], action)))

    figure, (row,) = panels(1, 2)
    for column, (axes, name) in enumerate(zip(row, data.state_space.names, strict=False)):
        axes.plot(np.array(paths)[..., column], lw=1)
        axes.plot(real[:, column], "k", label="the simulator")
        axes.set(xlabel="step", ylabel=name)
    row[0].legend()
    figure.suptitle(caption(measured))
    return figure


@jax.jit
def _step_each_member(model: WorldModel, states: Array, actions: Array) -> Array:
    after = model.predict(model.observation_scaler(states), actions).next_observation
    return model.observation_scaler.undo(after.diagonal().T)


def _lengths_figure(measured: list[Measured]) -> Figure:
    figure, ((spread, means),) = panels(1, 2)
    figure.set_figwidth(10)
    for each in measured:
        lengths = np.concatenate([checks[-1]["rollout_lengths"] for checks in each.checks])
        spread.ecdf(lengths, complementary=True, label=caption(each))
    spread.set(xlabel="length of a roll-out at the end", ylabel="share at least as long")
    draw_curves(means, measured, "rollout_length")
    figure.legend(*spread.get_legend_handles_labels(), loc="outside right center")
    return figure
