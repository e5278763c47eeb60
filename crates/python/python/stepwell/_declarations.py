"""The `spec` argument of a replay: dtypes, shapes and Gymnasium's spaces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from stepwell._types import flatten, whole

#: A key, its dtype, and its shape if that was given. NumPy lacks bfloat16, so that goes by name.
Declaration: TypeAlias = tuple[str, np.dtype[Any] | str, list[int] | None]


def declarations(spec: Mapping[str, Any], prefix: str = "") -> Iterator[Declaration]:
    """One for each leaf. The members of a `Tuple` space are named by number."""
    for key, value in flatten(spec, prefix).items():
        if isinstance(value, Sequence) and hasattr(value, "spaces"):
            yield from declarations({str(at): own for at, own in enumerate(value)}, f"{key}/")
        else:
            yield _declaration(key, value)


def _declaration(key: str, given: Any) -> Declaration:
    shape, dtype = None, given
    if isinstance(given, tuple) and len(given) == 2:
        shape, dtype = given
    elif not isinstance(given, type | np.dtype) and hasattr(given, "dtype"):
        shape, dtype = given.shape, given.dtype
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        if dtype is None:  # NumPy would take it for float64.
            raise TypeError
        lengths = (
            None if shape is None else [whole(length, key) for length in np.ravel(shape).tolist()]
        )
        is_bfloat16 = isinstance(dtype, str) and dtype == "bfloat16"
        return key, dtype if is_bfloat16 else np.dtype(dtype), lengths
    except (TypeError, ValueError):
        expected = "a dtype, a pair of a shape and a dtype, or a space of fixed shape"
        raise TypeError(f"`{key}` in `spec`: expected {expected}, got {given!r}") from None
