"""Hu, Yang, Zhao and Zhang (2022): Tables 3 and 4."""

from collections.abc import Iterator, Sequence
from typing import Any

from chary.core.dataset import Dataset
from chary.studies.scored.benchmark import Benchmark, published
from chary.studies.scored.cells import Cell
from chary.studies.scored.sources import ADROIT

_TABLES_3_AND_4 = {
    "halfcheetah-random": (30.0, 26.6),
    "halfcheetah-medium": (65.1, 48.7),
    "halfcheetah-medium-expert": (51.4, 26.7),
    "halfcheetah-medium-replay": (28.1, 0.6),
    "halfcheetah-expert": (82.7, 80.2),
    "hopper-random": (8.4, 14.5),
    "hopper-medium": (22.4, 7.1),
    "hopper-medium-expert": (23.1, 15.4),
    "hopper-medium-replay": (15.5, 100.9),
    "hopper-expert": (14.5, 2.3),
    "pen-expert": (97.1, 3.6),
    "door-expert": (106.4, 2.2),
    "hammer-expert": (100.6, 65.5),
    "relocate-expert": (0.5, 0.4),
}
"""At the lower discount, and at 0.99."""


class Pessimism(Benchmark):
    """SAC-N with too few critics, at a lower discount and at 0.99."""

    small_tasks = ("halfcheetah-medium", "pen-expert")
    paper_tasks = tuple(_TABLES_3_AND_4)

    def cells(self, task: str, data: Sequence[Dataset]) -> Iterator[Cell]:
        body = task.partition("-")[0]
        settings: dict[str, Any] = {"critics": 2 if body == "halfcheetah" else 50}
        if body in ADROIT:
            # As in the Adroit examples of SAC-N's authors.
            settings |= {"reward_scaling": "standard", "actor_rate": 3e-5}
        discounts = (0.9 if body == "door" else 0.95), 0.99
        for discount, paper in zip(discounts, _TABLES_3_AND_4.get(task, (None, None)), strict=True):
            learner = published("sac-n", task, discount=discount, **settings)
            yield Cell({"discount": discount}, data[0], learner, paper)
