"""The certificate holds, and is not vacuous. Run with -s for the figures in the docs."""

import dataclasses

import numpy as np
import pytest
from scipy import sparse

from chary import tabular
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.tabular import MDP, Model
from chary.tabular.error import Ball


def uniform(mdp):
    return np.full(mdp.shape, 1 / mdp.actions)


def risky_mdp(seed):
    """Rewards of both signs that depend on the successor, rare successors, and an ending."""
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.full(5, 0.3), (5, 2)), rng.uniform(-1, 1, (5, 2, 5))
    transitions[4], rewards[4] = np.eye(5)[4], 0
    return MDP(transitions, rewards, [*rng.dirichlet(np.ones(4)), 0])


def test_the_certificate_holds_in_a_thousand_logs_for_policies_learned_from_them():
    held = estimates_held = 0
    for seed in range(1000):
        truth = risky_mdp(seed // 10)
        log = tabular.sample_log(truth, uniform(truth), 10 * 4 ** (seed % 5), steps=6, seed=seed)
        model = Model(log, reward_range=(-1, 1))
        solution = tabular.value_iteration(model, 0.4)
        value = truth.start @ truth.evaluate(solution.actions[:5], 0.4)
        held += tabular.certify(model, solution.actions, 0.4).value <= value
        estimates_held += solution.value <= value
    print(f"\nat or below the truth: {held} certificates, {estimates_held} plain estimates")
    assert held >= 950
    assert estimates_held < 600


@pytest.mark.parametrize("seed", range(3))
def test_a_million_transitions_certify_within_a_tenth_of_the_range(seed):
    truth = tabular.random_mdp(10, 3, 30, seed)
    model = Model(tabular.sample_log(truth, uniform(truth), 10_000, 100, seed), reward_range=(0, 1))
    actions = tabular.local_discount(model, 0.9).actions
    gap = truth.evaluate(actions[:10], 0.9).mean() - tabular.certify(model, actions, 0.9).value
    print(f"\nbelow the truth by {gap / 10:.2%} of the range")
    assert 0 <= gap <= 0.1 * 10


def test_a_ball_holds_even_if_sampling_stops_when_it_is_least_likely_to():
    rng, truth = np.random.default_rng(0), np.array([0.7, 0.25, 0.05])
    counts = rng.multinomial(1, truth, (400, 300)).cumsum(1).reshape(-1, 3)
    ball = Ball.around(sparse.csr_array(counts.astype(float)), risk=0.2)
    centre = ball.centre.toarray()
    divergence = (centre * np.log(centre.clip(1e-300) / truth)).sum(1)
    assert (divergence > ball.radius).reshape(400, 300).any(1).mean() <= 0.2


def test_the_lowest_mean_is_just_below_the_lowest_in_the_ball():
    rng, values = np.random.default_rng(0), np.array([1.0, 3.0, 0.0])
    candidates = rng.dirichlet([0.7, 0.7, 0.3], 100_000)
    for radius in 0.01, 0.1, 1:
        inside = (0.5 * np.log(0.5 / candidates[:, :2])).sum(1) <= radius
        lowest = (candidates[inside] @ values).min()
        ball = Ball(sparse.csr_array([[0.5, 0.5, 0]]), np.array([radius]))
        assert lowest - 0.1 <= ball.lowest_mean(values, np.zeros(1))[0] <= lowest


def test_a_rare_fall_that_the_log_lacks_is_allowed_for():
    # One step in 200 leads to a state that costs 1 for ever. A hundred steps may show none.
    truth = MDP([[[0.995, 0.005]], [[0, 1]]], [[1], [-1]], [1, 0])
    log = Dataset.from_arrays([0] * 101, [0] * 101, [1.0] * 101)
    certificate = tabular.certify(Model(log, reward_range=(-1, 1)), [0], 0.9)
    assert -10 < certificate.values[0] < truth.evaluate([0, 0], 0.9)[0]
    # A single episode says nothing of where the next one starts.
    assert certificate.value == pytest.approx(-10)


def test_stated_successors_and_lower_confidence_raise_it():
    truth = tabular.random_mdp(5, 2, 3)
    log = tabular.sample_log(truth, uniform(truth), 200, 20)
    closed = Model(log, possible=lambda state, action: range(5))
    strict, loose, stated = (
        tabular.certify(model, uniform(truth), 0.8, confidence).values[:5]
        for model, confidence in ((Model(log), 0.95), (Model(log), 0.5), (closed, 0.95))
    )
    assert (strict < loose).all() and (strict <= stated).all() and (strict < stated).any()
    assert (stated < truth.evaluate(uniform(truth), 0.8)).all()


def test_it_holds_without_a_discount_and_scales_with_the_rewards():
    truth = tabular.tree()
    log = tabular.sample_log(truth, uniform(truth), 50_000, 10)
    actions = tabular.value_iteration(truth, 1).actions
    certified = tabular.certify(Model(log), actions, 1).value
    assert 5 < certified < 6
    tiny = dataclasses.replace(log, rewards=log.rewards * 2.0**-30)
    assert tabular.certify(Model(tiny), actions, 1).value == pytest.approx(certified * 2.0**-30)


@pytest.mark.parametrize("seed", range(5))
def test_the_error_bounds_hold_and_so_does_mbppo(seed):
    truth = risky_mdp(seed)
    model = Model(tabular.sample_log(truth, uniform(truth), 3000, 10, seed), reward_range=(-1, 1))
    bounds, solution = tabular.error_bounds(model), tabular.mbppo(model, 0.7)
    assert (tabular.total_variation(model, truth) <= bounds.total_variation).all()
    assert (bounds.rewards[:5] <= truth.rewards).all()
    assert (solution.values[:5] <= truth.evaluate(solution.actions[:5], 0.7)).all()
    assert solution.value > model.halting_value(0.7) + 1


def test_certainty_cannot_be_asked_for():
    with pytest.raises(InputError, match="confidence must be above 0 and below 1"):
        tabular.certify(Model(Dataset.from_arrays([0, 0], [0, 0], [1.0, 1.0])), [0], 0.9, 1)
