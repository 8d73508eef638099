"""The part of a model-based learner that starts roll-outs, steps them, and compares two actors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary.algorithms.anchor import best_reward
from chary.algorithms.learner import Learner
from chary.algorithms.pessimism import LocalDiscountRule, RolloutContext, Rule, lowest_value
from chary.algorithms.rollouts import Rollouts
from chary.core.procedure import Step
from chary.core.settings import Settings, setting, setting_of
from chary.core.task import Batch, Task
from chary.policies.actor import Actor

_PROBED_ROWS = 4000
_COMPARED_PATHS, _COMPARED_STEPS = 64, 500


class Comparison(NamedTuple):
    """Rewards a step, in mean deviations of the logged reward."""

    gain: Array
    """What the model pays a policy over the clone of the best episodes."""
    flattery: Array
    """What it pays that clone over what those episodes really earned, if none ends."""


class Imagination(Settings):
    """Where roll-outs start, how long they last, and what the unknown pays."""

    discount: float = setting_of(Learner)
    local_discount: float | None = setting_of(Learner)
    rollouts: int = setting(512, low=1, static=True)
    """Roll-outs that run side by side."""
    horizon: int = setting(100, low=1)
    """The most steps in a roll-out."""
    from_episode_starts: float = setting(0.0, low=0, high=1)
    """The share of roll-outs that start where episodes do. The rest start at any logged state."""
    expected_endings: bool = setting(False, static=True)
    """Discount each step by its chance of ending, which has less variance than a drawn ending."""
    floor_margin: float = setting(0.1, low=0)
    """How far the floor lies below the lowest reward and 0, in scaled rewards."""
    halting_value: float | None = setting(None, high=0)
    """The value of halting, in scaled rewards, in place of floor / (1 − discount)."""

    def floor(self, task: Task) -> Array:
        return jnp.minimum(task.reward_range[0], 0) - self.floor_margin

    def begin(self, task: Task, key: Array) -> Rollouts:
        return Rollouts.begin(self._start_rows(task, key), task)

    def advance(
        self,
        rollouts: Rollouts,
        action: Array,
        rules: Sequence[Rule],
        act: Callable[[Array], Array],
        value: Callable[[Array], Array],
        step: Step,
        noise: Array | None = None,
    ) -> tuple[Rollouts, Batch]:
        """Take one step of every roll-out. `act` and `value` are the agent's, for the rules."""
        task, (start_key, worst_key, step_key) = step.task, jax.random.split(step.key, 3)
        if self.local_discount is not None:
            logged = task.log.observation[task.random_rows(worst_key, self.rollouts)]
            worst_value = lowest_value(value(logged), task.can_end)
            rules = [*rules, LocalDiscountRule(self.local_discount, worst_value)]
        restarts, context = (
            self._start_rows(task, start_key),
            self._context(task, act, value, noise),
        )
        return rollouts.advance(action, rules, restarts, self.horizon, task, context, step_key)

    @jax.jit
    def compare(self, actor: Actor, clone: Actor, task: Task, noise: Array | None) -> Comparison:
        """Imagine episodes of `actor` and of the `clone` of the log's best ones.

        They run with and without `noise`, and the larger gain counts: a policy may be better by
        earning more, or by recovering where the clone falls.
        """
        start_key, path_key = jax.random.split(jax.random.key(0))
        rows = jnp.tile(jax.random.choice(start_key, task.starts, (_COMPARED_PATHS,)), 2)
        if noise is not None:
            noise = jnp.repeat(jnp.array([0, noise]), _COMPARED_PATHS)[:, None]
        unused: Any = None
        context = self._context(task, unused, unused, noise)._replace(discount=1.0)
        # A log may be cut into pieces far shorter than the future that counts, and where all of
        # its episodes end, it does not show how long one could last.
        length = jnp.maximum(task.longest_episode, task.horizon(self.discount))
        length = jnp.where(task.always_ends, _COMPARED_STEPS, length)
        length = jnp.minimum(length, _COMPARED_STEPS).astype(int)
        logged_length = jnp.minimum(length, task.longest_episode)

        def play(actor: Actor) -> tuple[Array, ...]:
            """The mean return, length and return within `logged_length`, quiet and noisy."""

            def walk(number: Array, carry: tuple[Rollouts, Array, Array]) -> Any:
                (paths, going, totals), key = carry, jax.random.fold_in(path_key, number)
                action = actor(task.dynamics.observe(paths.observation))
                paths, batch = paths.advance(action, [], rows, length, task, context, key)
                reward = going * batch.reward
                totals += jnp.stack([reward, going, reward * (number < logged_length)])
                return paths, going & (paths.age > 0), totals

            start = Rollouts.begin(rows, task), rows >= 0, jnp.zeros((3, len(rows)))
            totals = jax.lax.fori_loop(0, length, walk, start)[2]
            return tuple(totals.reshape(3, 2, _COMPARED_PATHS).mean(-1))

        both = jax.tree.map(lambda *pair: jnp.stack(pair), actor, clone)
        (ours, theirs), lengths, earned = jax.lax.map(play, both)
        deviation = jnp.abs(task.log.reward - task.log.reward.mean()).mean()
        # Where every step pays the same, only an episode's length is at stake.
        scale = jnp.maximum(deviation, 0.1 * jnp.abs(task.log.reward).mean())
        gain = ((ours - theirs) / lengths.max(0)).max()
        flattery = earned[1, 0] / logged_length - best_reward(task, logged_length)
        # Episodes that end at different times earn at rates that cannot be compared.
        flattery = flattery.clip(0) * (not task.can_end)
        return Comparison(gain / (scale + 1e-12), flattery / (scale + 1e-12))

    def _context(
        self,
        task: Task,
        act: Callable[[Array], Array],
        value: Callable[[Array], Array],
        noise: Array | None,
    ) -> RolloutContext:
        floor = self.floor(task)
        halting_value = task.worst_return(floor, self.discount)
        return RolloutContext(
            model=task.dynamics,
            act=lambda states: act(task.dynamics.observe(states)),
            value=lambda states: value(task.dynamics.observe(states)),
            discount=self.discount,
            floor=floor,
            halting_value=halting_value if self.halting_value is None else self.halting_value,
            noise=noise,
            expected_endings=self.expected_endings,
        )

    def _start_rows(self, task: Task, key: Array) -> Array:
        any_key, start_key, choice_key = jax.random.split(key, 3)
        return jnp.where(
            jax.random.bernoulli(choice_key, self.from_episode_starts, (self.rollouts,)),
            jax.random.choice(start_key, task.starts, (self.rollouts,)),
            task.random_rows(any_key, self.rollouts),
        )


def error_scale(task: Task) -> Array:
    """The median ratio of the model's error to its members' spread, beyond any noise it learned."""
    rows = task.log.row[:: 1 + len(task) // _PROBED_ROWS]
    batch = task.log.take(rows)
    predicted = task.dynamics.predict(
        task.replay.states[rows], batch.action, task.replay.after(rows)
    )
    after = task.dynamics.observe(predicted.next_observation)
    error = jnp.square(after.mean(0) - batch.next_observation).sum(-1)
    error -= jnp.square(predicted.noise[..., :-1]).mean(0).sum(-1)
    ratios = error.clip(0) / (after.var(0, ddof=1).sum(-1) + 1e-12)
    return jnp.sqrt(
        jnp.nan_to_num(jnp.nanmedian(jnp.where(task.has_successor[rows], ratios, jnp.nan)))
    )
