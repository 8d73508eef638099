"""Running one neural learner to its end."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from chary.algorithms.learner import Learner
from chary.core.dataset import Dataset
from chary.core.errors import DivergenceError
from chary.core.policy import Policy
from chary.core.task import Task
from chary.models.known import Known, WithKnown
from chary.models.world_model import WorldModel
from chary.nets.actors import Standardized
from chary.runs.folder import METRICS, MODEL, POLICY, RESUME, RunFolder, load_model, load_policy
from chary.runs.metrics import Row, metrics_writer, read_metrics
from chary.runs.tensors import save_part
from chary.training.driver import Position, drive, start

_RUNAWAY_FACTOR = 100


@dataclass(frozen=True, eq=False)
class Run:
    policy: Policy
    summary: dict[str, Any]
    """What `chary train` prints."""
    metrics: list[Row] = field(default_factory=list, repr=False)
    """The rows of `metrics.csv`."""
    world_model: WorldModel | None = field(default=None, repr=False)
    value: Callable[[Any], np.ndarray] | None = field(default=None, repr=False)
    """A neural learner's own estimate of V for rows of observations, in the log's units.
    Only the call that did the training has it."""


def build_task(learner: Learner, data: Dataset, model: WorldModel | None, known: Known) -> Task:
    if model is None:
        return Task.from_dataset(data, learner.reward_scaling)
    can_end = model.can_end or known.ending is not None
    task = Task.from_dataset(data, learner.reward_scaling, model.observation_scaler, can_end)
    return replace(task, model=model if known == Known() else WithKnown(model, known))


def learn(
    learner: Learner,
    data: Dataset,
    task: Task,
    steps: int,
    seed: int,
    folder: RunFolder | None,
    allow_runaway_values: bool,
) -> Run:
    def policy(position: Position) -> Policy:
        actor = Standardized(task.observation_scaler, learner.actor(position.state))
        return Policy.for_data(data, actor)

    key, horizon = jax.random.key(seed), float(task.horizon(learner.discount))
    largest_value = max(np.abs(task.reward_range).max(), 1) * horizon
    value_limit = math.inf if allow_runaway_values else _RUNAWAY_FACTOR * largest_value
    checkpoint = None if folder is None else folder.path / RESUME
    position = start(learner, task, key, checkpoint)
    with _publishing(folder, position.done, policy) as publish:
        position = drive(
            learner,
            task,
            key,
            position,
            steps,
            label=learner.name,
            checkpoint=checkpoint,
            on_checkpoint=publish,
            value_limit=value_limit,
        )

    def value(observations: Any) -> np.ndarray:
        rows = task.observation_scaler(jnp.array(observations, jnp.float32, ndmin=2))
        scaled = jax.jit(type(learner).value)(learner, position.state, rows, task)
        return np.asarray(scaled * task.reward_scaler.spread + task.reward_scaler.shift * horizon)

    summary = {"steps": position.done, "updates_per_second": position.done / position.seconds}
    return Run(policy(position), summary, position.rows(), value=value)


@contextmanager
def _publishing(
    folder: RunFolder | None, done: int, policy: Callable[[Position], Policy]
) -> Iterator[Callable[[Position], None]]:
    """Yield what writes a checkpoint's policy and metrics, and record a divergence."""
    if folder is None:
        yield lambda position: None
        return
    with metrics_writer(folder.path, done) as write_metrics:

        def publish(position: Position) -> None:
            save_part(folder.path / POLICY, policy(position))
            write_metrics(position.rows())

        try:
            yield publish
        except DivergenceError:
            folder.update(status="diverged")
            raise


def finished_run(folder: RunFolder) -> Run:
    path = folder.path
    return Run(
        load_policy(path),
        folder.manifest["summary"],
        read_metrics(path) if (path / METRICS).exists() else [],
        load_model(path) if (path / MODEL).exists() else None,
    )
