"""A shelf with random demand: discrete states and discrete actions."""

import numpy as np
from numpy.random import Generator

from chary.plants.plant import Columns, Logger, Plant

_SHELF, _ORDERS = 15, (0, 3, 6, 9)


class Stockroom(Plant):
    """Each order costs a fee, each item kept a little, and each lost sale much."""

    columns = {  # noqa: RUF012
        "state": ["stock"],
        "context": [],
        "action": ["order"],
        "state_kind": "discrete",
        "action_kind": "discrete",
    }

    def start(self, count: int, random: Generator) -> Columns:
        return {"stock": random.integers(_SHELF + 1, size=count)}

    def step(
        self, state: Columns, action: Columns, random: Generator
    ) -> tuple[Columns, np.ndarray]:
        stock, order = state["stock"], action["order"].astype(int)
        demand = random.poisson(2.5, len(stock))
        cost = 4.0 * (order > 0) + 0.2 * stock + 3 * (demand - stock).clip(0)
        return {"stock": ((stock - demand).clip(0) + order).clip(0, _SHELF)}, cost

    def control(self, seen: Columns, logger: Logger, random: Generator) -> Columns:
        stock = seen["stock"]
        usual = np.where(stock <= 4, 9, 0) if logger == "good" else np.where(stock <= 8, 3, 0)
        tries = random.uniform(size=len(stock)) < {"good": 0.15, "poor": 0.5, "fixed": 0}[logger]
        return {"order": np.where(tries, random.choice(_ORDERS, len(stock)), usual)}
