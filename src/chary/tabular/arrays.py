"""Checking the arrays that describe a finite MDP, and reducing the rows of sparse ones."""

from typing import Any

import numpy as np
from scipy import sparse

from chary.core.errors import InputError

_SUM_TOLERANCE = 1e-6


def numbers(name: str, values: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A finite float array, of the given shape if there is one."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name}{index or ''} must be finite, not {array[tuple(index)]}")
    return array


def shares(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers in [0, 1]: one for each entry of `shape`, or a single one for all."""
    array = numbers(name, values, shape if np.ndim(values) else ())
    if (outside := (array < 0) | (array > 1)).any():
        raise InputError(f"{name} must lie between 0 and 1, not {array[outside].flat[0]:g}")
    return np.broadcast_to(array, shape)


def distributions(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Probabilities that sum to one along the last axis."""
    array = numbers(name, values, shape)
    if (array < 0).any():
        raise InputError(f"{name}{np.argwhere(array < 0)[0].tolist()} is a negative probability")
    sums = array.sum(-1, keepdims=True)
    if (wrong := abs(sums - 1) > _SUM_TOLERANCE).any():
        row = np.argwhere(wrong)[0].tolist()[:-1]
        raise InputError(f"{name}{row or ''} must sum to 1, not {sums[wrong][0]:.7g}")
    return array / sums


def pair_rows(name: str, values: Any, states: int, actions: int) -> sparse.csr_array:
    """`[S, A, S]` or `[S·A, S]`, dense or sparse, as a matrix whose row `s·A + a` is a pair's."""
    array = values if sparse.issparse(values) else numbers(name, values)
    shapes = (states, actions, states), (states * actions, states)
    if array.shape not in shapes:
        raise InputError(
            f"{name} must have shape {shapes[0]} or {shapes[1]} to match the rewards, "
            f"not {array.shape}"
        )
    matrix = sparse.csr_array(array.reshape(shapes[1]), dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def transition_rows(values: Any, states: int, actions: int) -> sparse.csr_array:
    """Transition probabilities, each row summing to one or, for a pair never seen, to zero."""
    matrix = pair_rows("transitions", values, states, actions)
    if (negative := matrix.data < 0).any():
        entry = negative.argmax()
        index = [*divmod(int(entry_rows(matrix)[entry]), actions), int(matrix.indices[entry])]
        raise InputError(f"transitions{index} is a negative probability, {matrix.data[entry]:g}")
    sums = matrix.sum(axis=1)
    if (wrong := ~(abs(sums - 1) <= _SUM_TOLERANCE) & (sums != 0)).any():
        raise InputError(
            f"transitions{list(divmod(int(wrong.argmax()), actions))} must sum to 1, or to 0 for "
            f"a pair never seen, not {sums[wrong][0]:.7g}"
        )
    matrix.data /= per_entry(matrix, sums)
    return matrix


def with_data(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    """The same entries, holding other numbers."""
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def per_entry(matrix: sparse.csr_array, per_row: np.ndarray) -> np.ndarray:
    """Each row's number, once for every entry stored in that row."""
    return np.repeat(per_row.ravel(), np.diff(matrix.indptr))


def entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    return per_entry(matrix, np.arange(matrix.shape[0]))


def reduce_rows(
    matrix: sparse.csr_array, entries: np.ndarray, by: np.ufunc = np.add, empty: float = 0
) -> np.ndarray:
    """Reduce one number per stored entry to one per row."""
    filled = matrix.indptr[1:] > matrix.indptr[:-1]
    result = np.full(len(filled), empty, dtype=entries.dtype)
    result[filled] = by.reduceat(entries, matrix.indptr[:-1][filled])
    return result


def lowest(matrix: sparse.csr_array, values: np.ndarray, empty: float) -> np.ndarray:
    """For each row, the lowest value among the states that it can reach."""
    return reduce_rows(matrix, values[matrix.indices], np.minimum, empty)


def running_sums(matrix: sparse.csr_array) -> np.ndarray:
    """Cumulative sums of the entries, starting afresh in each row."""
    totals = np.concatenate([[0], matrix.data.cumsum()])
    return totals[1:] - per_entry(matrix, totals[matrix.indptr[:-1]])
