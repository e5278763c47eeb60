"""Batches as a framework's tensors, and in the caller's memory."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from stepwell._types import Array, flatten, require_type

#: Whose arrays a batch has.
Framework: TypeAlias = Literal["numpy", "torch", "jax"]
#: What an array's bytes stand for. Step ids are `uint64[..., 2]`, and bfloat16 is `uint16`.
Content: TypeAlias = Literal["values", "ids", "bfloat16"]
#: Makes a leaf of a batch from an array of numbers, whose memory it may take over.
Convert: TypeAlias = Callable[[Array, Content], Any]


def converter(to: Framework, device: Any, pin_memory: bool) -> Convert | None:
    """`None` where NumPy's arrays are handed out as they are."""
    if to not in ("numpy", "torch", "jax"):
        raise ValueError(f"`to`: expected 'numpy', 'torch' or 'jax', got {to!r}")
    if pin_memory and to != "torch":
        raise ValueError(f"`pin_memory` needs `to='torch'`, got {to!r}")
    if to == "torch":
        return _torch_converter(device, pin_memory)
    if to == "jax":
        return _jax_converter(device)
    if device is not None:
        raise ValueError("`device` needs `to='torch'` or `to='jax'`")
    return None


@functools.cache
def _torch_converter(device: Any, pin_memory: bool) -> Convert:
    import torch

    # Fails for a device that is not there, before a batch has been drawn for it.
    torch.empty(1, pin_memory=pin_memory).to(device)

    def convert(array: Array, content: Content) -> torch.Tensor:
        # Few of torch's operations take unsigned 64-bit integers.
        tensor = torch.from_numpy(array.view(np.int64) if content == "ids" else array)
        if content == "bfloat16":
            tensor = tensor.view(torch.bfloat16)
        if pin_memory:
            tensor = tensor.pin_memory()
        # Ids only ever go back to the replay, and from a device that would be a wait.
        stays = device is None or content == "ids"
        return tensor if stays else tensor.to(device, non_blocking=pin_memory)

    return convert


def _jax_converter(device: Any) -> Convert:
    import jax

    def convert(array: Array, content: Content) -> jax.Array:
        # JAX drops the upper half of a 64-bit integer, unless it is told otherwise.
        dtypes = {"values": array.dtype, "ids": np.uint32, "bfloat16": jax.numpy.bfloat16}
        return jax.device_put(array.view(dtypes[content]), device)

    return convert


def destinations(out: Mapping[str, Any]) -> list[tuple[str, Array, bool]]:
    """For each leaf of `out`: its path, an array over its memory, and whether that is bfloat16."""
    require_type(out, Mapping, "out")
    if not (leaves := flatten(out)):
        raise ValueError("`out`: expected at least one array, got none")
    return [(path, *_destination(path, leaf)) for path, leaf in leaves.items()]


def _destination(path: str, leaf: object) -> tuple[Array, bool]:
    if isinstance(leaf, np.ndarray):
        return leaf, False
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(leaf, torch.Tensor):
        got = type(leaf).__name__
        raise TypeError(f"`{path}` in `out`: expected a NumPy array or a torch tensor, got `{got}`")
    if not leaf.is_cpu or leaf.requires_grad:
        got = "one that requires a gradient" if leaf.is_cpu else f"one on {leaf.device}"
        raise ValueError(f"`{path}` in `out`: expected a plain tensor on the CPU, got {got}")
    # As after any write in place, a backward pass that needs the old values then fails.
    torch.autograd.graph.increment_version(leaf)
    is_bfloat16 = leaf.dtype == torch.bfloat16
    return (leaf.view(torch.int16) if is_bfloat16 else leaf).numpy(), is_bfloat16
