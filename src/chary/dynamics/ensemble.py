"""The network families: an ensemble alone, or on top of a linear model."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from chary.core.procedure import Metrics, Procedure, Step
from chary.core.settings import setting
from chary.dynamics.family import Examples, Family, Outputs, Predictor, Trainer
from chary.nets.mlp import MLP
from chary.nets.optimizer import Basis, Trainable, cosine_decay

_GRADIENTS_A_BASIS = 8
# On smaller logs SOAP saves less time than it takes to compile.
_MOST_ROWS_FOR_ADAM = 40_000
_MOST_INPUTS_FOR_THREE_LAYERS = 16


class Networks(Predictor):
    mlp: MLP
    gaussian: bool = eqx.field(static=True)

    def __call__(self, observation: Array, action: Array) -> Outputs:
        width = self.mlp.weights[0].shape[-2] - action.shape[-1]
        output = self.mlp(observation[..., :width], action)
        if not self.gaussian:
            return Outputs(output[..., 1:], None, output[..., 0])
        outcome, log_variance = jnp.split(output[..., 1:], 2, axis=-1)
        log_variance = 2 - jax.nn.softplus(2 - log_variance)
        return Outputs(outcome, jax.nn.softplus(log_variance + 12) - 12, output[..., 0])


class FitState(NamedTuple):
    mlp: Trainable[MLP]
    best: MLP
    """Each member as it was at its lowest held-out loss."""
    best_loss: Array
    stale_rounds: Array
    training_rows: Array
    """One list for all members or, with the bootstrap, one for each."""
    basis: Basis | None


class Ensemble(Family, Procedure):
    """Networks that predict the next state, the reward and the ending.

    They are fitted as one batched computation, and stop early on held-out rows.

    Example:
        >>> import chary
        >>> chary.LPMDP(model=chary.Ensemble(members=7, gaussian=True)).model.members
        7
    """

    members: int = setting(4, low=2, static=True)
    """Networks in the ensemble."""
    elites: int | None = setting(None, low=2, static=True)
    """Keep only this many members, those with the lowest held-out loss."""
    hidden: tuple[int, ...] | None = setting(None, low=1, static=True)
    """Widths of the hidden layers. By default three of 128, and five for a log of over 40,000 rows
    with over 16 states and actions."""
    gaussian: bool = setting(False, static=True)
    """Also learn the system's noise, and draw from it in roll-outs."""
    bootstrap: bool = setting(False, static=True)
    """Fit each member to its own resample of the rows, so that they differ where rows are few."""
    layer_norm: bool = setting(True, static=True)
    """Normalise hidden layers, which bounds predictions far from the data."""
    optimizer: Literal["soap", "adam"] | None = setting(None, static=True)
    """By default Adam up to 40,000 rows, and beyond that SOAP, which needs a fifth of the steps."""
    learning_rate: float = setting(2e-3, above=0)
    """Adam's first rate. SOAP takes five times that."""
    schedule: Literal["cosine", "constant"] = setting("cosine", static=True)
    """cosine: the rate falls to 0 over `steps`. constant: it stays, and only `patience` stops the
    fit, counted in passes over the data."""
    targets: Literal["change", "state"] = setting("change", static=True)
    """Whose standard deviation scales the error in each state: that of its change, or its own."""
    batch_size: int = setting(256, low=1, static=True)
    """Rows that each member draws for a step."""
    steps: int | None = setting(None, low=1, static=True)
    """The most gradient steps. By default Adam's are 40 passes over the data, within 2,000 to
    100,000."""
    patience: int = setting(20, low=1, static=True)
    """Stop after this many held-out checks, 250 steps apart or 100 with SOAP, in which no
    member improved."""
    memory: int | None = setting(None, low=1, static=True)
    """The rows that the networks see. By default, all that an observation holds."""

    @property
    def name(self) -> str:
        return f"networks, memory {self.memory}" if self.memory else "networks"

    @property
    def round_length(self) -> int:
        return 100 if self.optimizer == "soap" else 250

    @property
    def _pace(self) -> int:
        return 5 if self.optimizer == "soap" else 1

    def layers(self, examples: Examples) -> tuple[int, ...]:
        """The widths of the hidden layers.

        Args:
            examples: The regression.
        """
        # Where a body has many joints, depth lowers the error more than width or time does.
        rows, actions = examples.log.action.shape
        many = examples.widths[0] + actions > _MOST_INPUTS_FOR_THREE_LAYERS
        return self.hidden or (128,) * (5 if many and rows > _MOST_ROWS_FOR_ADAM else 3)

    def _most_steps(self, rows: int) -> int:
        one_pass = rows / self.batch_size
        if self.schedule == "constant":
            return self.steps or math.ceil(1000 * one_pass)
        return self.steps or int(np.clip(40 * one_pass / self._pace, 2000, 100_000 / self._pace))

    def fit(self, examples: Examples, trainer: Trainer) -> Networks:
        width, log = examples.width(self.memory), examples.log
        if width < log.observation.shape[1]:
            log = log._replace(observation=log.observation[:, :width])
        examples = replace(examples, log=log, widths=(width,))
        procedure = self._for_rows(len(log.reward))
        state = trainer(procedure, examples, procedure._most_steps(len(log.reward)))
        state = jax.jit(Ensemble._keep_best)(self, state, examples)
        elites = jnp.asarray(np.argsort(state.best_loss)[: self.elites])
        return Networks(state.best.members(elites), self.gaussian)

    def _for_rows(self, rows: int) -> Self:
        """These settings with the optimiser chosen, and the patience counted in rounds."""
        default: Any = "soap" if rows > _MOST_ROWS_FOR_ADAM else "adam"
        chosen = replace(self, optimizer=self.optimizer or default)
        if self.schedule == "cosine":
            return chosen
        steps = self.patience * rows / self.batch_size
        return replace(chosen, patience=math.ceil(steps / chosen.round_length))

    def init(self, examples: Examples, key: Array) -> FitState:  # type: ignore[override]
        """Untrained members.

        Args:
            examples: The regression.
            key: A random key.
        """
        net_key, resample_key = jax.random.split(key)
        inputs = examples.log.observation.shape[1] + examples.log.action.shape[1]
        outputs = 1 + examples.outcomes.shape[1] * (2 if self.gaussian else 1)
        mlp = MLP.create(
            net_key,
            (inputs, *self.layers(examples), outputs),
            members=self.members,
            activation="swish",
            layer_norm=self.layer_norm,
        )
        unseen, rows = jnp.full(self.members, jnp.inf, jnp.float32), examples.training
        if self.bootstrap:
            rows = jax.random.choice(resample_key, rows, (self.members, len(rows)))
        basis = Basis.standard(mlp) if self.optimizer == "soap" else None
        return FitState(Trainable.of(mlp), mlp, unseen, jnp.int32(0), jnp.atleast_2d(rows), basis)

    def _loss(self, member: MLP, rows: Array, examples: Examples) -> Array:
        """Squared error, plus cross-entropy for endings, plus the noise's log-likelihood."""
        batch = examples.log.take(rows)
        outputs = Networks(member, self.gaussian)(batch.observation, batch.action)
        loss = squared_error = jnp.square(outputs.outcome - examples.outcomes[rows])
        if outputs.log_variance is not None:
            # The mean learns from squared error alone, so no hard region passes for noise.
            surprise = jax.lax.stop_gradient(squared_error) * jnp.exp(-outputs.log_variance)
            loss += 0.01 * (surprise + outputs.log_variance)
        if self.targets == "state":
            loss *= jnp.square(examples.spreads)
        ending_loss = optax.sigmoid_binary_cross_entropy(outputs.ending_logit, 1 - batch.discount)
        return (loss * examples.known[rows]).mean() + examples.can_end * ending_loss.mean()

    def advance(self, state: FitState, step: Step) -> tuple[FitState, Metrics]:
        factor = cosine_decay(step.progress) if self.schedule == "cosine" else 1
        mlp, mean_loss = state.mlp.descend(
            lambda mlp: self._batch_loss(mlp, state, step.task, step.key),
            self._pace * self.learning_rate * factor,
            state.basis,
        )
        return state._replace(mlp=mlp), {"loss": mean_loss, "held_out_loss": state.best_loss.mean()}

    def refresh(self, state: FitState, step: Step) -> FitState:
        if state.basis is not None:
            gradient = jax.grad(self._batch_loss, has_aux=True)
            gradients = jax.lax.map(
                lambda key: gradient(state.mlp.net, state, step.task, key)[0],
                jax.random.split(step.key, _GRADIENTS_A_BASIS),
            )
            state = state._replace(mlp=state.mlp.without_momentum(), basis=Basis.of(gradients))
        return self._keep_best(state, step.task)  # type: ignore[arg-type]

    def _batch_loss(
        self, mlp: MLP, state: FitState, examples: Any, key: Array
    ) -> tuple[Array, Array]:
        """The sum and the mean of the members' losses, each on a batch of its own."""
        shape = (self.members, self.batch_size)
        places = jax.random.randint(key, shape, 0, state.training_rows.shape[1])
        rows = jnp.take_along_axis(state.training_rows, places, axis=1)
        each = jax.vmap(self._loss, (0, 0, None))(mlp, rows, examples)
        return each.sum(), each.mean()

    def settled(self, state: FitState) -> bool:
        return bool((np.asarray(state.stale_rounds) >= self.patience).all())

    def _keep_best(self, state: FitState, examples: Examples) -> FitState:
        loss = jax.vmap(self._loss, (0, None, None))(state.mlp.net, examples.held_out, examples)
        better = loss < state.best_loss
        return state._replace(
            best=jax.tree.map(
                lambda *pair: jax.vmap(jnp.where)(better, *pair), state.mlp.net, state.best
            ),
            best_loss=jnp.minimum(loss, state.best_loss),
            stale_rounds=jnp.where(better.any(), 0, state.stale_rounds + 1),
        )
