"""Makes arguments fit the native scans: aligned, of one float dtype, with flags as bools."""

import contextlib
import math
import re
import reprlib
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stepwell._native import returns as native
from stepwell._types import Array

MOST_AXES = 32
_BOOL = np.dtype(bool)


def _array(name: str, value: Any) -> Array:
    """Takes what a replay does: also masked arrays that hide nothing, bfloat16 and DLPack."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "__array__") and not isinstance(value, np.ma.MaskedArray):
        # This shares a tensor's memory, where it works.
        with contextlib.suppress(TypeError, RuntimeError):
            return np.asarray(value)
    if np.ma.is_masked(value):
        raise ValueError(f"`{name}`: expected no masked values: give `{name}.filled(...)`")
    try:
        return native.as_array(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"`{name}`: {error}") from None


def floats(**named: ArrayLike) -> list[Array]:
    """As float32 if that holds them all, and otherwise as float64."""
    values: list[Any] = list(named.values())
    if native.are_fit(values):
        return values
    arrays = {name: _array(name, value) for name, value in named.items()}
    for name, array in arrays.items():
        if not np.can_cast(array.dtype, np.float64):
            raise TypeError(f"`{name}`: expected real numbers of up to 64 bits, got {array.dtype}")
    is_single = all(np.can_cast(array.dtype, np.float32) for array in arrays.values())
    dtype = np.float32 if is_single else np.float64
    return [_fit(name, array, dtype) for name, array in arrays.items()]


def flags(name: str, value: ArrayLike) -> Array:
    """Bools, which may be written as 0 and 1."""
    array = _array(name, value)
    if array.dtype is _BOOL and array.ndim <= MOST_AXES:
        return array
    bools: Array = np.asarray(array == 1)
    if np.count_nonzero(bools) + np.count_nonzero(array == 0) < array.size:
        other = array[~bools & (array != 0)].item(0)
        raise ValueError(f"`{name}`: expected bools, or 0 and 1, got {other!r}")
    return _fit(name, bools, np.bool_)


def numbers(**named: Any) -> list[float]:
    """Each as a float. The native scans check their ranges."""
    return [
        value if type(value) is float else _number(name, value) for name, value in named.items()
    ]


def _number(name: str, value: Any) -> float:
    try:
        # Unlike `float`, this reads no strings.
        return math.fsum([value])
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"`{name}`: expected one real number, got {reprlib.repr(value)}") from None


def _fit(name: str, array: Array, dtype: type) -> Array:
    if array.ndim > MOST_AXES:
        raise ValueError(f"`{name}`: expected at most {MOST_AXES} axes, got {array.ndim}")
    return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)


def group_ids(group: ArrayLike) -> Array:
    """As int64s that are equal just where the given integers or strings are."""
    # Of a list, NumPy would make floats or strings if no one integer dtype held it.
    array = np.array(group, object) if isinstance(group, list | tuple) else _array("group", group)
    if array.dtype.kind in "iu":
        return _fit("group", array, np.int64)
    ids, seen = np.empty(array.size, np.int64), dict[object, int]()
    for at, name in enumerate(array.ravel().tolist()):
        if not (isinstance(name, str | bytes) or hasattr(name, "__index__")):
            raise TypeError(f"`group`: expected integers or strings, got {reprlib.repr(name)}")
        ids[at] = seen.setdefault(name if isinstance(name, str | bytes) else int(name), len(seen))
    return _fit("group", ids.reshape(array.shape), np.int64)


def group_method(method: str) -> str:
    """The name of a method of `group_advantages`, in any of its spellings."""
    for name in ("grpo", "dr_grpo", "rloo"):
        if re.sub("[-_. ]", "", str(method).lower()) == name.replace("_", ""):
            return name
    raise ValueError(f"`method`: expected 'grpo', 'dr_grpo' or 'rloo', got {method!r}")


def time_axis(axis: int, ndim: int) -> int:
    """`axis`, counted from the front."""
    if not hasattr(axis, "__index__"):
        raise TypeError(f"`axis`: expected an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise ValueError(f"`axis`: expected one of the {ndim} axes of the arrays, got {axis}")
    return int(axis) % ndim


def discounts(gamma: ArrayLike, rows: tuple[int, ...]) -> float | Array:
    """One γ, or one for each row."""
    if isinstance(gamma, float | Number):
        return _number("gamma", gamma)
    array = floats(gamma=gamma)[0].astype(np.float64)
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
    settings: Sequence[float],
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
    native.estimate(name, steps, time_axis(axis, reward.ndim), inputs, settings, outputs)
    return outputs
