"""Two tanks in a row, fed by a valve and an on/off pump: a continuous and a discrete action."""

import numpy as np
from numpy.random import Generator

from chary.plants.plant import Columns, Logger, Plant


class Tanks(Plant):
    """The lower level should stay at 1 m while customers draw from it. The pump is dear."""

    columns = {  # noqa: RUF012
        "state": ["upper", "lower"],
        "context": ["demand"],
        "action": ["valve", "pump"],
        "limits": {"valve": (0, 100)},
    }

    def start(self, count: int, random: Generator) -> Columns:
        upper, lower = random.uniform(0.5, 1.5, (2, count))
        return {"upper": upper, "lower": lower, "demand": random.uniform(0.3, 0.9, count)}

    def step(
        self, state: Columns, action: Columns, random: Generator
    ) -> tuple[Columns, np.ndarray]:
        upper, lower, demand = state["upper"], state["lower"], state["demand"]
        pumping, noise = action["pump"] == "on", random.normal(size=(3, len(upper)))
        inflow, between = 0.7 * action["valve"] / 100 + 0.4 * pumping, 0.6 * np.sqrt(upper)
        cost = 5 * (lower - 1) ** 2 + 0.3 * pumping + 0.2 * inflow
        return {
            "upper": (upper + 0.3 * (inflow - between) + 0.01 * noise[0]).clip(0, 3),
            "lower": (lower + 0.2 * (between - demand * np.sqrt(lower)) + 0.01 * noise[1]).clip(
                0, 3
            ),
            "demand": (0.6 + 0.97 * (demand - 0.6) + 0.04 * noise[2]).clip(0.1, 1.1),
        }, cost

    def control(self, seen: Columns, logger: Logger, random: Generator) -> Columns:
        error, size = 1 - seen["lower"], {"good": 0.4, "poor": 1, "fixed": 0}[logger]
        if logger == "good":
            flow = (
                seen["demand"] + 1.5 * error + 0.5 * ((seen["demand"] / 0.6) ** 2 - seen["upper"])
            )
        else:
            flow = 0.65 + 0.5 * error
        pumping = (flow > 0.8) ^ (random.uniform(size=len(error)) < 0.2 * size)
        valve = 100 * (flow - 0.4 * pumping) / 0.7 + 25 * size * random.normal(size=len(error))
        return {"valve": valve.clip(0, 100), "pump": np.where(pumping, "on", "off")}
