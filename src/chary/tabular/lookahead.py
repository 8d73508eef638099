"""The lookahead pessimistic MDP (Wang et al., 2024), which at K = 0 is MOReL's.

| The pair is            | Its value                                                |
|------------------------|----------------------------------------------------------|
| certain                | Q = r + γ·Σ p̂(s′)·V(s′)                                  |
| uncertain, k-certain   | Q = r + (γ + … + γᵏ⁻¹)·floor + γᵏ·min V over the k-th set |
| uncertain, otherwise   | Q = r + γ·floor/(1 − γ)                                  |

No lookahead set is ever listed. "All certain" and "lowest value" pass backwards along the
policy's steps instead, so each step of lookahead costs one pass over the non-zeros.
"""

import copy
import hashlib
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Final

import numpy as np
from scipy import sparse

from chary.core.errors import InputError
from chary.tabular import arrays
from chary.tabular.fixed_point import chain_values, settle
from chary.tabular.mdp import MDP
from chary.tabular.model import Model
from chary.tabular.planning import Solution, greedy, lowest_values

CERTAIN: Final = 0
HALTS: Final = -1

_SMALLEST_GAIN = 1e-9
_PATIENCE = 10


@dataclass(frozen=True, eq=False)
class LookaheadSolution(Solution):
    equilibrium: bool
    """The policy is optimal in its own LP-MDP, as Theorem 1 requires."""
    cycled: bool
    """The search came back to a policy that it had left."""
    rounds: int


class LookaheadMDP:
    """The LP-MDP of a model, for whichever policy it is asked about.

    `transitions`, `rewards`, `floor`, `lowest_return` and `visits` are as for `MDP`. `uncertain`
    is a boolean `[S, A]`; a pair never seen is uncertain in any case. `possible`, shaped as
    `transitions`, adds successors to the lookahead sets. A policy is one action for each state,
    or `[S, A]` probabilities.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        uncertain: Any,
        lookahead: int = 1,
        discount: float = 0.99,
        floor: float | None = None,
        *,
        possible: Any = None,
        lowest_return: float | None = None,
        visits: Any = None,
    ) -> None:
        if not isinstance(lookahead, Integral) or lookahead < 0:
            raise InputError(f"lookahead must be a whole number, at least 0, not {lookahead}")
        model = MDP(transitions, rewards, floor=floor, lowest_return=lowest_return, visits=visits)
        flags = arrays.numbers("uncertain", uncertain, model.shape)
        if not np.isin(flags, (0, 1)).all():
            raise InputError("uncertain must be boolean, such as error >= threshold")
        self.model, self.lookahead, self.discount = model, lookahead, discount
        self.uncertain = (flags == 1) | ~model.seen
        if visits is None:
            model.visits = np.where(self.uncertain, model.seen, np.inf)
        self.halting_value = model.halting_value(discount)
        self.support = arrays.with_data(model.transitions, np.ones(model.transitions.nnz))
        if possible is not None:
            self.support += abs(arrays.pair_rows("possible", possible, *model.shape)).sign()

    @classmethod
    def from_model(
        cls, model: Model, uncertain: Any, lookahead: int = 1, discount: float = 0.99
    ) -> "LookaheadMDP":
        """The LP-MDP of a log. Where rewards vary, an uncertain pair's is doubted too."""
        uncertain = arrays.numbers("uncertain", uncertain, model.shape) * ~model.ended[:, None]
        model.halting_value(discount)  # A refusal from here names states by their labels.
        return cls(
            model.transitions,
            np.where(uncertain, model.worst_rewards, model.rewards),
            uncertain,
            lookahead,
            discount,
            model.floor,
            possible=model.possible,
            lowest_return=model.lowest_return,
            visits=model.visits,
        )

    def partition(self, policy: Any) -> np.ndarray:
        """`[S, A]`: the first k at which each uncertain pair is k-certain, `HALTS` or `CERTAIN`."""
        return ModelStep(self, self.model.policy_matrix(policy)).depths.reshape(self.model.shape)

    def values(self, policy: Any) -> np.ndarray:
        """`[S]`: the policy's values in its own LP-MDP."""
        return self._evaluate(self.model.policy_matrix(policy))

    def q_values(self, policy: Any) -> np.ndarray:
        """`[S, A]`: the value of taking each action and then following the policy."""
        chosen = self.model.policy_matrix(policy)
        return ModelStep(self, chosen).q_values(self._evaluate(chosen)).reshape(self.model.shape)

    def solve(self, start: Any) -> LookaheadSolution:
        """Alternate model and policy steps, and return the policy met that is best from `start`.

        The search sets out from MOReL's policy, so its value is never below MOReL's. It stops at
        an equilibrium, at a cycle, or after ten rounds that set no record.
        """
        model = self.model
        start = arrays.distributions("start", start, (model.states,))
        actions, values = model.visits.argmax(1), None
        if self.lookahead > 0:
            morel = copy.copy(self)
            morel.lookahead = 0
            first = morel.solve(start)
            actions, values = first.actions, first.values

        met: set[bytes] = set()
        records, idle = np.full(2, -np.inf), 0
        while _fingerprint(actions) not in met and (idle < _PATIENCE or self.lookahead == 0):
            met.add(_fingerprint(actions))
            chosen = model.policy_matrix(actions)
            values = self._evaluate(chosen, values)
            q_values = ModelStep(self, chosen).q_values(values).reshape(model.shape)
            margin = _SMALLEST_GAIN * abs(values).max()
            gains = q_values.max(1) > values + margin
            scores = np.array([start @ values, values.mean()])
            if scores[0] >= records[0] - margin:
                best = actions, values, q_values, float(scores[0]), not gains.any()
            idle = 0 if (scores > records + margin).any() else idle + 1
            records = np.maximum(records, scores)
            actions = np.where(gains, greedy(q_values, model.visits), actions)
        cycled = bool(gains.any()) and _fingerprint(actions) in met
        return LookaheadSolution(*best, cycled=cycled, rounds=len(met))

    def _evaluate(self, chosen: sparse.csr_array, guess: np.ndarray | None = None) -> np.ndarray:
        step = ModelStep(self, chosen, chosen.indices)
        mix = sparse.csr_array((chosen.data, np.arange(chosen.nnz), chosen.indptr))
        lowest = lowest_values(self.model, self.discount)
        if self.discount == 1:
            return settle(lambda values: np.maximum(values, mix @ step.q_values(values)), lowest)

        # Policy iteration for the adversary: fix the worst states, solve, and choose them again.
        def reply(values: np.ndarray) -> np.ndarray:
            return chain_values(
                mix @ (step.certain + step.jumps(values)), mix @ step.rewards, values
            )

        return settle(reply, lowest if guess is None else guess)


