"""The functions of `stepwell.returns` on torch's tensors. Needs the extra `torch`.

The cumulative sums have gradients. The other results are targets, and carry none. All are custom
operators, so they work under `torch.compile`, `torch.vmap`, `torch.func.grad` and tracing.

Tensors stay on their device. The CPU and, on Linux, CUDA run stepwell's kernels, the latter on
torch's current stream and in its memory, so that a CUDA graph can capture them. Other devices run
torch's own operations. Half precision is computed in float32.
"""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stepwell import _scans
from stepwell._types import whole
from stepwell.torch import _arguments, _cumsum

__all__ = [
    "discounted_cumsum_left",
    "discounted_cumsum_right",
    "discounted_returns",
    "gae",
    "gae_and_returns",
    "group_advantages",
    "lambda_returns",
    "masked_gae",
    "masked_whiten",
    "n_step_returns",
    "retrace",
    "vtrace",
]


def discounted_cumsum_right(input: Tensor, gamma: float | Tensor) -> Tensor:
    """`y[t] = input[t] + gamma * y[t + 1]` along the last axis.

    `gamma` is one number, or a tensor of one for each row. Both arguments get gradients.
    """
    return _cumsum.cumsum(input, gamma, right=True)


def discounted_cumsum_left(input: Tensor, gamma: float | Tensor) -> Tensor:
    """`y[t] = input[t] + gamma * y[t - 1]` along the last axis.

    `gamma` is one number, or a tensor of one for each row. Both arguments get gradients.
    """
    return _cumsum.cumsum(input, gamma, right=False)


def discounted_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    *,
    gamma: float,
    axis: int = 0,
    discount: Tensor | None = None,
) -> Tensor:
    """The discounted sums of rewards, as in `stepwell.returns.discounted_returns`."""
    steps = (reward, next_value, terminated, truncated)
    return lambda_returns(*steps, gamma=gamma, lam=1.0, axis=axis, discount=discount)


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: Tensor | None = None,
) -> Tensor:
    """Lambda-returns as in `stepwell.returns.lambda_returns`."""
    tensors = (reward, next_value, terminated, truncated, discount)
    return _arguments.estimate("lambda_returns", tensors, gamma=gamma, lam=lam, axis=axis)[0]


def n_step_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    *,
    gamma: float,
    n: int,
    axis: int = 0,
    discount: Tensor | None = None,
) -> Tensor:
    """Returns of at most `n` rewards, as in `stepwell.returns.n_step_returns`."""
    tensors = (reward, next_value, terminated, truncated, discount)
    n = whole(n, "n")
    return _arguments.estimate("n_step_returns", tensors, gamma=gamma, n=n, axis=axis)[0]


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: Tensor | None = None,
) -> Tensor:
    """Advantages as in `stepwell.returns.gae`."""
    tensors = (reward, value, next_value, terminated, truncated, discount)
    return _arguments.estimate("gae", tensors, gamma=gamma, lam=lam, axis=axis)[0]


def gae_and_returns(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The advantages of `gae`, and in the same pass the value targets, `advantage + value`."""
    tensors = (reward, value, next_value, terminated, truncated, discount)
    advantage, returns = _arguments.estimate(
        "gae_and_returns", tensors, gamma=gamma, lam=lam, axis=axis
    )
    return advantage, returns


def vtrace(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    log_rho: Tensor,
    *,
    gamma: float,
    lam: float = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
    pg_rho_clip: float = 1.0,
    axis: int = 0,
    discount: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The value targets and the policy's advantages, as in `stepwell.returns.vtrace`."""
    tensors = (reward, value, next_value, terminated, truncated, discount, log_rho)
    clips = {"rho_clip": rho_clip, "c_clip": c_clip, "pg_rho_clip": pg_rho_clip}
    vs, advantage = _arguments.estimate("vtrace", tensors, gamma=gamma, lam=lam, axis=axis, **clips)
    return vs, advantage


def retrace(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor | None,
    truncated: Tensor,
    log_rho: Tensor,
    *,
    gamma: float,
    lam: float = 1.0,
    axis: int = 0,
    discount: Tensor | None = None,
) -> Tensor:
    """Targets for an action-value function, as in `stepwell.returns.retrace`."""
    tensors = (reward, value, next_value, terminated, truncated, discount, log_rho)
    return _arguments.estimate("retrace", tensors, gamma=gamma, lam=lam, axis=axis)[0]


def masked_gae(
    reward: Tensor, value: Tensor, mask: Tensor, *, gamma: float, lam: float, axis: int = -1
) -> Tensor:
    """Advantages over the unmasked steps, and 0 elsewhere, as in `stepwell.returns.masked_gae`."""
    tensors = (reward, value, mask)
    return _arguments.estimate("masked_gae", tensors, gamma=gamma, lam=lam, axis=axis)[0]


def group_advantages(
    reward: Tensor, group: Tensor | ArrayLike, *, method: str = "grpo", epsilon: float = 1e-6
) -> Tensor:
    """Each response's advantage in its group, as in `stepwell.returns.group_advantages`.

    `group` is a tensor of integers on any device, or anything that the NumPy function takes.
    Integer and boolean rewards give torch's default dtype.
    """
    _arguments.require_tensor("reward", reward)
    if not isinstance(group, Tensor):
        group = torch.tensor(_scans.group_ids(group))
    if group.is_floating_point() or group.is_complex():
        raise TypeError(f"`group`: expected integers, got {group.dtype}")
    if not (reward.is_floating_point() or reward.is_complex()):
        reward = reward.to(torch.get_default_dtype())
    tensors = (reward, group.to(reward.device, torch.int64))
    return _arguments.estimate("group_advantages", tensors, method=method, epsilon=epsilon)[0]


def masked_whiten(x: Tensor, mask: Tensor, *, epsilon: float = 1e-8) -> Tensor:
    """The unmasked entries with mean 0 and variance 1, as in `stepwell.returns.masked_whiten`."""
    return _arguments.estimate("masked_whiten", (x, mask), epsilon=epsilon)[0]
