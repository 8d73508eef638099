"""Pessimism rules. Each rewrites an imagined transition's reward, discount or next state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from chary.core.task import Batch, Dynamics, Prediction

CERTAIN, HALTED = 0, -1

# Penalties are measured against the disagreement that the log itself hardly ever exceeds.
_REFERENCE_QUANTILE = 0.999


class RolloutContext(NamedTuple):
    """What a rule may consult: the model, the current policy and its values, and the floor."""

    model: Dynamics
    act: Callable[[Array], Array]
    value: Callable[[Array], Array]
    discount: Array | float
    floor: Array | float
    """The reward of each step that is spent in the unknown."""
    halting_value: Array | float
    """The floor, received for ever."""
    noise: Array | None = None
    """Imagined steps get noise of this many times the members' spread."""
    expected_endings: bool = False


class Imagined(NamedTuple):
    batch: Batch
    prediction: Prediction
    depth: Array
    """`CERTAIN`, `HALTED`, or the number of steps k that a bridge spans."""
    ended: Array | bool = False
    """Whether an ending was drawn."""


Rule = Callable[[Imagined, RolloutContext], Imagined]


def relative_disagreement(prediction: Prediction, model: Dynamics) -> Array:
    """d / d₉₉.₉"""
    return prediction.disagreement / model.logged_disagreement(_REFERENCE_QUANTILE)


def value_spread(next_values: Array, prediction: Prediction) -> Array:
    """std_i V(s′_i), where an ending is worth 0."""
    return (next_values * (1 - prediction.ending)).std(0, ddof=1)


def shift_discount(batch: Batch, share: Array, worst_value: Array) -> Batch:
    """Q = r + γ[(1 − ε)·V(s′) + ε·V_worst], as a transition. ε is `share`, capped at 1."""
    moved = batch.discount * jnp.fmin(share, 1)
    return batch._replace(
        reward=batch.reward + moved * worst_value, discount=batch.discount - moved
    )


def lowest_value(values: Array, can_end: bool) -> Array:
    """V_worst: the lowest of these values and, where episodes end, of an ending's 0."""
    return values.min(initial=0 if can_end else jnp.inf)


@dataclass
class DisagreementPenalty:
    """r − state_weight·d/d₉₉.₉ − value_weight·std_i V(s′_i), never below the floor, so that
    halting stays the worst fate.

    The second term sees what d cannot: a small error beside a cliff in value.
    """

    state_weight: Array | float
    value_weight: Array | float

    def __call__(self, imagined: Imagined, context: RolloutContext) -> Imagined:
        batch, prediction = imagined.batch, imagined.prediction
        spread = value_spread(context.value(prediction.next_observation), prediction)
        penalty = self.state_weight * relative_disagreement(prediction, context.model)
        penalty += self.value_weight * spread
        reward = jnp.fmax(batch.reward - penalty, context.floor)
        return imagined._replace(batch=batch._replace(reward=reward))


@dataclass
class NoisePenalty:
    """MOPO: r − weight·max_i ‖σ_i‖, with each entry of σ first multiplied by its `units`."""

    weight: Array | float
    units: Array

    def __call__(self, imagined: Imagined, context: RolloutContext) -> Imagined:
        noise = jnp.linalg.norm(imagined.prediction.noise * self.units, axis=-1).max(0)
        reward = imagined.batch.reward - self.weight * noise
        return imagined._replace(batch=imagined.batch._replace(reward=reward))


@dataclass
class LocalDiscountRule:
    """Send the share ε = weight·d/d₉₉.₉ of each certain step's future to the worst state."""

    weight: Array | float
    worst_value: Array

    def __call__(self, imagined: Imagined, context: RolloutContext) -> Imagined:
        share = self.weight * relative_disagreement(imagined.prediction, context.model)
        share = jnp.where(imagined.depth == CERTAIN, share, 0)
        return imagined._replace(batch=shift_discount(imagined.batch, share, self.worst_value))
