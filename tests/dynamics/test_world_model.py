from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import TINY_MODEL

import chary
from chary.core.task import Batch, Task
from chary.dynamics.family import Examples
from chary.dynamics.fitting import Regression
from chary.dynamics.simulator import Simulator
from chary.training.run_batch import Position, RunBatch, advance


@cache
def cliff_log(noise):
    """x moves by the action and earns 100·x. Stepping past 1 ends the episode.

    Next states are not stored, so the row after an ending is another episode's start.
    """
    random, rows, x = np.random.default_rng(0), [], 0.0
    for _ in range(6000):
        action = random.uniform(-0.1, 0.3)
        after = x + action + noise * random.normal()
        rows.append((x, action, 100 * x, after > 1))
        x = 0.0 if after > 1 else after
    return chary.Dataset.from_arrays(*np.transpose(rows), limits=(-0.1, 0.3))


@cache
def fitted(noise):
    return chary.fit_model(cliff_log(noise), chary.Ensemble(gaussian=noise > 0, **TINY_MODEL))


def predict(model, x, action, dynamics=None):
    unit = model.action_space.to_unit(np.array([[action]]))
    return (dynamics or model).predict(model.observation_scaler(jnp.array([[x]])), unit)


def test_it_learns_next_states_rewards_and_endings():
    model = fitted(0)
    safe, fatal = predict(model, 0.5, 0.2), predict(model, 0.9, 0.25)
    np.testing.assert_allclose(model.observation_scaler.undo(safe.next_observation), 0.7, atol=0.01)
    np.testing.assert_allclose(safe.reward, 50, atol=1)
    np.testing.assert_allclose(fatal.reward, 90, atol=2)
    assert safe.ending.max() < 0.01 < 0.99 < fatal.ending.min()
    assert model.errors["state_error"] < 0.02
    assert model.errors["reward_error"] < 1
    assert model.errors["endings_found"] > 0.9


def test_an_ending_with_no_stored_successor_teaches_no_next_state():
    """Taught by such rows, the model would expect 0.9, or the next episode's 0."""
    model = fitted(0)
    assert model.observation_scaler.undo(predict(model, 0.9, 0.15).next_observation).min() > 1


def test_members_disagree_away_from_the_data_and_not_at_a_logged_ending():
    model = fitted(0)
    threshold = model.logged_disagreement(0.99)
    assert predict(model, 0.5, 0.2).disagreement < threshold
    assert predict(model, 0.9, 0.25).disagreement < threshold
    assert predict(model, -3.0, 0.2).disagreement > 3 * threshold
    assert predict(model, np.nan, 0.2).disagreement == np.inf


def test_a_gaussian_head_learns_the_noise():
    model = fitted(0.05)
    noise = predict(model, 0.3, 0.1).noise
    np.testing.assert_allclose(noise[..., 0] * model.observation_scaler.spread, 0.05, rtol=0.2)
    assert noise[..., 1].max() < 2


def test_known_functions_see_the_users_units():
    model = fitted(0)
    known = chary.Known(
        reward=lambda x, action, after: x[0] + 10 * action[0],
        ending=lambda x, action, after: after[0] > 0.65,
    )
    predicted = predict(model, 0.5, 0.2, Simulator(model, known))
    np.testing.assert_allclose(predicted.reward, 2.5, rtol=1e-5)
    assert (predicted.ending == 1).all()


def test_fitting_stops_once_held_out_loss_stalls_and_keeps_the_elites():
    noise = np.random.default_rng(0).normal(size=(3, 100))
    data = chary.Dataset.from_arrays(*noise)
    ensemble, ends = chary.Ensemble(patience=3, elites=2, **TINY_MODEL), []

    def trainer(procedure, examples, steps):
        batch = RunBatch.of([procedure], [jax.random.PRNGKey(0)], [Position()], 50_000, [np.inf])
        *_, last = advance(batch, examples)
        ends.extend(last.positions())
        return ends[0].state._replace(best_loss=jnp.array([3e-9, 1e-9, 2e-9]))

    model = Regression(data, Task.from_dataset(data), None, 0).fit(ensemble, trainer)
    assert ends[0].done <= 3000
    np.testing.assert_array_equal(model.predictor.mlp.weights[0], ends[0].state.best.weights[0][1:])


@pytest.mark.parametrize(
    ("rows", "states", "layers"), [(50_000, 17, 5), (50_000, 10, 3), (5000, 17, 3)]
)
def test_a_large_log_of_many_columns_gets_a_deeper_model(rows, states, layers):
    log = Batch(None, np.zeros((rows, 6)), *[None] * 4)
    examples = Examples(log, *[None] * 5, (states,), False)
    assert chary.Ensemble().layers(examples) == (128,) * layers
    assert chary.Ensemble(hidden=(8,)).layers(examples) == (8,)


def test_soap_fits_better_than_adam_in_half_the_steps():
    random = np.random.default_rng(0)
    states, actions = random.normal(size=(3000, 4)), random.uniform(-1, 1, 3000)
    after = np.sin(states @ random.normal(size=(4, 4)) + actions[:, None])
    data = chary.Dataset.from_arrays(states, actions, actions, next_observations=after)

    def error(optimizer, steps):
        ensemble = chary.Ensemble(2, hidden=(32, 32), optimizer=optimizer, steps=steps)
        return chary.fit_model(data, ensemble).errors["state_error"]

    assert error("soap", 500) < error("adam", 1000)
