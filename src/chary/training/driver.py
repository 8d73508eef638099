"""Driving the compiled loop from Python: pacing, logging, checkpoints and Ctrl-C."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from chary.core.errors import DivergenceError
from chary.core.procedure import Procedure
from chary.core.progress import progress
from chary.core.task import Task
from chary.runs.metrics import Row
from chary.runs.tensors import load_state, save_state
from chary.training import loop

LOG_EVERY = 1000
CHECKPOINT_SECONDS = 30.0
_SECONDS_A_CALL = 1.0


class Position(NamedTuple):
    """How far a run has come. It is all that a checkpoint needs to hold."""

    carry: loop.Carry
    done: int
    seconds: float
    """Time spent in the compiled loop."""
    history: list[Row]
    """Mean metrics over each full stretch of `LOG_EVERY` steps."""

    @property
    def state(self) -> Any:
        return self.carry.state

    def mean_metrics(self) -> Row:
        count = (self.done - 1) % LOG_EVERY + 1
        means = {name: float(total) / count for name, total in self.carry.totals.items()}
        return {"step": self.done, **means}

    def rows(self) -> list[Row]:
        return [*self.history, self.mean_metrics()] if self.done % LOG_EVERY else self.history


def start(procedure: Procedure, task: Task, key: Array, checkpoint: Path | None) -> Position:
    """The position in `checkpoint` if there is one, and otherwise the beginning."""
    if checkpoint is None or not checkpoint.exists():
        return Position(loop.begin(procedure, task, key), 0, 0.0, [])
    carry, notes = load_state(checkpoint, jax.eval_shape(loop.begin, procedure, task, key))
    return Position(carry, **notes)


def drive(
    procedure: Procedure,
    task: Task,
    key: Array,
    position: Position,
    steps: int,
    *,
    label: str,
    checkpoint: Path | None,
    on_checkpoint: Callable[[Position], None] = lambda position: None,
    value_limit: float = math.inf,
) -> Position:
    """Go on to step `steps`. Only sound positions are saved, the last of them also on Ctrl-C."""

    def advance(position: Position, stop: int) -> Position:
        began = time.perf_counter()
        carry = loop.advance(procedure, task, key, position.carry, position.done, stop, steps)
        jax.block_until_ready(carry)
        seconds = position.seconds + time.perf_counter() - began
        return Position(carry, stop, seconds, position.history)

    def save(position: Position) -> None:
        _check_finite(position.state, position.done)
        if checkpoint is not None and position.done:
            notes = position._asdict()
            save_state(checkpoint, notes.pop("carry"), **notes)
            on_checkpoint(position)

    def over(position: Position) -> bool:
        may_stop = position.done % LOG_EVERY == 0
        return position.done >= steps or (may_stop and procedure.settled(position.state))

    advance(position, position.done)  # Compile, outside the measured time.
    stride, last_save = 8, time.monotonic()
    try:
        with progress(label, steps, position.done) as report:
            while not over(position):
                next_log = (position.done // LOG_EVERY + 1) * LOG_EVERY
                reached = advance(position, min(position.done + stride, next_log, steps))
                _check_sound(reached, value_limit)
                speed = (reached.done - position.done) / (reached.seconds - position.seconds)
                stride = max(1, int(speed * _SECONDS_A_CALL))
                position = _logged(reached) if reached.done == next_log else reached
                report(position.done)
                if time.monotonic() - last_save >= CHECKPOINT_SECONDS:
                    save(position)
                    last_save = time.monotonic()
    except KeyboardInterrupt:
        save(position)
        raise
    save(position)
    return position


def _logged(position: Position) -> Position:
    zeros = {name: jnp.asarray(np.float32(0)) for name in position.carry.totals}
    return position._replace(
        carry=position.carry._replace(totals=zeros),
        history=[*position.history, position.mean_metrics()],
    )


def _check_finite(numbers: Any, done: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in map(np.asarray, jax.tree.leaves(numbers))):
        raise DivergenceError(
            f"training stopped at step {done:,}: its numbers are no longer finite; try a lower rate"
        )


def _check_sound(position: Position, value_limit: float) -> None:
    """Only the metrics are read here. The whole state is checked when it is saved."""
    _check_finite(position.carry.totals, position.done)
    if abs(position.mean_metrics().get("value", 0)) > value_limit:
        raise DivergenceError(
            f"training stopped at step {position.done:,}: its values ran a hundred times past "
            "what the rewards allow; try a lower discount or a more pessimistic learner"
        )
