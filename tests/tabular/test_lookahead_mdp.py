"""The LP-MDP against hand-worked values, its definition, and plain value iteration."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from chary import tabular
from chary.core.errors import InputError
from chary.tabular import CERTAIN, HALTS, LookaheadMDP

LEFT, RIGHT = 0, 1
ROOT, RED = 0, 2


def tree(lookahead, discount=0.9):
    truth = tabular.tree()
    uncertain = np.zeros(truth.shape, bool)
    uncertain[RED, RIGHT] = True
    transitions = truth.transitions.toarray().reshape(8, 2, 8)
    mdp = LookaheadMDP(
        transitions, truth.rewards, uncertain, lookahead=lookahead, discount=discount, floor=-50.0
    )
    return mdp, truth.start


def random_case(seed, states=7, actions=2):
    """Rewards of both signs, some pairs uncertain and some never seen."""
    rng = np.random.default_rng(seed)
    truth = tabular.random_mdp(states, actions, 2, seed)
    transitions = truth.transitions.toarray().reshape(states, actions, states)
    transitions[rng.random(truth.shape) < 0.1] = 0
    return transitions, truth.rewards - 0.5, rng.random(truth.shape) < 0.35


def random_policy(seed, states=7, actions=2):
    """Stochastic in about a third of the states."""
    rng = np.random.default_rng([seed, 1])
    fixed = np.eye(actions)[rng.integers(actions, size=states)]
    return np.where(rng.random((states, 1)) < 0.3, rng.dirichlet(np.ones(actions), states), fixed)


def by_definition(transitions, rewards, uncertain, policy, lookahead, discount, floor):
    """Q with every lookahead set listed."""
    seen = transitions.sum(-1) > 0
    uncertain = uncertain | ~seen
    bridges = {}
    for pair in zip(*np.nonzero(uncertain & seen), strict=True):
        states = np.flatnonzero(transitions[pair])
        for k in range(1, lookahead + 1):
            taken = [
                (state, action) for state in states for action in np.flatnonzero(policy[state])
            ]
            if not any(uncertain[step] for step in taken):
                bridges[pair] = k, states
                break
            if not all(seen[step] for step in taken):
                break
            states = np.flatnonzero(sum(transitions[step] for step in taken))
    values = np.zeros(len(rewards))
    for _ in range(120):
        q = rewards + discount * np.where(uncertain, floor / (1 - discount), transitions @ values)
        for pair, (k, states) in bridges.items():
            waiting = sum(discount**i * floor for i in range(1, k))
            q[pair] = rewards[pair] + waiting + discount**k * values[states].min()
        values = (policy * q).sum(1)
    return q


def test_morel_goes_left_on_the_tree():
    mdp, start = tree(lookahead=0)
    solution = mdp.solve(start)
    assert solution.actions[ROOT] == LEFT
    # One coin two steps on; at the red node, right halts and pays -50 for ever.
    assert solution.value == pytest.approx(0.9**2 * 1)
    assert solution.q_values[RED] == pytest.approx([0, 0.9 * -50 / 0.1])


def test_lp_mdp_goes_right_on_the_tree():
    mdp, start = tree(lookahead=1)
    solution = mdp.solve(start)
    assert solution.actions[[ROOT, RED]].tolist() == [RIGHT, RIGHT]
    assert solution.equilibrium and not solution.cycled
    # The worse of two coins and the treasure, two steps on.
    assert mdp.q_values(solution.actions)[ROOT] == pytest.approx([0.81, 0.81 * 2])
    assert tabular.tree().evaluate(solution.actions, 0.9)[ROOT] == pytest.approx(0.81 * 6)


def test_the_tree_needs_no_discount():
    for lookahead, value in (0, 1), (1, 2):
        mdp, start = tree(lookahead, discount=1)
        assert mdp.solve(start).value == pytest.approx(value)


def test_a_two_step_bridge_pays_the_floor_once():
    chain = np.eye(4)[[1, 2, 3, 3]][:, None]
    arguments = chain, [[1], [5], [0], [2]], [[True], [True], [False], [False]]
    assert LookaheadMDP(*arguments, 1, 0.5, -4).partition([0] * 4).ravel().tolist() == [
        HALTS, 1, CERTAIN, CERTAIN
    ]  # fmt: skip
    assert LookaheadMDP(*arguments, 2, 0.5, -4).values([0] * 4) == pytest.approx(
        [1 + 0.5 * -4 + 0.25 * 2, 5 + 0.5 * 2, 2, 4]
    )


@pytest.mark.parametrize("seed", range(15))
def test_values_match_the_definition_and_never_fall_with_lookahead(seed):
    case, policy, previous = random_case(seed), random_policy(seed), -np.inf
    for lookahead in range(5):
        q_values = LookaheadMDP(*case, lookahead, 0.8, -1).q_values(policy)
        assert q_values == pytest.approx(by_definition(*case, policy, lookahead, 0.8, -1))
        assert (q_values >= previous - 1e-9).all()
        previous = q_values


@pytest.mark.parametrize("seed", range(8))
def test_no_lookahead_is_morel_and_more_is_never_worse(seed):
    transitions, rewards, uncertain = random_case(seed)
    halting = np.pad(transitions, ((0, 1), (0, 0), (0, 1)))
    halting[np.pad(uncertain, ((0, 1), (0, 0))) | (halting.sum(-1) == 0)] = np.eye(8)[-1]
    morel = tabular.value_iteration(tabular.MDP(halting, np.vstack([rewards, [-1, -1]])), 0.8)
    plain, ahead = (
        LookaheadMDP(transitions, rewards, uncertain, k, 0.8, -1).solve(np.full(7, 1 / 7))
        for k in (0, 2)
    )
    assert plain.q_values == pytest.approx(morel.q_values[:-1])
    assert ahead.value >= plain.value - 1e-8


@pytest.mark.parametrize("states", [6, 400])
def test_with_nothing_uncertain_it_is_value_iteration(states):
    truth = tabular.random_mdp(states, 3, 3)
    mdp = LookaheadMDP(truth.transitions, truth.rewards, np.zeros(truth.shape, bool), 2, 0.9)
    solution, optimum = mdp.solve(truth.start), tabular.value_iteration(truth, 0.9)
    assert solution.q_values == pytest.approx(optimum.q_values)
    assert (solution.actions == optimum.actions).all()


def test_a_cycle_is_detected_and_its_best_policy_returned():
    # The uncertain action pays more and stays, but is bridged only while it is not taken.
    mdp = LookaheadMDP(np.ones((1, 2, 1)), [[1, 2]], [[False, True]], 1, 0.9, -1)
    solution = mdp.solve([1])
    assert solution.cycled and not solution.equilibrium
    assert (solution.actions.tolist(), solution.value) == ([0], pytest.approx(10))


def test_lookahead_gains_where_greedy_steps_break_each_others_bridges():
    truth = tabular.random_mdp(400, 5, 3)
    uncertain = np.random.default_rng(1).random(truth.shape) < 0.3
    morel, ahead = (
        LookaheadMDP(truth.transitions, truth.rewards, uncertain, k, 0.95).solve(truth.start)
        for k in (0, 2)
    )
    assert ahead.value > morel.value + 0.05


def test_the_solver_returns_its_policys_own_values():
    for seed, lookahead in itertools.product(range(4), (1, 3)):
        mdp = LookaheadMDP(*random_case(seed), lookahead, 0.8, -1)
        solution = mdp.solve(np.eye(7)[0])
        assert solution.q_values == pytest.approx(mdp.q_values(solution.actions))


def test_stated_successors_widen_the_lookahead_set():
    transitions = np.eye(3)[[1, 1, 2]][:, None]
    arguments = transitions, [[0], [1], [-1]], [[True], [False], [False]], 1, 0.5, -3
    possible = np.zeros((3, 1, 3), bool)
    possible[0, 0, 2] = True
    assert LookaheadMDP(*arguments).values([0] * 3)[0] == pytest.approx(1)
    assert LookaheadMDP(*arguments, possible=possible).values([0] * 3)[0] == pytest.approx(-1)


def test_a_huge_lookahead_stops_when_nothing_new_turns_up():
    case, policy = random_case(0), random_policy(0)
    assert LookaheadMDP(*case, 10**9, 0.8).q_values(policy) == pytest.approx(
        LookaheadMDP(*case, 50, 0.8).q_values(policy)
    )


def test_q_learning_approaches_the_exact_solution():
    for lookahead in 0, 1:
        mdp, start = tree(lookahead)
        *_, q_values = tabular.q_learning(mdp, start, episodes=400, learning_rate=1)
        assert q_values[[ROOT, RED]] == pytest.approx(
            mdp.solve(start).q_values[[ROOT, RED]], abs=0.01
        )


VALID = {
    "transitions": np.full((2, 1, 2), 0.5),
    "rewards": [[1.0], [-2.0]],
    "uncertain": [[True], [False]],
    "lookahead": 1,
    "discount": 0.9,
    "floor": -2.0,
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.5]], [[0.5, 0.4]]]}, r"transitions\[1, 0\] must sum to 1.*0.9"),
        ({"transitions": [[[1.5, -0.5]], [[1, 0]]]}, r"transitions\[0, 0, 1\] is a negative"),
        ({"transitions": [[[np.nan, 1]], [[1, 0]]]}, r"transitions\[0, 0, 0\] must be finite"),
        ({"transitions": sparse.csr_array([[np.nan, 1], [1, 0]])}, r"transitions\[0, 0\] must sum"),
        ({"transitions": np.full((2, 1, 4), 0.25)}, r"transitions must have shape \(2, 1, 2\)"),
        ({"rewards": [1.0, 2.0]}, "rewards must have shape"),
        ({"rewards": [[1.0], [np.inf]]}, r"rewards\[1, 0\] must be finite"),
        ({"uncertain": [True, False]}, r"uncertain must have shape \(2, 1\)"),
        ({"uncertain": [[0.2], [0.0]]}, "uncertain must be boolean"),
        ({"floor": -1.0}, "floor -1 is above the lowest reward, -2"),
        ({"floor": 0.5, "rewards": [[1], [1]]}, "floor 0.5 is above 0"),
        ({"lookahead": -1}, "lookahead must be a whole number"),
        ({"discount": 1.1}, "discount must lie between 0 and 1"),
        ({"discount": 1}, "discount 1 needs a task that always ends"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        LookaheadMDP(**VALID | change)


def test_bad_policies_and_starts_are_refused_by_name():
    mdp = LookaheadMDP(**VALID)
    with pytest.raises(InputError, match=r"actions\[1\] must be a whole number from 0 to 0"):
        mdp.q_values([0, -1])
    with pytest.raises(InputError, match=r"policy\[0\] must sum to 1"):
        mdp.q_values([[0.5], [1]])
    with pytest.raises(InputError, match="start must sum to 1"):
        mdp.solve([1, 1])
