"""The `spec` argument of a replay: dtypes, shapes and Gymnasium's spaces."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from stepwell._types import flatten, whole

#: A key, the name of its dtype, and its shape if that was given.
Declaration: TypeAlias = tuple[str, str, list[int] | None]
_NOTE_PREFIX = "Python's spec: "


def declarations(spec: Mapping[str, Any], prefix: str = "") -> Iterator[Declaration]:
    """One for each leaf. The members of a `Tuple` space are named by number."""
    for key, value in flatten(spec, prefix).items():
        if isinstance(value, Sequence) and hasattr(value, "spaces"):
            yield from declarations({str(at): own for at, own in enumerate(value)}, f"{key}/")
        else:
            yield _declaration(key, value)


def to_note(declared: list[Declaration]) -> str | None:
    """The text that a replay saves with its settings, so that a loaded one makes the same casts."""
    return _NOTE_PREFIX + json.dumps(declared) if declared else None


def from_note(note: str) -> list[Declaration]:
    """The reverse of `to_note`. A replay that Rust saved may have any other note."""
    if not note.startswith(_NOTE_PREFIX):
        return []
    return [tuple(declared) for declared in json.loads(note.removeprefix(_NOTE_PREFIX))]


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype == "bfloat16":  # NumPy lacks it.
        return dtype
    return "str" if np.dtype(dtype).kind in "OTU" else str(np.dtype(dtype).name)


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
        return key, _dtype_name(dtype), lengths
    except (TypeError, ValueError):
        expected = "a dtype, a pair of a shape and a dtype, or a space of fixed shape"
        raise TypeError(f"`{key}` in `spec`: expected {expected}, got {given!r}") from None
