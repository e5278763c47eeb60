"""Minari's files, as of versions 0.5 and 0.6."""

import functools
import json
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stepwell._types import Array, whole
from stepwell.minari._spaces import Leaf, as_declared, leaves, library

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
#: What Gymnasium fixes, so that no dataset declares it.
_FIXED = {"rewards": np.float64, "terminations": np.bool_, "truncations": np.bool_}


class Column(NamedTuple):
    """One array of an episode. It is read only if it is wanted, and before the next episode is."""

    rows: int
    read: Callable[[], Array]


#: An episode's name, and its columns by path.
Episode: TypeAlias = tuple[str, dict[str, Column]]


def read(folder: pathlib.Path) -> Iterator[Episode]:
    """Each episode of the dataset whose `metadata.json` is in `folder`."""
    path = folder / "metadata.json"
    try:
        metadata = json.loads(path.read_bytes())
        kind = metadata.get("data_format", "hdf5")
        count = whole(metadata["total_episodes"], "total_episodes")
        declared = _declared(metadata, "_index_" if kind == "hdf5" else "")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"`{path}` is not a Minari dataset's: {error!r}") from error
    if kind == "hdf5":
        stored = _hdf5(folder / "main_data.hdf5", count)
    elif kind in ("arrow", "parquet"):
        stored = (_arrow(folder / str(number) / f"part-0.{kind}") for number in range(count))
    else:
        raise ValueError(f"`{path}`: expected the format hdf5, arrow or parquet, got {kind!r}")
    return ((name, _by_declaration(name, columns, declared)) for name, columns in stored)


def _declared(metadata: Mapping[str, Any], tuple_prefix: str) -> dict[str, Leaf]:
    """The leaves that every episode has, by their paths in its file."""
    declared = {field: Leaf(field, dtype=np.dtype(dtype)) for field, dtype in _FIXED.items()}
    jpeg = bool(metadata.get("jpeg_encoding", True))
    for field, key in [("observations", "observation_space"), ("actions", "action_space")]:
        if space := json.loads(metadata.get(key) or "null"):
            declared.update(leaves(space, field, field, tuple_prefix, jpeg))
    return declared


def _by_declaration(
    name: str, stored: Mapping[str, Column], declared: Mapping[str, Leaf]
) -> dict[str, Column]:
    def checked(column: Column, leaf: Leaf) -> Array:
        try:
            return as_declared(column.read(), leaf)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name}, `{leaf.path}`: {error}") from error

    if missing := [leaf.path for path, leaf in declared.items() if path not in stored]:
        raise ValueError(f"{name}: `{missing[0]}` is missing")
    columns = {}
    for path, column in stored.items():
        leaf = declared.get(path, Leaf(path))
        columns[leaf.path] = Column(column.rows, functools.partial(checked, column, leaf))
    return columns


def _hdf5(path: pathlib.Path, count: int) -> Iterator[Episode]:
    h5py = library("h5py")

    def columns(path: str, node: Any) -> Iterator[tuple[str, Column]]:
        if isinstance(node, h5py.Group):
            for name, child in node.items():
                yield from columns(f"{path}/{name}", child)
        else:
            dtype = object if h5py.check_string_dtype(node.dtype) else None
            yield path, Column(len(node) if node.shape else 0, lambda: np.asarray(node[()], dtype))

    with h5py.File(path, "r") as file:
        for number in range(count):
            name = f"`{path}`, episode {number}"
            if (group := file.get(f"episode_{number}")) is None:
                raise ValueError(f"{name} is missing")
            trees = (columns(field, group[field]) for field in _FIELDS if field in group)
            yield name, {key: column for tree in trees for key, column in tree}


def _arrow(path: pathlib.Path) -> Episode:
    arrow = library("pyarrow")

    def columns(path: str, field: Any, rows: Any) -> Iterator[tuple[str, Column]]:
        if arrow.types.is_struct(field.type):
            for child, own in zip(field.type, rows.flatten(), strict=True):
                yield from columns(f"{path}/{child.name}", child, own)
        else:
            yield path, Column(len(rows), lambda: to_numpy(field, rows))

    def to_numpy(field: Any, rows: Any) -> Array:
        if rows.null_count:
            raise ValueError("expected a value in every row")
        if not arrow.types.is_fixed_size_list(field.type):
            return np.asarray(rows.to_numpy())
        # Only infos, which have no space, say here what shape their flat rows have.
        listed = (field.metadata or {}).get(b"shape", b"-1").split(b",")
        flat = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in rows.chunks]
        return np.concatenate(flat).reshape(len(rows), *(int(own) for own in listed if own))

    try:
        if path.suffix == ".parquet":
            table = library("pyarrow.parquet").read_table(path)
        else:
            with arrow.OSFile(str(path)) as file:
                table = library("pyarrow.ipc").open_file(file).read_all()
    except arrow.ArrowInvalid as error:
        raise ValueError(f"`{path}` is damaged: {error}") from error
    stored: dict[str, Column] = {}
    for key in (key for key in _FIELDS if key in table.column_names):
        # Every column has a row for each observation, and the others are padded to that.
        rows = table[key] if key in ("observations", "infos") else table[key][:-1]
        stored.update(columns(key, table.schema.field(key), rows))
    return f"`{path}`", stored
