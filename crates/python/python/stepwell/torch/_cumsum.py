"""The cumulative sums' arguments and gradients."""

from typing import Any

import torch
from torch import Tensor

from stepwell.torch import _arguments, _formulas


def cumsum(x: Tensor, gamma: float | Tensor, *, right: bool) -> Tensor:
    _arguments.require_tensor("input", x)
    if not x.is_floating_point():
        raise TypeError(f"`input`: expected floating-point values, got {x.dtype}")
    if x.dim() == 0:
        raise ValueError("`input`: expected an axis of time, got a scalar")
    if isinstance(gamma, Tensor):
        row_gammas, shared = _one_for_each_row(gamma, x), 0.0
    else:
        row_gammas, shared = None, float(gamma)
    return _arguments.cast(
        _apply(_arguments.widened(x, x.dtype), row_gammas, shared, right), x.dtype
    )


def _one_for_each_row(gamma: Tensor, x: Tensor) -> Tensor:
    rows, gamma = x.shape[:-1], gamma.to(x.device, _formulas.widest(x.device))
    if gamma.numel() == 1:
        return gamma.reshape(()).expand(rows)
    if gamma.shape != rows and gamma.shape != (rows.numel(),):
        raise ValueError(f"`gamma`: expected one or {list(rows)}, got {list(gamma.shape)}")
    return gamma.reshape(rows)


def _apply(*arguments: Any) -> Tensor:
    # Also under `no_grad`: the class refuses forward mode, where the bare operator gives zeros.
    is_bare = torch.compiler.is_compiling() and not torch.is_grad_enabled()
    call = _Cumsum.forward if is_bare else _Cumsum.apply
    y: Tensor = call(*arguments)  # type: ignore[no-untyped-call, unused-ignore]
    return y


class _Cumsum(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """The operator has these gradients too, but `torch.func` finds them only in such a class."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, row_gammas: Tensor | None, gamma: float, right: bool) -> Tensor:
        y: Tensor = torch.ops.stepwell.discounted_cumsum.default(x, row_gammas, gamma, right)
        return y

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, row_gammas, ctx.gamma, ctx.right = inputs
        # Only the gradient of gamma needs `y`, so otherwise the caller may change it in place.
        ctx.save_for_backward(row_gammas, output if ctx.needs_input_grad[1] else None)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        row_gammas, y = ctx.saved_tensors
        if y is not None and not torch.is_grad_enabled():
            fused = torch.ops.stepwell.discounted_cumsum_grad.default
            grad_x, grad_gammas = fused(grad_y, y, row_gammas, ctx.right)
            return grad_x, grad_gammas, None, None
        # Made of differentiable steps, for gradients of gradients.
        grad_x = _apply(grad_y, row_gammas, ctx.gamma, not ctx.right)
        grad_gammas = None if y is None else _formulas.grad_gammas(grad_x, y, ctx.right)
        return grad_x, grad_gammas, None, None


torch.library.register_autograd(
    "stepwell::discounted_cumsum", _Cumsum.backward, setup_context=_Cumsum.setup_context
)
