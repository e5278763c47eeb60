"""Runs stepwell's CUDA kernels on torch's current stream, with memory from torch alone."""

import functools
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from stepwell import _native

if TYPE_CHECKING:
    from stepwell._native.cuda import Kernels


@functools.cache
def has_kernels(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return (
        is_nvidia and sys.platform == "linux" and torch.cuda.get_device_capability(device) >= (7, 5)
    )


@functools.cache
def _kernels(ordinal: int) -> "Kernels":
    return _native.cuda.Kernels(ordinal)


def _kernels_and_stream(x: Tensor) -> tuple["Kernels", int]:
    ordinal = x.get_device()
    return _kernels(ordinal), torch.cuda.current_stream(ordinal).cuda_stream


class _Call:
    """One launch on tensors like `first`. The kernels trust the addresses that they get, so this
    checks each tensor, makes it dense, and keeps it alive.
    """

    def __init__(self, first: Tensor, axis: int) -> None:
        self.kernels, self.stream = _kernels_and_stream(first)
        self.is_double = first.dtype == torch.float64
        self._dtype = torch.float64 if self.is_double else torch.float32
        self._first, self._axis, self._kept = first, axis % first.dim(), list[Tensor]()
        # The kernels take time first or last. This spares `first` a copy, if either does.
        self._place = 0 if _moved(first, self._axis, 0).is_contiguous() else first.dim() - 1
        self._rows = first.shape[: self._axis] + first.shape[self._axis + 1 :]
        self.shape = (math.prod(self._rows), first.shape[axis], self._place == 0)
        scratch_len = _native.cuda.scratch_len(self.shape)
        self.scratch = self._keep(self._new((scratch_len,), torch.float64)) if scratch_len else 0

    def floats(self, x: Tensor) -> int:
        self._check(x, self._first.shape, self._dtype)
        return self._keep(_moved(x, self._axis, self._place))

    def flags(self, x: Tensor) -> int:
        self._check(x, self._first.shape, torch.bool)
        return self._keep(_moved(x, self._axis, self._place))

    def gamma(self, row_gammas: Tensor | None, shared: float) -> tuple[float, int | None]:
        if row_gammas is None:
            return shared, None
        self._check(row_gammas, self._rows, torch.float64)
        return shared, self._keep(row_gammas)

    def output(self) -> Tensor:
        shape = list(self._rows)
        shape.insert(self._place, self._first.shape[self._axis])
        return _moved(self._new(tuple(shape), self._dtype), self._place, self._axis)

    def row_output(self) -> Tensor:
        return self._new(self._rows, torch.float64)

    def _new(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return self._first.new_empty(shape, dtype=dtype)

    def _check(self, x: Tensor, shape: torch.Size, dtype: torch.dtype) -> None:
        expected, got = (dtype, shape, self._first.device), (x.dtype, x.shape, x.device)
        if got != expected:
            raise ValueError(f"expected a tensor of {expected}, got one of {got}")

    def _keep(self, x: Tensor) -> int:
        # The dispatcher has resolved negative views before an operator sees them.
        self._kept.append(x.contiguous())
        return self._kept[-1].data_ptr()


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination else x.movedim(source, destination)


def cumsum(x: Tensor, row_gammas: Tensor | None, gamma: float, right: bool) -> Tensor:
    call = _Call(x, -1)
    y = call.output()
    call.kernels.cumsum(call, right, call.gamma(row_gammas, gamma), call.floats(x), y.data_ptr())
    return y


def cumsum_grad(
    grad_y: Tensor, y: Tensor, row_gammas: Tensor, right: bool
) -> tuple[Tensor, Tensor]:
    call = _Call(grad_y, -1)
    grad_x, grad_gammas = call.output(), call.row_output()
    inputs = [call.floats(grad_y), call.floats(y)]
    outputs = [grad_x.data_ptr(), grad_gammas.data_ptr()]
    call.kernels.cumsum_grad(call, right, call.gamma(row_gammas, 0.0), inputs, outputs)
    return grad_x, grad_gammas


def _gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    discount: Tensor | None,
    *,
    gamma: float,
    lam: float,
    axis: int,
    with_returns: bool = False,
) -> tuple[Tensor, ...]:
    call = _Call(reward, axis)
    if discount is not None:
        ending = call.floats(
            discount if terminated is None else discount.masked_fill(terminated, 0)
        )
    elif terminated is not None:
        ending = call.flags(terminated)
    else:
        raise TypeError("`terminated` may be None only if `discount` is given")
    inputs = [*map(call.floats, (reward, value, next_value)), ending, call.flags(truncated)]
    advantage, returns = call.output(), call.output() if with_returns else None
    outputs = (advantage.data_ptr(), None if returns is None else returns.data_ptr())
    call.kernels.gae(call, (gamma, lam), inputs, discount is not None, outputs)
    return (advantage,) if returns is None else (advantage, returns)


def _masked_gae(
    reward: Tensor, value: Tensor, mask: Tensor, *, gamma: float, lam: float, axis: int
) -> Tensor:
    call = _Call(reward, axis)
    inputs, advantage = [call.floats(reward), call.floats(value), call.flags(mask)], call.output()
    call.kernels.masked_gae(call, (gamma, lam), inputs, advantage.data_ptr())
    return advantage


def scan(a: Tensor, b: Tensor, end: Tensor) -> Tensor:
    """As `_formulas.scan`, for `b` from 0 to 1. It is GAE with no values, discounted by `b`."""
    zeros = torch.zeros_like(a)
    return _gae(a, zeros, zeros, None, end, b, gamma=1.0, lam=1.0, axis=0)[0]


# Those that are one kernel. The others are formulas around `scan`.
ESTIMATORS: dict[str, Callable[..., Any]] = {
    "gae": _gae,
    "gae_and_returns": functools.partial(_gae, with_returns=True),
    "masked_gae": _masked_gae,
}
