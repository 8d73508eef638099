"""Both papers' theorems on seeded random MDPs, and the readings of them that fail."""

import math

import numpy as np
import pytest

from chary import linear, tabular
from chary.core.errors import InputError
from chary.tabular import HALTS, MDP, LookaheadMDP

DISCOUNT = 0.8


def equilibria(seed, blur=0.0, lookaheads=range(3)):
    """The true gap and Theorem 1's bound, by K, wherever the theorem's conditions hold.

    The model has the true successors, with random weights where it is uncertain.
    """
    rng, truth = np.random.default_rng(seed), tabular.random_mdp(8, 2, 2, seed)
    true = truth.transitions.toarray().reshape(8, 2, 8)
    uncertain = rng.random(truth.shape) < 0.4
    noise = (true > 0) * rng.random(true.shape)
    model = np.where(uncertain[..., None], noise, true + blur * noise)
    model /= model.sum(-1, keepdims=True)
    optimum, found = tabular.value_iteration(truth, DISCOUNT).values, {}
    for lookahead in lookaheads:
        mdp = LookaheadMDP(model, truth.rewards, uncertain, lookahead, DISCOUNT, -1)
        solution = mdp.solve(truth.start)
        bound = tabular.suboptimality_bound(mdp, solution.actions, truth)
        if solution.equilibrium and bound.support_holds:
            found[lookahead] = optimum - truth.evaluate(solution.actions, DISCOUNT), bound.total
    return found


def test_theorem_1_and_corollary_1():
    compared = 0
    for seed in range(24):
        found = equilibria(seed, blur=0.01 * (seed % 2))
        for lookahead, (gap, bound) in found.items():
            assert (gap <= bound + 1e-8).all()
            if lookahead - 1 in found:
                assert (bound <= found[lookahead - 1][1] + 1e-8).all()
                compared += 1
    assert compared >= 25


def test_corollary_1_can_fail_between_two_positive_lookaheads():
    found = equilibria(227)
    (_, morel), (_, one_step), (gap, two_steps) = found.values()
    assert (two_steps > one_step + 1).any()
    assert (gap <= two_steps + 1e-8).all() and (two_steps <= morel + 1e-8).all()


def detour(reach, model_successors):
    """With chance `reach`, a choice between an uncertain step to a good state and a dull state."""
    _, choice, good, dull, bad = np.eye(5)
    true = np.array(
        [[reach * choice + (1 - reach) * dull] * 2, [good, dull], *np.eye(5)[2:, None].repeat(2, 1)]
    )
    truth = MDP(true, np.tile((good - bad)[:, None], 2), np.eye(5)[0])
    model, uncertain = true.copy(), np.zeros((5, 2), bool)
    model[1, 0], uncertain[1, 0] = np.eye(5)[model_successors].mean(0), True
    return truth, (model, truth.rewards, uncertain)


def test_theorem_1_needs_the_hitting_time_given_that_it_is_finite():
    truth, case = detour(0.1, [2])
    mdp = LookaheadMDP(*case, 0, 0.5, -1)
    actions = mdp.solve(truth.start).actions
    bound = tabular.suboptimality_bound(mdp, actions, truth)
    gap = tabular.value_iteration(truth, 0.5).value - truth.evaluate(actions, 0.5)[0]
    assert (bound.occupancy[HALTS][0], bound.hitting[HALTS][0]) == pytest.approx((0.1, 0.05))
    assert (gap, bound.total[0]) == pytest.approx((0.1 * 0.25 * 2, 2 * 0.05 / 0.5))
    # With E[γᵀ] over all runs, the chance of hitting is counted twice.
    assert gap > bound.occupancy[HALTS][0] * bound.total[0]


def test_theorem_1_needs_delta_to_include_where_the_bridge_lands():
    truth, case = detour(1, [2, 4])
    mdp = LookaheadMDP(*case, 1, 0.5, -1)
    solution = mdp.solve(truth.start)
    bound = tabular.suboptimality_bound(mdp, solution.actions, truth)
    assert solution.equilibrium and bound.support_holds
    # The true set is the good state alone, where Δ = 0 and the whole bound with it.
    assert (bound.model_error, bound.halting[1]) == (0, 0)
    gap = tabular.value_iteration(truth, 0.5).values - truth.evaluate(solution.actions, 0.5)
    assert (gap[1], bound.bridging[1]) == pytest.approx((1, 0.5 * (2 - -2)))


def test_the_support_condition_fails_when_the_model_misses_a_successor():
    truth, case = detour(1, [3])
    mdp = LookaheadMDP(*case, 1, 0.5, -1)
    assert not tabular.suboptimality_bound(mdp, np.zeros(5), truth).support_holds


