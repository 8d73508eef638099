"""Hu, Yang, Zhao and Zhang (2022): Table 2, and Figures 5 to 7."""

import itertools
from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from chary.core.dataset import Dataset
from chary.data.recipes import add_noise_episodes
from chary.studies.scored.benchmark import Benchmark, published
from chary.studies.scored.cells import Cell, Measured
from chary.studies.scored.charts import draw_curves, grouped
from chary.studies.study import panels

_LEARNERS = ("bcq", "td3-bc", "combo")
_TABLE_2 = {
    ("walker2d", 0): (59.6, 51.5, 62.0, 52.2, 26.1, 65.5),
    ("walker2d", 10): (53.7, 51.8, 60.9, 45.7, 27.9, 63.1),
    ("walker2d", 50): (20.3, 52.4, 4.3, 46.8, 27.2, 69.6),
    ("walker2d", 100): (18.6, 52.1, 2.1, 46.6, 13.3, 70.7),
    ("hopper", 0): (52.8, 40.3, 52.5, 51.0, 1.5, 53.5),
    ("hopper", 10): (47.9, 41.0, 15.4, 47.9, 1.2, 56.5),
    ("hopper", 50): (12.7, 44.1, 3.0, 47.0, 1.0, 48.6),
    ("hopper", 100): (1.0, 41.6, 1.5, 46.3, 1.3, 52.3),
    ("halfcheetah", 0): (40.2, 42.1, 45.3, 46.9, 32.6, 27.6),
    ("halfcheetah", 10): (39.5, 40.2, 45.7, 47.3, 32.3, 29.7),
    ("halfcheetah", 50): (36.5, 37.8, 45.9, 47.3, 31.1, 28.0),
    ("halfcheetah", 100): (35.4, 36.4, 47.3, 46.1, 30.0, 29.3),
}
"""By random episodes: each learner at 0.99, and then at its lower discount."""


class NoisyData(Benchmark):
    """50 medium episodes and some random ones, at two discounts, with and without endings."""

    small_tasks = ("hopper",)
    paper_tasks = ("walker2d", "hopper", "halfcheetah")
    levels = ("medium", "random")
    small_checks = 5

    def cells(self, task: str, data: Sequence[Dataset]) -> Iterator[Cell]:
        medium, random = data
        counts = self.by_scale((0, 100), (0, 10, 50, 100))
        for count, endings in itertools.product(counts, ("kept", "dropped")):
            mixed = add_noise_episodes(medium, random, count, drop_endings=endings == "dropped")
            papers = _TABLE_2.get((task, count), [None] * 6)
            for (name, lower), paper in zip(
                itertools.product(_LEARNERS, (False, True)), papers, strict=True
            ):
                if self.scale == "small" and count == 0 and name != "td3-bc":
                    continue
                lowest = 0.9 if task == "hopper" and name != "td3-bc" else 0.95
                discount = lowest if lower else 0.99
                labels = {"learner": name, "random": count, "endings": endings}
                learner = published(name, task, discount=discount)
                yield Cell(labels | {"discount": discount}, mixed, learner, paper)

    def figures(self, task: str, measured: list[Measured]) -> dict[str, Figure]:
        figures = {}
        for name, own in grouped(measured, "learner").items():
            by_count = grouped(own, "random")
            figures[name], (scores, values) = panels(2, len(by_count), sharey="row")
            for above, below, (count, some) in zip(scores, values, by_count.items(), strict=True):
                draw_curves(above, some, "score", "endings", "discount")
                draw_curves(below, some, "value", "endings", "discount")
                above.set_title(f"{name}, {count} random episodes")
                below.set_yscale("symlog", linthresh=1000)  # Values may run away.
            scores[0].legend(title="endings", fontsize="small")
        return figures
