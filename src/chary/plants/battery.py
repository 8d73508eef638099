"""A battery beside a load, under a moving price: vector states and labelled actions."""

import numpy as np
from numpy.random import Generator

from chary.plants.plant import Columns, Logger, Plant

_MODES = np.array(["charge", "idle", "discharge"])


class Battery(Plant):
    """A fifth of what is stored is lost, so only a wide swing in price pays."""

    columns = {  # noqa: RUF012
        "state": ["charge"],
        "context": ["price"],
        "action": ["mode"],
    }

    def start(self, count: int, random: Generator) -> Columns:
        return {"charge": random.uniform(size=count), "price": random.lognormal(0, 0.5, count)}

    def step(
        self, state: Columns, action: Columns, random: Generator
    ) -> tuple[Columns, np.ndarray]:
        charge, price, mode = state["charge"], state["price"], action["mode"]
        moved = (0.2 * (mode == "charge") - 0.2 * (mode == "discharge")).clip(-charge, 1 - charge)
        bought = 0.2 + np.where(moved > 0, moved / 0.9, 0.9 * moved)
        later = price**0.8 * random.lognormal(0, 0.3, len(price))
        return {"charge": 0.995 * (charge + moved), "price": later}, price * bought

    def control(self, seen: Columns, logger: Logger, random: Generator) -> Columns:
        usual = np.digitize(seen["price"], (0.8, 1.25) if logger == "good" else (1.6, 2.2))
        tries = random.uniform(size=len(usual)) < {"good": 0.15, "poor": 0.5, "fixed": 0}[logger]
        return {"mode": _MODES[np.where(tries, random.integers(3, size=len(usual)), usual)]}
