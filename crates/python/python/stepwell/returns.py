"""Discounted sums, returns and advantages on NumPy arrays, of any shape and strides.

Entry `t` is the transition out of state `t`. Its `next_value` is the value of the state that it
reached, which at an episode's end is the true final state: `bootstrap` builds that for a rollout.

    end[t]   = terminated[t] or truncated[t] or t is the last step
    boot[t]  = 0 if terminated[t] else gamma * next_value[t]
    delta[t] = reward[t] + boot[t] - value[t]

With `discount`, step `t` discounts by `gamma * discount[t]`, and `terminated` may be `None`.
Results are float32 if that holds every input, and otherwise float64. Running sums are always
float64, and nothing crosses the end of an episode, not even a NaN.

An input may also be a list, or another library's tensor on the CPU, of any real dtype.
"""

from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from stepwell import _scans
from stepwell._native import returns as _native
from stepwell._types import Array, autoreset_mode, whole

__all__ = [
    "bootstrap",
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


def discounted_cumsum_right(x: ArrayLike, gamma: ArrayLike, *, axis: int = -1) -> Array:
    """`y[t] = x[t] + gamma * y[t + 1]`, with one `gamma` or one for each row."""
    return _scans.cumsum(True, x, gamma, axis)


def discounted_cumsum_left(x: ArrayLike, gamma: ArrayLike, *, axis: int = -1) -> Array:
    """`y[t] = x[t] + gamma * y[t - 1]`, with one `gamma` or one for each row."""
    return _scans.cumsum(False, x, gamma, axis)


def discounted_returns(
    reward: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    *,
    gamma: float,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> Array:
    """The discounted sum of the rewards up to each episode's end, and then `boot`."""
    ends = (terminated, truncated, discount)
    settings = _scans.numbers(gamma=gamma)
    return _scans.estimate(
        "discounted", ends, axis, settings, reward=reward, next_value=next_value
    )[0]


def lambda_returns(
    reward: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> Array:
    """The lambda-return (Sutton, 1988), a mean of all n-step returns."""
    ends = (terminated, truncated, discount)
    settings = _scans.numbers(gamma=gamma, lam=lam)
    return _scans.estimate("lambda", ends, axis, settings, reward=reward, next_value=next_value)[0]


def n_step_returns(
    reward: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    *,
    gamma: float,
    n: int,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> Array:
    """The discounted sum of at most `n` rewards, and then `boot`."""
    ends = (terminated, truncated, discount)
    settings = _scans.numbers(gamma=gamma, n=whole(n, "n"))
    return _scans.estimate("n_step", ends, axis, settings, reward=reward, next_value=next_value)[0]


def gae(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> Array:
    """Generalized advantages (Schulman et al., 2016): `delta` summed with `gamma * lam`."""
    ends = (terminated, truncated, discount)
    settings = _scans.numbers(gamma=gamma, lam=lam)
    return _scans.estimate(
        "gae", ends, axis, settings, reward=reward, next_value=next_value, value=value
    )[0]


def gae_and_returns(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    *,
    gamma: float,
    lam: float,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The advantages of `gae`, and in the same pass the value targets, `advantage + value`."""
    ends = (terminated, truncated, discount)
    settings = _scans.numbers(gamma=gamma, lam=lam)
    advantage, returns = _scans.estimate(
        "gae", ends, axis, settings, 2, reward=reward, next_value=next_value, value=value
    )
    return advantage, returns


def vtrace(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    log_rho: ArrayLike,
    *,
    gamma: float,
    lam: float = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
    pg_rho_clip: float = 1.0,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """V-trace (Espeholt et al., 2018): the value targets and the policy's advantages.

    `log_rho` is the log of the ratio of the target to the behaviour policy, for the action taken.
    """
    ends = (terminated, truncated, discount)
    vs, pg_advantage = _scans.estimate(
        "vtrace",
        ends,
        axis,
        _scans.numbers(
            gamma=gamma, lam=lam, rho_clip=rho_clip, c_clip=c_clip, pg_rho_clip=pg_rho_clip
        ),
        2,
        reward=reward,
        next_value=next_value,
        value=value,
        log_rho=log_rho,
    )
    return vs, pg_advantage


def retrace(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike,
    log_rho: ArrayLike,
    *,
    gamma: float,
    lam: float = 1.0,
    axis: int = 0,
    discount: ArrayLike | None = None,
) -> Array:
    """Retrace (Munos et al., 2016): targets for an action-value function.

    `value` is Q of the action taken, and `next_value` the target policy's expectation of Q.
    """
    ends = (terminated, truncated, discount)
    return _scans.estimate(
        "retrace",
        ends,
        axis,
        _scans.numbers(gamma=gamma, lam=lam),
        reward=reward,
        next_value=next_value,
        value=value,
        log_rho=log_rho,
    )[0]


def masked_gae(
    reward: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike,
    *,
    gamma: float,
    lam: float,
    axis: int = -1,
) -> Array:
    """Generalized advantages over the steps whose `mask` is true, as if they were adjacent.

    Each sequence is one episode, such as a language model's response, and the value after its last
    unmasked step is 0. A masked step gets 0, and nothing that it holds reaches any result: neither
    a NaN nor a reward. The value targets are `advantage + value`.
    """
    reward, value = _scans.floats(reward=reward, value=value)
    advantage = np.empty_like(reward)
    arrays = (reward, value, _scans.flags("mask", mask), advantage)
    gamma, lam = _scans.numbers(gamma=gamma, lam=lam)
    _native.masked_gae(arrays, gamma, lam, _scans.time_axis(axis, reward.ndim))
    return advantage


def group_advantages(
    reward: ArrayLike, group: ArrayLike, *, method: str = "grpo", epsilon: float = 1e-6
) -> Array:
    """The advantage of each response over the others to the same prompt.

    A group of equal rewards gets exactly 0, and so does a group of one. A NaN stays in its group.

    Args:
        reward: One for each response.
        group: Each response's prompt, as integers or strings in any order, in `reward`'s shape.
        method: `"grpo"` for `(reward - mean) / (std + epsilon)`, where `std` divides by `n - 1`;
            `"dr_grpo"` for `reward - mean`; or `"rloo"` for `reward` less the mean of the others.
        epsilon: For `"grpo"`.
    """
    [reward] = _scans.floats(reward=reward)
    ids, method = _scans.group_ids(group), _scans.group_method(method)
    return _native.group_advantages(reward, ids, method, *_scans.numbers(epsilon=epsilon))


def masked_whiten(x: ArrayLike, mask: ArrayLike, *, epsilon: float = 1e-8) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)` where `mask` is true, and 0 elsewhere.

    The mean and the variance are of all `n` unmasked entries, and the variance divides by `n - 1`.
    Equal entries get exactly 0, and so does a single one.
    """
    [x] = _scans.floats(x=x)
    y = np.empty_like(x)
    _native.masked_whiten((x, _scans.flags("mask", mask), y), *_scans.numbers(epsilon=epsilon))
    return y


def bootstrap(
    values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    autoreset: str | Enum,
    ended_before: ArrayLike | None = None,
    final_values: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Gives `next_value`, and the mask of real transitions, for `T` calls of `N` environments.

    Args:
        values: `[T + 1, N]`: of the observation that each call acted on, and of the one after.
        terminated: `[T, N]`, as the calls returned it.
        truncated: The same.
        autoreset: Gymnasium's mode, as for `Replay.vector_writer`.
        ended_before: For `NextStep`: whether the call before this rollout ended each episode.
        final_values: For the other modes: `[T, N]`, read only where an episode was truncated.
    """
    [values] = _scans.floats(values=values)
    terminated, truncated = (
        _scans.flags("terminated", terminated),
        _scans.flags("truncated", truncated),
    )
    if not (values.ndim == terminated.ndim == 2 and terminated.shape == truncated.shape):
        shapes = [list(array.shape) for array in (values, terminated, truncated)]
        raise ValueError(f"expected shapes [T + 1, N], [T, N] and [T, N], got {shapes}")
    before, finals = None, []
    if (autoreset_mode(autoreset) == "NextStep") != (ended_before is not None):
        raise TypeError("`ended_before` is needed under NextStep, and in no other mode")
    if ended_before is not None:
        before = _scans.flags("ended_before", ended_before).ravel().tolist()
    elif final_values is not None:
        [final_values] = _scans.floats(final_values=final_values)
        if final_values.shape != truncated.shape:
            wrong = f"{list(truncated.shape)}, got {list(final_values.shape)}"
            raise ValueError(f"`final_values`: expected shape {wrong}")
        finals = [(t, n, final_values[t, n]) for t, n in np.argwhere(truncated).tolist()]
    next_value, mask = _native.bootstrap(
        values.astype(float), terminated, truncated, before, finals
    )
    return next_value.astype(values.dtype), mask
