"""SAC as single-file JAX libraries write it: one `lax.scan`, Optax, and vmapped critics.

It shares no code with Chary, and is the baseline of `speed.py`.
"""

import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import optax

BATCH_SIZE, HIDDEN = 256, (256, 256)
ADAM = optax.adam(3e-4)


def network(key, sizes):
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(key, (inputs, outputs)) / inputs**0.5, jnp.zeros(outputs))
        for key, (inputs, outputs) in zip(keys, pairwise(sizes), strict=True)
    ]


def apply(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def lowest_and_all(critics, observation, action):
    values = jax.vmap(apply, (0, None))(critics, jnp.hstack([observation, action]))[..., 0]
    return values.min(0), values


def sample(actor, observation, key):
    mean, log_spread = jnp.split(apply(actor, observation), 2, axis=-1)
    spread = jnp.exp(jnp.clip(log_spread, -5, 2))
    raw = mean + spread * jax.random.normal(key, mean.shape)
    density = jax.scipy.stats.norm.logpdf(raw, mean, spread)
    return jnp.tanh(raw), (density - jnp.log(1 - jnp.tanh(raw) ** 2 + 1e-6)).sum(-1)


def descend(loss, trained):
    weights, moments = trained
    gradient, report = jax.grad(loss, has_aux=True)(weights)
    change, moments = ADAM.update(gradient, moments)
    return (optax.apply_updates(weights, change), moments), report


def update(state, key, log):
    actor, critics, target, log_alpha = state
    batch_key, next_key, actor_key = jax.random.split(key, 3)
    rows = jax.random.randint(batch_key, (BATCH_SIZE,), 0, len(log[0]))
    observation, action, reward, after, ended = (column[rows] for column in log)
    alpha = jnp.exp(log_alpha[0])

    next_action, next_log_prob = sample(actor[0], after, next_key)
    next_value = lowest_and_all(target, after, next_action)[0] - alpha * next_log_prob
    wanted = reward + 0.99 * (1 - ended) * next_value

    def critic_loss(critics):
        return jnp.square(lowest_and_all(critics, observation, action)[1] - wanted).mean(), None

    critics, _ = descend(critic_loss, critics)

    def actor_loss(actor):
        chosen, log_prob = sample(actor, observation, actor_key)
        value = lowest_and_all(critics[0], observation, chosen)[0]
        return (alpha * log_prob - value).mean(), -log_prob.mean()

    actor, entropy = descend(actor_loss, actor)
    log_alpha, _ = descend(lambda x: (x * (entropy + action.shape[1]), None), log_alpha)
    return (actor, critics, optax.incremental_update(critics[0], target, 0.005), log_alpha), None


@jax.jit
def run(state, keys, log):
    return jax.lax.scan(lambda state, key: update(state, key, log), state, keys)[0]


def updates_per_second(log, steps):
    """`log` holds observations, actions, rewards, next observations and endings."""
    log = [jnp.asarray(column, jnp.float32) for column in log]
    states, actions, keys = log[0].shape[1], log[1].shape[1], jax.random.split(jax.random.key(0), 3)
    actor = network(keys[0], (states, *HIDDEN, 2 * actions))
    critics = jax.vmap(lambda key: network(key, (states + actions, *HIDDEN, 1)))(keys[1:])
    actor, critics, log_alpha = ((x, ADAM.init(x)) for x in (actor, critics, jnp.float32(0)))
    arguments = (actor, critics, critics[0], log_alpha), jax.random.split(keys[0], steps), log
    compiled = run.lower(*arguments).compile()
    started = time.perf_counter()
    jax.block_until_ready(compiled(*arguments))
    return steps / (time.perf_counter() - started)
