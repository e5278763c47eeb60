"""Makes arguments fit the native scans: aligned, of one float dtype, with flags as bools."""

import operator
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from stepwell._native import returns as native
from stepwell._types import Array

MOST_AXES = 32
_BOOL = np.dtype(bool)


def floats(**named: ArrayLike) -> list[Array]:
    """As float32 if that holds them all, and otherwise as float64."""
    arrays = [np.asarray(value) for value in named.values()]
    if native.are_fit(arrays):
        return arrays
    is_single = True
    for name, array in zip(named, arrays, strict=True):
        if array.dtype.kind not in "fiub" or array.itemsize > 8:
            raise TypeError(f"`{name}`: expected real numbers of up to 64 bits, got {array.dtype}")
        is_single = is_single and array.itemsize <= (4 if array.dtype.kind == "f" else 2)
    dtype = np.float32 if is_single else np.float64
    return [_fit(name, array, dtype) for name, array in zip(named, arrays, strict=True)]


def flags(name: str, value: ArrayLike) -> Array:
    """Bools, which may be written as 0 and 1."""
    array = np.asarray(value)
    if array.dtype is _BOOL and array.ndim <= MOST_AXES:
        return array
    if array.dtype != np.bool_ and not ((array == 0) | (array == 1)).all():
        raise ValueError(f"`{name}`: expected bools, or 0 and 1, got other values of {array.dtype}")
    return _fit(name, array, np.bool_)


def _fit(name: str, array: Array, dtype: type) -> Array:
    if array.ndim > MOST_AXES:
        raise ValueError(f"`{name}`: expected at most {MOST_AXES} axes, got {array.ndim}")
    return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)


def group_ids(group: ArrayLike) -> Array:
    """As int64s that are equal just where the given integers or strings are."""
    array = np.asarray(group)
    if array.dtype.kind in "iu":
        return _fit("group", array, np.int64)
    # NumPy makes floats of a list of integers that no one dtype holds.
    array = np.array(group, object)
    numbers: dict[object, int] = {}
    for name in array.flat:
        if not isinstance(name, int | np.integer | str | bytes):
            raise TypeError(f"`group`: expected integers or strings, got {name!r}")
        numbers.setdefault(name, len(numbers))
    ids = np.fromiter((numbers[name] for name in array.flat), np.int64, array.size)
    return _fit("group", ids.reshape(array.shape), np.int64)


def group_method(method: str) -> str:
    """The name of a method of `group_advantages`, in any of its spellings."""
    for name in ("grpo", "dr_grpo", "rloo"):
        if re.sub("[-_. ]", "", str(method).lower()) == name.replace("_", ""):
            return name
    raise ValueError(f"`method`: expected 'grpo', 'dr_grpo' or 'rloo', got {method!r}")


def time_axis(axis: int, ndim: int) -> int:
    """`axis`, counted from the front."""
    if not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"`axis`: expected one of the {ndim} axes of the arrays, got {axis}")
    return axis % ndim


def discounts(gamma: ArrayLike, rows: tuple[int, ...]) -> float | Array:
    """One γ, or one for each row."""
    if isinstance(gamma, float):
        return float(gamma)
    array = np.array(gamma, np.float64)
    if array.size == 1:
        return float(array.item())
    if array.ndim != 1 and array.shape != rows:
        raise ValueError(
            f"`gamma`: expected a number or shape {list(rows)}, got {list(array.shape)}"
        )
    return array.ravel()


def cumsum(right: bool, x: ArrayLike, gamma: ArrayLike, axis: int) -> Array:
    [x] = floats(x=x)
    axis, y = time_axis(axis, x.ndim), np.empty_like(x)
    native.cumsum(right, x, discounts(gamma, x.shape[:axis] + x.shape[axis + 1 :]), axis, y)
    return y


def estimate(
    name: str,
    ends: tuple[ArrayLike | None, ArrayLike, ArrayLike | None],
    axis: int,
    numbers: Sequence[float],
    results: int = 1,
    **named: ArrayLike,
) -> list[Array]:
    """`ends` is `terminated`, `truncated` and `discount`. `named` starts with the reward and the
    next value.
    """
    terminated, truncated, discount = ends
    if discount is not None:
        reward, next_value, *inputs, ending = floats(**named, discount=discount)
        if terminated is not None:
            terminated = flags("terminated", terminated)
            if terminated.shape != ending.shape:
                shapes = f"{list(ending.shape)}, got {list(terminated.shape)}"
                raise ValueError(f"`terminated`: expected shape {shapes}")
            ending = np.where(terminated, ending.dtype.type(0), ending)
    elif terminated is None:
        raise TypeError("`terminated` may be None only if `discount` is given")
    else:
        (reward, next_value, *inputs), ending = floats(**named), flags("terminated", terminated)
    steps = (reward, next_value, ending, flags("truncated", truncated))
    outputs = [np.empty_like(reward) for _ in range(results)]
    native.estimate(name, steps, time_axis(axis, reward.ndim), inputs, numbers, outputs)
    return outputs