@pytest.mark.parametrize("seed", range(10))
def test_theorem_2_when_no_uncertain_pair_reaches_another(seed):
    # States 0-2 lead to 3-5, where the uncertainty is, and those to 6-8, which are never left.
    rng, layer = np.random.default_rng(seed), np.arange(9) // 3
    allowed = np.minimum(layer + 1, 2)[:, None, None] == layer
    transitions = allowed * (rng.random((9, 3, 9)) > 0.4) * rng.random((9, 3, 9))
    transitions += allowed * (np.arange(9) % 3 == rng.integers(3, size=(9, 3, 1)))
    transitions /= transitions.sum(-1, keepdims=True)
    uncertain = (layer == 1)[:, None] & (rng.random((9, 3)) < 0.7)
    mdp = LookaheadMDP(transitions, rng.normal(size=(9, 3)), uncertain, 2, DISCOUNT)
    actions = rng.integers(3, size=9)
    values, q_values = mdp.values(actions), mdp.q_values(actions)
    no_worse = ((q_values >= values[:, None] - 1e-9) * rng.random((9, 3))).argmax(1)
    assert (no_worse != actions).any()
    assert (mdp.values(no_worse) >= values - 1e-8).all()


def test_theorem_2_fails_without_its_assumption():
    mdp = LookaheadMDP(np.ones((1, 2, 1)), [[1, 2]], [[False, True]], 1, 0.9, -1)
    assert mdp.q_values([0])[0, 1] > mdp.values([0])[0] > mdp.values([1])[0]


@pytest.mark.parametrize("seed", range(10))
def test_lemma_3_2(seed):
    rng, mdp = np.random.default_rng(seed), tabular.random_mdp(8, 3, 3, seed)
    policy, (low, high) = rng.dirichlet(np.ones(3), 8), np.sort(rng.random(2))
    gaps = mdp.evaluate(policy, high) - mdp.evaluate(policy, low)
    assert gaps.min() >= 0 and gaps.max() <= linear.discount_bias(low, high, reward_max=1)


def test_lemma_3_2_is_tight_for_a_constant_reward():
    mdp = MDP(np.ones((1, 1, 1)), [[3]])
    gap = mdp.evaluate([0], 0.9) - mdp.evaluate([0], 0.5)
    assert gap == pytest.approx(linear.discount_bias(0.5, 0.9, 3))


@pytest.mark.parametrize("seed", range(8))
def test_lemma_3_4_with_its_constant(seed):
    base, doubt = tabular.random_mdp(8, 3, 3, seed), 0.1 + seed / 10
    mdp = MDP(base.transitions, base.rewards - seed % 3)
    game = tabular.local_discount(mdp, DISCOUNT, doubt)
    guided = tabular.value_iteration(mdp, (1 - doubt) * DISCOUNT)
    constant = DISCOUNT * doubt * guided.values.min() / (1 - DISCOUNT)
    assert game.q_values == pytest.approx(guided.q_values + constant)
    assert (game.actions == guided.actions).all()


def test_the_bounds_of_theorems_3_3_and_3_5():
    shared = {"dimension": 4, "transitions": 10**6, "coverage": 0.25, "reward_max": 2, "risk": 0.1}
    assert linear.regularisation_bound(0.5, 0.9, **shared, c=3) == pytest.approx(
        48 * math.sqrt(256e-6 * math.log(32e7)) + 16
    )
    root_zeta = math.log(8e7)
    assert linear.pessimism_bound(0.9, **shared, c1=5, c2=2, c3=3) == pytest.approx(
        (0.9 * (1 - 0.01 * root_zeta), 600 * 0.008 * root_zeta)
    )
    with pytest.raises(InputError, match="needs ε below 1"):
        linear.pessimism_bound(0.9, **shared, c1=1000, c2=2, c3=3)
    with pytest.raises(InputError, match="discount ≤ evaluation_discount"):
        linear.discount_bias(0.9, 0.5, 1)


def test_coverage_is_the_largest_factor_that_the_data_dominates():
    rng = np.random.default_rng(0)
    data, target = (x.T @ x for x in (rng.normal(size=(9, 4)), rng.normal(size=(2, 4))))
    c = linear.coverage(data, target)
    assert np.linalg.eigvalsh(data - c * target).min() == pytest.approx(0, abs=1e-9)
    assert linear.coverage(target, data) == 0


def test_tabular_coverage_is_linear_coverage_of_one_hot_features():
    mdp = tabular.random_mdp(6, 2, 2)
    target = tabular.occupancy(mdp, tabular.value_iteration(mdp, 0.9).actions, 0.9)
    assert (target * mdp.rewards).sum() / 0.1 == pytest.approx(
        tabular.value_iteration(mdp, 0.9).value
    )
    visits = np.arange(1, 13).reshape(6, 2)
    assert tabular.coverage(visits, target) == pytest.approx(
        linear.coverage(np.diag(visits.ravel() / visits.sum()), np.diag(target.ravel()))
    )
