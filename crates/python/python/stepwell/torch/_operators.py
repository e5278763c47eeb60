"""Registers the operators `torch.ops.stepwell.*`, and runs each where its tensors are.

Their tensors have been checked, and the floats are all float32 or all float64. Every result has the
strides of `empty_like` of the first tensor, which is what a compiler is told to expect.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stepwell import _scans, returns
from stepwell._native import returns as native
from stepwell._types import Array
from stepwell.torch import _cuda, _formulas

Results = Tensor | tuple[Tensor, ...]


class Estimator(NamedTuple):
    """The arguments have the names that they have in `stepwell.returns`."""

    tensors: tuple[str, ...]
    settings: str
    results: int = 1


FLAGS = ("terminated", "truncated", "mask")
OPTIONAL = ("terminated", "discount")

_STEPS = ("reward", "next_value", "terminated", "truncated", "discount")
_VALUED = ("reward", "value", *_STEPS[1:])
_TRACE = "float gamma, float lam, int axis"
_CLIPS = "float rho_clip, float c_clip, float pg_rho_clip"
ESTIMATORS = {
    "lambda_returns": Estimator(_STEPS, _TRACE),
    "n_step_returns": Estimator(_STEPS, "float gamma, int n, int axis"),
    "gae": Estimator(_VALUED, _TRACE),
    "gae_and_returns": Estimator(_VALUED, _TRACE, results=2),
    "vtrace": Estimator((*_VALUED, "log_rho"), f"{_TRACE}, {_CLIPS}", results=2),
    "retrace": Estimator((*_VALUED, "log_rho"), _TRACE),
    "masked_gae": Estimator(("reward", "value", "mask"), _TRACE),
    "group_advantages": Estimator(("reward", "group"), "str method, float epsilon"),
    "masked_whiten": Estimator(("x", "mask"), "float epsilon"),
}


def backend(x: Tensor) -> Literal["cpu", "cuda", "torch"]:
    """Whose code runs on the device of `x`."""
    if x.is_cpu:
        return "cpu"
    return "cuda" if _cuda.has_kernels(x.device) else "torch"


def _cumsum(x: Tensor, row_gammas: Tensor | None, gamma: float, right: bool) -> Tensor:
    match backend(x):
        case "cpu":
            y = torch.empty_like(x)
            [values] = _scans.floats(input=_array(x))
            gammas = gamma if row_gammas is None else _array(row_gammas).ravel()
            native.cumsum(right, values, gammas, x.dim() - 1, _array(y))
        case "cuda":
            y = _cuda.cumsum(x, row_gammas, gamma, right)
        case "torch":
            returns.discounted_cumsum_right(np.empty(0), gamma)  # It checks gamma.
            y = _formulas.cumsum(x, row_gammas, gamma, right)
    return _like(x, y)


def _cumsum_grad(grad_y: Tensor, y: Tensor, row_gammas: Tensor, right: bool) -> Results:
    """The gradients of the input and of each row's gamma."""
    match backend(y):
        case "cpu":
            grad_x = torch.empty_like(grad_y)
            arrays = [*_scans.floats(grad_y=_array(grad_y), y=_array(y)), _array(grad_x)]
            rows = torch.from_numpy(native.cumsum_grad(right, arrays, _array(row_gammas).ravel()))
        case "cuda":
            grad_x, rows = _cuda.cumsum_grad(grad_y, y, row_gammas, right)
        case "torch":
            grad_x = _formulas.cumsum(grad_y, row_gammas, 0.0, not right)
            rows = _formulas.grad_gammas(grad_x, y, right)
    return _like(grad_y, grad_x), _like(row_gammas, rows.reshape(row_gammas.shape))


