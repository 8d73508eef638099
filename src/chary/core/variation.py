"""How much of an action's spread the state leaves unexplained.

Near 0, the logged controller is a fixed function of the state, and the log cannot show what other
actions would do. Each fifth of the log is predicted from the rest, since a slow plant's
neighbouring rows would explain any action that is merely held for a while.
"""

from collections.abc import Iterator

import numpy as np

_FOLDS, _MOST_ROWS, _QUERIES_A_FOLD, _NEIGHBOURS, _FEWEST_ROWS = 5, 8000, 200, 24, 20
_MOST_FITTED_LABELS = 32


def unexplained(states: np.ndarray, action: np.ndarray) -> float:
    """The best of several predictors' errors, as a share of the best constant's.

    Errors are absolute for numbers. Integers are positions of labels, and their error is the
    share that is wrong.
    """
    if not np.ptp(action):
        return 0.0
    if len(action) < _FEWEST_ROWS:
        return 1.0
    is_label = action.dtype.kind == "i"
    errors = _by_state(states, action) if states.ndim == 1 else _by_fit(states, action, is_label)
    if is_label:
        spread = 1 - np.bincount(action).max() / len(action)
    else:
        spread = np.abs(action - np.median(action)).mean()
    return float(min(errors / spread, 1.0))


def _folds(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows to fit and rows to predict, with a margin between them."""
    rows, margin = np.arange(count), count // 100
    for held in np.array_split(rows, _FOLDS):
        yield rows[(rows < held[0] - margin) | (rows > held[-1] + margin)], held


def _by_state(states: np.ndarray, action: np.ndarray) -> float:
    """For discrete states: how often the action is not that state's most common one."""
    pairs, pair_of_row = np.unique(
        states * np.int64(action.max() + 1) + action, return_inverse=True
    )
    pair_states, pair_actions = np.divmod(pairs, action.max() + 1)
    wrong = []
    for fitted, held in _folds(len(states)):
        counts = np.bincount(pair_of_row[fitted], minlength=len(pairs))
        rising = np.argsort(counts)[(counts == 0).sum() :]
        usual = np.full(states.max() + 1, -1)
        usual[pair_states[rising]] = pair_actions[rising]
        guess = usual[states[held]]
        wrong.append((guess != action[held])[guess >= 0])
    misses = np.concatenate(wrong)
    return float(misses.mean()) if len(misses) else np.inf


def _by_fit(states: np.ndarray, action: np.ndarray, is_label: bool) -> float:
    generator = np.random.default_rng(0)
    sample = np.sort(generator.permutation(len(states))[:_MOST_ROWS])
    points, action = states[sample].astype(float), action[sample]
    points = (points - points.mean(0)) / np.where(np.ptp(points, axis=0) > 0, points.std(0), np.inf)
    labels = np.argsort(-np.bincount(action))[:_MOST_FITTED_LABELS] if is_label else np.zeros(1)
    targets = (action[:, None] == labels if is_label else action[:, None]).astype(float)

    errors = []
    for fitted, held in _folds(len(points)):
        held = generator.permutation(held)[:_QUERIES_A_FOLD]
        guesses = np.array(list(_guesses(points[fitted], targets[fitted], points[held])))
        if is_label:
            errors.append(labels[guesses.argmax(-1)] != action[held])
        else:
            errors.append(np.abs(guesses[..., 0].clip(action.min(), action.max()) - action[held]))
    return float(np.concatenate(errors, axis=1).mean(1).min())


def _guesses(points: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
    """A linear fit, then the neighbours' median and a linear fit to them, in two metrics."""
    size, centre, mean = points.shape[1], points.mean(0), targets.mean(0)
    points, queries = points - centre, queries - centre
    slopes = np.linalg.solve(points.T @ points + 1e-3 * np.eye(size), points.T @ (targets - mean))
    yield mean + queries @ slopes

    # The second metric stretches the directions that matter, so idle columns hide no threshold.
    stretch = 5 * np.sqrt(size) * slopes / ((points @ slopes).std() + 1e-12)
    for metric in (np.eye(size), np.hstack([np.eye(size), stretch])):
        known, asked = points @ metric, queries @ metric
        distances = np.square(known).sum(1) - 2 * asked @ known.T
        count = min(_NEIGHBOURS, len(points))
        near = np.argpartition(distances, [count // 5, count - 1], axis=1)[:, :count]
        yield np.median(targets[near[:, : count // 5 + 1]], axis=1)
        yield _local_linear(points[near], targets[near], queries)


def _local_linear(points: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Ridge regression for each query on its own `[neighbours, ...]` points, in the dual form."""
    centre, mean = points.mean(1, keepdims=True), targets.mean(1, keepdims=True)
    offsets = points - centre
    gram = offsets @ offsets.mT
    ridge = 1e-3 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-9
    weights = np.linalg.solve(gram + ridge * np.eye(gram.shape[1]), targets - mean)
    return (mean + (queries[:, None] - centre) @ offsets.mT @ weights)[:, 0]
