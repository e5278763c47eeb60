"""Between tensordicts and a replay's columns.

TorchRL's `k` is the column `step/k`, and its `("next", k)` is `next/step/k`. So the two are twins,
which the replay stores once, and no key is taken for one of the replay's roles: flags come back as
they went in. Episodes are marked by a column `is_first` of our own.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDict, TensorDictBase, is_tensor_collection
from tensordict.utils import is_non_tensor

from stepwell._types import Array, Batch

#: Tensors, or arrays of strings, by column.
Columns: TypeAlias = dict[str, Any]
#: For each nested tensordict with batch axes of its own, such as one of agents: their lengths.
GroupShapes: TypeAlias = dict[str, list[int]]

#: What a sample adds. It is stale in a sample that is stored again.
_SAMPLE_KEYS = ("index", "priority_weight")
#: Where TorchRL's `SliceSampler` looks for the number of a trajectory.
_TRAJECTORY_COLUMNS = ("step/collector/traj_ids", "step/episode")


def column(path: str) -> str:
    """The column of one of TorchRL's keys, whose parts are joined by `/`."""
    return f"next/step/{path[5:]}" if path.startswith("next/") else f"step/{path}"


def to_columns(steps: TensorDictBase) -> tuple[Columns, GroupShapes]:
    """`steps` has one batch axis."""
    columns, groups = Columns(), GroupShapes()

    def visit(tensordict: TensorDictBase, prefix: str) -> None:
        for key, value in tensordict.items():
            path = prefix + key
            if "/" in key:
                raise ValueError(f"`{key}`: expected a key without `/`")
            if is_non_tensor(value):
                columns[column(path)] = np.array(value.tolist(), object)
            elif is_tensor_collection(value):
                if value.ndim > 1:
                    groups[path] = list(value.shape[1:])
                visit(value, f"{path}/")
            elif path not in _SAMPLE_KEYS:
                columns[column(path)] = value.detach().cpu()

    visit(steps, "")
    return columns, groups


def to_tensordict(batch: Batch, axes: int, groups: GroupShapes) -> TensorDict:
    """The steps of a sampled batch, with its first `axes` axes made one."""
    count = batch["is_first"].numel()

    def convert(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            members = {key: convert(own, f"{path}/{key}") for key, own in value.items()}
            return TensorDict(members, [count, *groups.get(path[1:], ())])
        rows = value if axes == 1 else value.reshape(count, *value.shape[axes:])
        return NonTensorStack.from_list(rows.tolist()) if isinstance(rows, np.ndarray) else rows

    tree = batch.get("step", {})
    if "next" in batch:
        tree["next"] = batch["next"]["step"]
    return convert(tree, "")


def links(columns: Columns, shares_observations: bool) -> list[tuple[Array, Array]]:
    """Pairs of `[step, bytes]`. A step goes on from the one before if, in every pair, its row of
    the first equals that step's row of the second."""
    names = [(name, name) for name in _TRAJECTORY_COLUMNS if name in columns]
    if shares_observations:
        names += [(name, f"next/{name}") for name in columns if f"next/{name}" in columns]
    pairs = [(_bytes(columns[start]), _bytes(columns[end])) for start, end in names]
    if "next/step/done" in columns:
        done = _bytes(columns["next/step/done"])
        pairs.append((np.zeros_like(done), done))
    # Twins that are not alike are the replay's to judge.
    return [(start, end) for start, end in pairs if start.shape == end.shape]


def _bytes(values: torch.Tensor | Array) -> Array:
    """So that a NaN equals itself, as it does to the replay. Strings stay as they are."""
    if isinstance(values, np.ndarray):
        return values.reshape(len(values), -1)
    bits = values.view(torch.int16) if values.dtype == torch.bfloat16 else values
    return np.ascontiguousarray(bits.numpy()).reshape(len(values), -1).view(np.uint8)
