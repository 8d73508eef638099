"""The settings that decide how quickly SAC's networks move."""

import numpy as np
import pytest

import chary
from chary.core.procedure import Step


def test_the_rates_fall_to_a_tenth_and_stay():
    paces = [chary.SAC(decay_steps=100)._pace(Step(None, None, n, 0.0)) for n in (0, 50, 100, 900)]
    assert paces == pytest.approx([1, 0.55, 0.1, 0.1])


def test_scaled_critics_reach_large_values_sooner():
    """Every step pays 10, so at a discount of 0.9 each state is worth 100."""
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 1001))
    data = chary.Dataset.from_arrays(
        states[:-1], actions[:-1], np.full(1000, 10), next_observations=states[1:]
    )

    def value(scale):
        options = {"discount": 0.9, "reward_scaling": "raw", "entropy_in_target": False}
        learner = chary.SAC(hidden=(16,), target_rate=0.2, value_scale=scale, **options)
        return chary.train(learner, data, steps=800).value([0.0])[0]

    assert value(40.0) == pytest.approx(100, abs=10)
    assert value(1.0) < 50
