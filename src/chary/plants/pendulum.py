"""The equations of Gymnasium's Pendulum-v1."""

import numpy as np
from numpy.random import Generator

from chary.plants.plant import Columns, Logger, Plant


class Pendulum(Plant):
    """The torque is too weak to lift it at once, so it has to be swung up."""

    columns = {  # noqa: RUF012
        "state": ["cos", "sin", "speed"],
        "context": [],
        "action": ["torque"],
        "limits": {"torque": (-2, 2)},
    }

    def start(self, count: int, random: Generator) -> Columns:
        return _state(random.uniform(-np.pi, np.pi, count), random.uniform(-1, 1, count))

    def step(
        self, state: Columns, action: Columns, random: Generator
    ) -> tuple[Columns, np.ndarray]:
        angle, torque = np.arctan2(state["sin"], state["cos"]), action["torque"]
        speed = (state["speed"] + 0.05 * (15 * state["sin"] + 3 * torque)).clip(-8, 8)
        cost = angle**2 + 0.1 * state["speed"] ** 2 + 0.001 * torque**2
        return _state(angle + 0.05 * speed, speed), cost

    def control(self, seen: Columns, logger: Logger, random: Generator) -> Columns:
        speed = seen["speed"]
        if logger == "poor":
            return {"torque": random.uniform(-2, 2, len(speed))}
        missing_energy = 15 * (1 - seen["cos"]) - speed**2 / 2
        balancing = -10 * seen["sin"] - 2 * speed
        torque = np.where(seen["cos"] > 0.9, balancing, 0.2 * missing_energy * speed).clip(-2, 2)
        trial = 0.6 * random.normal(size=len(speed)) * (logger == "good")
        return {"torque": (torque + trial).clip(-2, 2)}


def _state(angle: np.ndarray, speed: np.ndarray) -> Columns:
    return {"cos": np.cos(angle), "sin": np.sin(angle), "speed": speed}
