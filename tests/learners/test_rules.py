"""The pessimism rules, on an ensemble small enough to follow by hand.

The state is one number. From x, the two members predict x + 10 and x + 11. They report a large
disagreement exactly where `unsure(x)` says so. V(x) = x, γ = 0.5, the floor is −2 and every
reward is 1, so halting is worth −2 / (1 − 0.5) = −4.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from chary.algorithms import pessimism
from chary.algorithms.lookahead import Lookahead
from chary.algorithms.pessimism import CERTAIN, HALTED, Imagined, RolloutContext
from chary.core.task import Batch, Prediction


class HandMade:
    def __init__(self, unsure, ends=lambda x: x < -1e9, broken=lambda x: x < -1e9):
        self.unsure, self.ends, self.broken = unsure, ends, broken

    def predict(self, observation, action):
        x = observation[:, 0]
        after = jnp.where(self.broken(x), jnp.nan, jnp.stack([x + 10, x + 11]))
        return Prediction(
            next_observation=after[..., None],
            reward=jnp.ones_like(after),
            ending=self.ends(after).astype(float),
            noise=jnp.broadcast_to(jnp.array([[[0.3, 0.4]], [[3.0, 2.0]]]), (*after.shape, 2)),
            disagreement=jnp.where(self.broken(x), jnp.inf, jnp.where(self.unsure(x), 4.0, 0.5)),
        )

    def logged_disagreement(self, quantile):
        return 2.0


def apply(rule, model, states, value=lambda x: x[..., 0]):
    """(depth, reward, discount, next state) for each state, when member 1 was drawn."""

    @jax.jit
    def rewrite(x):
        prediction, ones = model.predict(x, x), jnp.ones(len(x))
        batch = Batch(x, x, ones, 0.5 * ones, x + 11, -ones)
        context = RolloutContext(model, jnp.zeros_like, value, 0.5, floor=-2.0, halting_value=-4.0)
        return rule(Imagined(batch, prediction, jnp.full(len(x), CERTAIN)), context)

    batch, _, depth, _ = rewrite(jnp.array(states, float)[:, None])
    columns = depth, batch.reward, batch.discount, batch.next_observation[:, 0]
    return [tuple(row) for row in np.transpose(columns).tolist()]


# Below 0 the model is unsure, so from −5, −15 and −25 it takes 1, 2 and 3 steps to be sure again.
STATES = [3, -5, -15, -25, -35]
RESULTS = [
    (CERTAIN, 1, 0.5, 14),
    (1, 1, 0.5, 5),
    (2, 1 + 0.5 * -2, 0.25, 5),
    (3, 1 + 0.5 * -2 + 0.25 * -2, 0.125, 5),
]


@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_certain_bridged_and_halted_steps(steps):
    found = apply(Lookahead(steps, 1.0), HandMade(lambda x: x < 0), STATES)
    assert found[: steps + 1] == RESULTS[: steps + 1]
    assert {row[:3] for row in found[steps + 1 :]} == {(HALTED, 1 + 0.5 * -4, 0)}


def test_a_bridge_lands_on_the_lowest_value_not_the_lowest_state():
    found = apply(Lookahead(2, 1.0), HandMade(lambda x: x < 0), [-15], lambda x: (x[:, 0] - 6) ** 2)
    assert found == [(2, 0, 0.25, 6)]


def test_one_uncertain_particle_spoils_the_set():
    model = HandMade(lambda x: x < 0)
    assert apply(Lookahead(1, 1.0), model, [-10.5])[0][0] == HALTED
    assert apply(Lookahead(2, 1.0), model, [-10.5]) == [(2, 0, 0.25, 9.5)]


def test_the_threshold_itself_is_uncertain():
    assert apply(Lookahead(0, 0.5), HandMade(lambda x: x < 0), [3])[0][0] == HALTED


@pytest.mark.parametrize(("offset", "discount"), [(0, 0), (-100, 0.5)])
def test_an_ended_particle_is_certain_and_worth_nothing(offset, discount):
    """The particles are −0.5, which has ended, and 0.5. Whichever is worth less is the worst."""
    model = HandMade(lambda x: x < 0, ends=lambda x: x == -0.5)
    found = apply(Lookahead(1, 1.0), model, [-10.5], lambda x: x[:, 0] + offset)
    assert found[0][:3] == (1, 1, discount)


def test_an_ended_particle_stays_ended_deeper_down():
    model = HandMade(lambda x: (x < 0) | (x == 5), ends=lambda x: x == -5)
    assert apply(Lookahead(2, 1.0), model, [-15])[0][:3] == (2, 0, 0)


@pytest.mark.parametrize("broken_at", [-15, -5])
def test_a_prediction_that_is_not_finite_is_uncertain(broken_at):
    model = HandMade(lambda x: x < 0, broken=lambda x: ~jnp.isfinite(x) | (x == broken_at))
    (found,) = apply(Lookahead(3, 1.0), model, [-15])
    assert found[:3] == (HALTED, -1, 0)
    assert np.isfinite(found[3])


def test_more_uncertain_rows_than_one_chunk_holds():
    order = np.random.default_rng(0).integers(0, 4, 333)
    found = apply(Lookahead(3, 1.0), HandMade(lambda x: x < 0), np.array(STATES)[order])
    assert found == [RESULTS[place] for place in order]


def test_the_penalty_follows_disagreement_down_to_the_floor():
    found = apply(pessimism.DisagreementPenalty(2.0, 0.0), HandMade(lambda x: x < 0), [3, -5])
    assert [row[1] for row in found] == [1 - 2 * 0.5 / 2, -2]


def test_the_value_penalty_is_the_spread_of_the_members_next_values():
    """From 3 the values are 13 and 14. From −9 they are 1, which has ended, and 2."""
    model = HandMade(lambda x: x < 0, ends=lambda x: x == 1)
    found = apply(pessimism.DisagreementPenalty(0.0, 1.0), model, [3, -9])
    assert [row[1] for row in found] == pytest.approx([1 - 0.5**0.5, 1 - 2**0.5], rel=1e-5)


def test_mopo_charges_for_the_noisiest_member():
    rule = pessimism.NoisePenalty(0.1, units=jnp.array([1.0, 2.0]))
    assert apply(rule, HandMade(lambda x: x < 0), [3])[0][1] == pytest.approx(1 - 0.1 * 5)


def test_the_local_discount_sends_its_share_to_the_worst_value():
    """ε is 1·0.5/2 = 0.25 at 3, and 1·4/2 capped at 1 at −5."""
    found = apply(pessimism.LocalDiscountRule(1.0, -8.0), HandMade(lambda x: x < 0), [3, -5])
    assert [row[1:3] for row in found] == [(1 + 0.125 * -8, 0.375), (1 + 0.5 * -8, 0)]


def test_the_local_discount_leaves_a_bridge_alone():
    def both(imagined, context):
        bridged = Lookahead(1, 1.0)(imagined, context)
        return pessimism.LocalDiscountRule(1.0, -8.0)(bridged, context)

    assert apply(both, HandMade(lambda x: x < 0), [3, -5]) == [(CERTAIN, 0, 0.375, 14), RESULTS[1]]


def test_an_ending_counts_among_the_worst_values():
    values = jnp.array([3.0, 5.0])
    assert pessimism.lowest_value(values, can_end=False) == 3
    assert pessimism.lowest_value(values, can_end=True) == 0
    assert pessimism.lowest_value(-values, can_end=True) == -5


def test_an_accelerators_search_finds_the_same(monkeypatch):
    """Simulated on the CPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    order = np.random.default_rng(0).integers(0, 4, 33)
    found = apply(Lookahead(3, 1.0), HandMade(lambda x: x < 0), np.array(STATES)[order])
    assert found == [RESULTS[place] for place in order]
