"""What a dataset declares about its fields, and stored arrays as that says."""

import importlib
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._native import cast
from stepwell._types import Array


@dataclass(frozen=True)
class Leaf:
    """One array of each episode. A shape or a dtype of `None` is whatever is stored."""

    path: str
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    may_be_jpeg: bool = False


def leaves(
    space: Any, path: str, stored: str, tuple_prefix: str, jpeg: bool
) -> Iterator[tuple[str, Leaf]]:
    """Each leaf of a serialized space, after its path in the file.

    There, a tuple's members have `tuple_prefix` before their numbers.
    """
    kind = space["type"]
    if kind in ("Dict", "Tuple"):
        prefix = tuple_prefix if kind == "Tuple" else ""
        members = enumerate(space["subspaces"]) if kind == "Tuple" else space["subspaces"].items()
        for name, member in members:
            yield from leaves(
                member, f"{path}/{name}", f"{stored}/{prefix}{name}", tuple_prefix, jpeg
            )
    elif kind == "Box":
        dtype = np.dtype(space["dtype"])
        yield stored, Leaf(path, tuple(space["shape"]), dtype, jpeg and dtype == np.uint8)
    elif kind in ("Discrete", "MultiDiscrete"):
        shape = np.shape(space["nvec"]) if kind == "MultiDiscrete" else ()
        yield stored, Leaf(path, shape, np.dtype(space.get("dtype", "int64")))
    elif kind == "MultiBinary":
        yield stored, Leaf(path, tuple(np.ravel(space["n"]).tolist()), np.dtype(np.int8))
    elif kind == "Text":
        yield stored, Leaf(path, (), np.dtype(object))
    # A space of the user's own class says nothing that is known here.


def as_declared(rows: Array, leaf: Leaf) -> Array:
    """The stored `rows` with the leaf's shape and dtype. Floats keep their width."""
    if leaf.may_be_jpeg and rows.shape[1:] != leaf.shape and _are_jpeg_files(rows):
        rows = _decoded(rows)
    elif rows.dtype == object:
        rows = _unboxed(rows)
    if leaf.shape is not None:
        stored = rows.shape[1:]
        is_flat = stored == (math.prod(leaf.shape),)
        if not (is_flat or _long_axes(stored) == _long_axes(leaf.shape)):
            raise ValueError(f"expected the declared shape {list(leaf.shape)}, got {list(stored)}")
        rows = rows.reshape(len(rows), *leaf.shape)
    if leaf.dtype is None or leaf.dtype == rows.dtype or leaf.dtype.kind == rows.dtype.kind == "f":
        return rows
    return cast(rows, "its declared space", leaf.dtype)


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        advice = f"this dataset needs {name}: pip install 'stepwell[minari]'"
        raise ModuleNotFoundError(advice, name=name) from error


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _are_jpeg_files(rows: Array) -> bool:
    """Which boxes of bytes Minari encodes has changed from version to version. Rows that lack
    the declared shape are files if each is a string of bytes with JPEG's marks at both ends.
    """
    if not (rows.dtype == object or (rows.dtype == np.uint8 and rows.ndim == 2)):
        return False
    return len(rows) > 0 and all(
        bytes(row[:3]) + bytes(row[-2:]) == b"\xff\xd8\xff\xff\xd9" for row in rows
    )


def _decoded(files: Array) -> Array:
    image = library("PIL.Image")
    return np.stack([np.asarray(image.open(io.BytesIO(bytes(file)))) for file in files])


def _unboxed(rows: Array) -> Array:
    """Strings for bytes, and one array for a row of arrays."""
    values = rows.ravel().tolist()
    if all(isinstance(value, str | bytes) for value in values):
        strings = [value.decode() if isinstance(value, bytes) else value for value in values]
        return np.array(strings, object).reshape(rows.shape)
    if all(isinstance(value, np.ndarray) for value in values):
        stacked = np.stack(values)
        return _unboxed(stacked) if stacked.dtype == object else stacked
    raise ValueError("expected numbers or strings in every row")
