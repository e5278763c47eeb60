"""Checks tensors and gives them one dtype. It reads no values, so torch can trace it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stepwell import _scans
from stepwell.torch._operators import ESTIMATORS, FLAGS, OPTIONAL


def require_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"`{name}`: expected a tensor, got {type(value).__name__}")
    return value


def estimate(name: str, tensors: Sequence[Tensor | None], **settings: Any) -> list[Tensor]:
    """Calls the operator `name`, whose entry in `ESTIMATORS` has the order of `tensors`."""
    keys = ESTIMATORS[name].tensors
    given = {
        key: require_tensor(key, tensor)
        for key, tensor in zip(keys, tensors, strict=True)
        if tensor is not None or key not in OPTIONAL
    }
    if "terminated" in keys and "terminated" not in given and "discount" not in given:
        raise TypeError("`terminated` may be None only if `discount` is given")
    first = given[keys[0]]
    for key, tensor in given.items():
        if tensor.shape != first.shape or tensor.device != first.device:
            expected, got = (f"{list(own.shape)} on {own.device}" for own in (first, tensor))
            raise ValueError(f"`{key}`: expected {expected}, got {got}")
    if "axis" in settings:
        # From the back, it stays right when `vmap` adds an axis in front.
        settings["axis"] = _scans.time_axis(settings["axis"], first.dim()) - first.dim()

    floats = [key for key in given if key not in FLAGS and key != "group"]
    dtype = first.dtype
    for key in floats:
        if given[key].dtype != dtype:
            dtype = torch.promote_types(dtype, given[key].dtype)
    if not dtype.is_floating_point:
        raise TypeError(f"expected floating-point values, got {dtype}")
    for key in floats:
        given[key] = widened(given[key], dtype)
    detached = [given[key].detach() if key in given else None for key in keys]
    results = getattr(torch.ops.stepwell, name).default(*detached, **settings)
    return [cast(own, dtype) for own in (results if isinstance(results, tuple) else [results])]


def widened(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` in the dtype in which results of `dtype` are computed."""
    return cast(x, torch.float64 if dtype == torch.float64 else torch.float32)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)