class ModelStep:
    """The LP-MDP of one policy, as rewritten rewards and discounted successors for `pairs`."""

    def __init__(
        self, mdp: LookaheadMDP, chosen: sparse.csr_array, pairs: np.ndarray | None = None
    ) -> None:
        model, discount = mdp.model, mdp.discount
        pairs = np.arange(model.rewards.size) if pairs is None else pairs
        uncertain = mdp.uncertain.ravel()[pairs]
        self.steps = chosen @ mdp.support
        self.depths = np.where(uncertain, HALTS, CERTAIN)

        pending = np.flatnonzero(uncertain & model.seen.ravel()[pairs])
        doubtful, dead_end = chosen @ mdp.uncertain.ravel() > 0, chosen @ ~model.seen.ravel() > 0
        met: set[bytes] = set()
        # Once a pattern of doubt recurs, looking further finds nothing new.
        while len(met) < mdp.lookahead and len(pending) and _fingerprint(doubtful) not in met:
            met.add(_fingerprint(doubtful))
            clear = mdp.support[pairs[pending]] @ doubtful == 0
            self.depths[pending[clear]], pending = len(met), pending[~clear]
            doubtful = dead_end | (self.steps @ doubtful > 0)

        self.bridged = np.flatnonzero(self.depths > 0)
        self.first_steps = mdp.support[pairs[self.bridged]]
        self.certain = model.transitions[pairs]
        self.certain.data *= arrays.per_entry(self.certain, discount * ~uncertain)
        self.discounts = np.where(self.depths == HALTS, 0, discount ** self.depths.clip(1))

        waiting = np.r_[0, 0, np.cumsum(discount ** np.arange(1, self.depths.max()))]
        rewards = model.rewards.ravel()[pairs]
        self.halted = rewards + discount * mdp.halting_value
        self.rewards = np.where(
            self.depths == HALTS, self.halted, rewards + model.floor * waiting[self.depths.clip(0)]
        )

    def landings(self, values: np.ndarray) -> np.ndarray:
        """For each bridged pair, the state of its k-step set with the lowest value."""
        depths = self.depths[self.bridged]
        order = np.argsort(values, kind="stable")
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return order[lowest_ahead(ranks, self.first_steps, self.steps, depths)]

    def jumps(self, values: np.ndarray) -> sparse.csr_array:
        """The bridged pairs' discounted successors, as `certain` holds the certain pairs'."""
        entries = self.discounts[self.bridged], (self.bridged, self.landings(values))
        return sparse.csr_array(entries, shape=self.certain.shape)

    def q_values(self, values: np.ndarray) -> np.ndarray:
        q_values, bridged = self.rewards + self.certain @ values, self.bridged
        worst = lowest_ahead(values, self.first_steps, self.steps, self.depths[bridged])
        # Only at discount 1 can a bridge, paying the floor on its way, fall below halting.
        bridge = q_values[bridged] + self.discounts[bridged] * worst
        q_values[bridged] = np.maximum(bridge, self.halted[bridged])
        return q_values


def lowest_ahead(
    values: np.ndarray, first_steps: sparse.csr_array, steps: sparse.csr_array, depths: np.ndarray
) -> np.ndarray:
    """For each row of `first_steps`, the lowest value in the set exactly `depths` steps on."""
    result = np.empty(len(depths), values.dtype)
    for depth in range(1, depths.max(initial=0) + 1):
        if depth > 1:
            values = arrays.lowest(steps, values, empty=values.max())
        result[depths == depth] = arrays.lowest(first_steps, values, values.max())[depths == depth]
    return result


def _fingerprint(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()