def _estimate(name: str, *tensors: Any, **settings: Any) -> Results:
    first, on_numpy = tensors[0], getattr(returns, name)
    named = dict(zip(ESTIMATORS[name].tensors, tensors, strict=True))
    given = {key: tensor for key, tensor in named.items() if tensor is not None}
    if (where := backend(first)) == "cpu":
        arrays = on_numpy(**named | {key: _array(own) for key, own in given.items()}, **settings)
        results = [torch.from_numpy(own) for own in _each(arrays)]
    else:
        named |= {key: _flags(key, given[key]) for key in FLAGS if key in given}
        if where == "cuda" and name in _cuda.ESTIMATORS:
            results = _each(_cuda.ESTIMATORS[name](**named, **settings))
        else:
            # On no data, this only checks the settings.
            empty = np.empty((0,) * max(1, first.dim()), np.int8)
            on_numpy(**named | dict.fromkeys(given, empty), **settings)
            scan = _cuda.scan if where == "cuda" else _formulas.scan
            results = _each(_formulas.estimate(name, scan, named, settings))
    return _one_or_tuple([_like(first, result) for result in results])


def _array(x: Tensor) -> Array:
    array: Array = x.numpy(force=True)
    return array


def _flags(name: str, flags: Tensor) -> Tensor:
    """Bools, which may be written as 0 and 1. To check that waits for the device."""
    if flags.dtype == torch.bool:
        return flags
    bools = flags != 0
    can_wait = not (flags.is_cuda and torch.cuda.is_current_stream_capturing())
    if can_wait and not (flags == bools).all():
        raise ValueError(f"`{name}`: expected bools, or 0 and 1, got other values of {flags.dtype}")
    return bools


def _like(model: Tensor, result: Tensor) -> Tensor:
    """`result`, which is dense, with the dtype and the strides of `empty_like(model)`."""
    result = result.detach()  # Autograd would not let the caller change a view in place.
    if result.dtype == model.dtype and result.stride() == model.stride():
        return result
    like = torch.empty_like(model)
    is_like = result.dtype == like.dtype and result.stride() == like.stride()
    return result if is_like else like.copy_(result)


def _each(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def _one_or_tuple(results: Sequence[Tensor]) -> Results:
    return results[0] if len(results) == 1 else tuple(results)


def _batched(
    operator: Callable[..., Results],
    pools_rows: bool,
    info: Any,
    axes: Sequence[int | None],
    *arguments: Any,
    **settings: Any,
) -> tuple[Results, int]:
    """The rule for `vmap`. To a scan, a batch is more rows. An operator that pools all its rows
    has to take the batch's members one by one.
    """

    def in_front(x: Any, axis: int | None) -> Any:
        if not isinstance(x, Tensor):
            return x
        return x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

    batches = [in_front(x, axis) for x, axis in zip(arguments, axes, strict=True)]
    if not pools_rows or info.batch_size == 0:
        return operator(*batches, **settings), 0
    members = zip(*batches, strict=True)
    return torch.stack([_each(operator(*member, **settings))[0] for member in members]), 0


def _register(
    name: str,
    schema: str,
    run: Callable[..., Results],
    models: Sequence[int],
    pools_rows: bool = False,
) -> None:
    """`models` has, for each result, the place of the argument that it is like."""
    qualified, results = f"stepwell::{name}", ", ".join(["Tensor"] * len(models))
    torch.library.define(
        qualified, f"({schema}) -> ({results})", tags=[torch.Tag.pt2_compliant_tag]
    )
    torch.library.impl(qualified, "default", run)

    def fake(*arguments: Any, **_: Any) -> Results:
        return _one_or_tuple([torch.empty_like(arguments[place]) for place in models])

    torch.library.register_fake(qualified, fake)
    operator = getattr(torch.ops.stepwell, name).default
    torch.library.register_vmap(qualified, functools.partial(_batched, operator, pools_rows))


def _register_estimator(name: str, estimator: Estimator) -> None:
    tensors = ", ".join(f"Tensor{'?' * (key in OPTIONAL)} {key}" for key in estimator.tensors)
    schema, run = f"{tensors}, *, {estimator.settings}", functools.partial(_estimate, name)
    _register(name, schema, run, [0] * estimator.results, pools_rows="axis" not in schema)


_register(
    "discounted_cumsum", "Tensor x, Tensor? row_gammas, float gamma, bool right", _cumsum, [0]
)
_register(
    "discounted_cumsum_grad",
    "Tensor grad_y, Tensor y, Tensor row_gammas, bool right",
    _cumsum_grad,
    [0, 2],
)
for _entry in ESTIMATORS.items():
    _register_estimator(*_entry)
