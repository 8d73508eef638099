"""The kinds of chart that several studies draw."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chary.studies.scored.cells import Measured, logged_score
from chary.studies.study import panels


def where(measured: Iterable[Measured], **labels: Any) -> list[Measured]:
    return [each for each in measured if labels.items() <= each.cell.labels.items()]


def grouped(measured: Iterable[Measured], column: str) -> dict[Any, list[Measured]]:
    groups = defaultdict(list)
    for each in measured:
        groups[each.cell.labels[column]].append(each)
    return groups


def caption(measured: Measured, *columns: str) -> str:
    labels = measured.cell.labels
    shown = [(name, labels[name]) for name in columns or labels if labels[name] is not None]
    return ", ".join(v if isinstance(v, str) else f"{name} {v}" for name, v in shown)


def scores_figure(task: str, measured: Sequence[Measured]) -> Figure:
    """Each cell's seeds and their mean, beside the paper's figure and the data's own score."""
    figure, ((axes,),) = panels(1, 1)
    figure.set_size_inches(7, 1.4 + 0.3 * len(measured))
    names = [caption(each) for each in measured]
    axes.barh(names, [each.score for each in measured], color="lightsteelblue", label="mean")
    seeds = [(s, place) for place, each in enumerate(measured) for s in each.scores[:, -1]]
    axes.plot(*zip(*seeds, strict=True), "k.", label="one seed")
    papers = [(m.cell.paper, place) for place, m in enumerate(measured) if m.cell.paper is not None]
    if papers:
        axes.plot(*zip(*papers, strict=True), "rx", label="the paper")
    axes.axvline(logged_score(measured[0].cell.data), color="gray", ls="--", label="the data")
    axes.set(title=task, xlabel="score at the last checkpoint")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def draw_curves(axes: Axes, measured: Iterable[Measured], metric: str, *columns: str) -> None:
    """The mean over seeds during training, in a band from the lowest seed to the highest."""
    for each in measured:
        curves = each.scores if metric == "score" else np.ma.masked_invalid(each.curves(metric))
        (line,) = axes.plot(each.steps, curves.mean(0), ".-", label=caption(each, *columns))
        axes.fill_between(
            each.steps, curves.min(0), curves.max(0), color=line.get_color(), alpha=0.15
        )
    axes.set(xlabel="updates", ylabel=metric.replace("_", " "))
    axes.ticklabel_format(axis="x", scilimits=(0, 3))
