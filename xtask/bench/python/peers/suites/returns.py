"""Scans. Each peer gets the layout that it prefers, and any conversion is left out of its time.

Episodes here only terminate, and `next_value` is the next step's value, since rlax and rlox can
express nothing else.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..harness import Bench, Job

Array = NDArray[Any]
Makers = dict[str, Callable[[], Job]]

GAMMA, LAMBDA = 0.99, 0.95
RNG = np.random.default_rng(0)


def _scan(a: Array, b: Any) -> Array:
    """`y[t] = a[t] + b[t] * y[t + 1]` along the first axis, in float64."""
    y, b = a.astype(float), np.broadcast_to(b, a.shape)
    for t in range(len(y) - 2, -1, -1):
        y[t] += b[t] * y[t + 1]
    return y


def _job(
    call: Callable[[], Any], expected: Array, arrange: Callable[[Any], Any] = np.asarray
) -> Job:
    def check(result: Any) -> bool:
        return np.allclose(np.asarray(arrange(result)).reshape(expected.shape), expected, atol=2e-3)

    return Job(call, check)


def _jax(function: Any, axis: int, *arrays: Array) -> Callable[[], Any]:
    import jax

    compiled, inputs = jax.jit(jax.vmap(function, axis, axis)), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*inputs))


def _torch(*arrays: Array) -> list[Any]:
    """From `[T, B]` to TorchRL's `[B, T, 1]`."""
    import torch

    return [torch.from_numpy(np.ascontiguousarray(array.T))[..., None] for array in arrays]


def _numba(function: Callable[..., Array]) -> Any:
    import numba

    return numba.njit(fastmath=True)(function)


def _cumsum_loop(x: Array, y: Array) -> Array:
    for row in range(x.shape[0]):
        total = np.float32(0)
        for t in range(x.shape[1] - 1, -1, -1):
            total = x[row, t] + np.float32(GAMMA) * total
            y[row, t] = total
    return y


def cumsum(rows: int, steps: int) -> Makers:
    x = RNG.standard_normal((rows, steps), np.float32)
    y, zeros = _scan(x.T, GAMMA).T, np.zeros(x.size, np.float32)

    def stepwell() -> Job:
        from stepwell.returns import discounted_cumsum_right

        return _job(lambda: discounted_cumsum_right(x, GAMMA), y)

    def upstream() -> Job:
        import torch
        from torch_discounted_cumsum import discounted_cumsum_right

        # With a single gamma it reads out of bounds.
        tensor, gammas = torch.from_numpy(x), torch.full((rows,), GAMMA)
        return _job(lambda: discounted_cumsum_right(tensor, gammas), y)

    def scipy() -> Job:
        from scipy.signal import lfilter

        b, a = np.array([1], np.float32), np.array([1, -GAMMA], np.float32)
        return _job(lambda: lfilter(b, a, x[:, ::-1])[:, ::-1], y)

    def rlax() -> Job:
        from rlax import discounted_returns

        return _job(_jax(lambda r: discounted_returns(r, r * 0 + GAMMA, 0.0), 1, x.T.copy()), y.T)

    def torchrl() -> Job:
        from torchrl.objectives.value.functional import reward2go

        reward, done = _torch(x.T, np.zeros(x.shape, bool).T)
        return _job(lambda: reward2go(reward, done, GAMMA), y)

    def rlox() -> Job:
        from rlox import compute_gae_batched_f32 as gae

        flat, last = x.ravel(), zeros[:rows]
        return _job(lambda: gae(flat, zeros, zeros, last, steps, GAMMA, 1.0)[0], y)

    def tianshou() -> Job:
        from tianshou.algorithm.algorithm_base import episode_mc_return_to_go

        return _job(lambda: [episode_mc_return_to_go(row, GAMMA) for row in x], y)

    return {
        "stepwell": stepwell,
        "torch-discounted-cumsum": upstream,
        "numba": lambda: _job(partial(_numba(_cumsum_loop), x, np.empty_like(x)), y),
        **{job.__name__: job for job in (scipy, rlax, torchrl, rlox, tianshou)},
    }


class Rollout:
    """Time-major steps."""

    def __init__(self, steps: int, rows: int) -> None:
        self.reward, self.log_rho = RNG.standard_normal((2, steps, rows), np.float32)
        self.values = RNG.standard_normal((steps + 1, rows), np.float32)
        self.value, self.next_value = self.values[:-1], self.values[1:]
        self.done = RNG.random((steps, rows)) < 0.01
        self.discount = np.where(self.done, 0, GAMMA).astype(np.float32)
        self.delta = self.reward + self.discount * self.next_value.astype(float) - self.value


def _gae_loop(reward: Array, value: Array, next_value: Array, done: Array, y: Array) -> Array:
    gamma, trace = np.float32(GAMMA), np.float32(GAMMA * LAMBDA)
    carry = np.zeros(reward.shape[1], np.float32)
    for t in range(reward.shape[0] - 1, -1, -1):
        for row in range(reward.shape[1]):
            future = gamma * next_value[t, row] + trace * carry[row]
            y[t, row] = reward[t, row] - value[t, row] + (np.float32(0) if done[t, row] else future)
            carry[row] = y[t, row]
    return y


def _gae_row_loop(reward: Array, value: Array, next_value: Array, done: Array, y: Array) -> Array:
    gamma, trace, carry = np.float32(GAMMA), np.float32(GAMMA * LAMBDA), np.float32(0)
    for row in range(reward.shape[0]):
        carry = np.float32(0)
        for t in range(reward.shape[1] - 1, -1, -1):
            goes_on = np.float32(not done[row, t])
            delta = reward[row, t] - value[row, t] + goes_on * gamma * next_value[row, t]
            carry = y[row, t] = delta + goes_on * trace * carry
    return y


def gae(steps: int, rows: int) -> Makers:
    own = Rollout(steps, rows)
    y, arrays = (
        _scan(own.delta, own.discount * LAMBDA),
        [own.reward, own.value, own.next_value, own.done],
    )
    by_row = [np.ascontiguousarray(array.T) for array in arrays]

    def stepwell() -> Job:
        from stepwell.returns import gae

        truncated = np.zeros_like(own.done)
        reward, value, next_value, done = arrays
        return _job(
            lambda: gae(reward, value, next_value, done, truncated, gamma=GAMMA, lam=LAMBDA), y
        )

    def rlax() -> Job:
        from rlax import truncated_generalized_advantage_estimation as gae

        return _job(
            _jax(lambda r, d, v: gae(r, d, LAMBDA, v), 1, own.reward, own.discount, own.values), y
        )

    def torchrl(name: str) -> Job:
        from torchrl.objectives.value import functional

        inputs = _torch(own.value, own.next_value, own.reward, own.done, own.done)
        return _job(lambda: getattr(functional, name)(GAMMA, LAMBDA, *inputs)[0], y.T)

    def rlox() -> Job:
        from rlox import compute_gae_batched_f32 as gae

        reward, value, _, done = (array.ravel().astype(np.float32) for array in by_row)
        return _job(lambda: gae(reward, value, done, own.values[-1], steps, GAMMA, LAMBDA)[0], y.T)

    def tianshou() -> Job:
        from tianshou.algorithm.algorithm_base import _gae

        reward, value, next_value, done = (array.ravel() for array in by_row)
        next_value, ends = next_value * ~done, done | (np.arange(done.size) % steps == steps - 1)
        return _job(lambda: _gae(value, next_value, reward, ends, GAMMA, LAMBDA), y.T)

    makers: Makers = {
        "numba:across": lambda: _job(
            partial(_numba(_gae_loop), *arrays, np.empty_like(own.reward)), y
        ),
        "numba:along": lambda: _job(
            partial(_numba(_gae_row_loop), *by_row, np.empty_like(by_row[0])), y.T
        ),
        "torchrl:vectorised": partial(torchrl, "vec_generalized_advantage_estimate"),
        **{job.__name__: job for job in (stepwell, rlax, rlox, tianshou)},
    }
    if rows > 1:
        makers["torchrl:loop"] = partial(torchrl, "generalized_advantage_estimate")
    return makers


def _vtrace_loop(
    reward: Array, values: Array, discount: Array, log_rho: Array, out: Array
) -> Array:
    carry = np.zeros(reward.shape[1], np.float32)
    for t in range(reward.shape[0] - 1, -1, -1):
        for row in range(reward.shape[1]):
            future = discount[t, row] * (values[t + 1, row] + carry[row])
            rho = min(np.float32(1), np.exp(log_rho[t, row]))
            carry[row] = rho * (reward[t, row] + future - values[t, row])
            out[0, t, row], out[1, t, row] = carry[row] + values[t, row], carry[row]
    return out


def vtrace(steps: int, rows: int) -> Makers:
    own = Rollout(steps, rows)
    rho = np.minimum(1, np.exp(own.log_rho))
    y = _scan(rho * own.delta, rho * own.discount)

    def numba() -> Job:
        out = np.empty((2, steps, rows), np.float32)
        call = partial(_numba(_vtrace_loop), own.reward, own.values, own.discount, own.log_rho, out)
        return _job(call, y, lambda out: out[1])

    def rlax() -> Job:
        import jax.numpy as jnp
        from rlax import vtrace_td_error_and_advantage as vtrace

        def column(value: Any, next_value: Any, reward: Any, discount: Any, log_rho: Any) -> Any:
            return vtrace(value, next_value, reward, discount, jnp.exp(log_rho))[:2]

        call = _jax(column, 1, own.value, own.next_value, own.reward, own.discount, own.log_rho)
        return _job(call, y, lambda out: out[0])

    def torchrl() -> Job:
        from torchrl.objectives.value.functional import vtrace_advantage_estimate as vtrace

        inputs = _torch(
            own.log_rho, 0 * own.log_rho, own.value, own.next_value, own.reward, own.done
        )
        return _job(lambda: vtrace(GAMMA, *inputs)[1], (y + own.value).T)

    def rlox() -> Job:
        from rlox import compute_vtrace as vtrace

        arrays = (own.log_rho, own.reward, own.value, own.done)
        columns = list(
            zip(*(a.T.astype(np.float32, "C") for a in arrays), own.values[-1], strict=True)
        )
        return _job(lambda: [vtrace(*column, GAMMA)[0] for column in columns], (y + own.value).T)

    return {job.__name__: job for job in (numba, rlax, torchrl, rlox)}


def _masked_gae_loop(reward: Array, value: Array, mask: Array, y: Array) -> Array:
    gamma, lam = np.float32(GAMMA), np.float32(LAMBDA)
    future = np.zeros(reward.shape[1], np.float32)
    for t in range(reward.shape[0] - 1, -1, -1):
        for row in range(reward.shape[1]):
            # Products, since a branch on a random mask is several times slower.
            own, later, counts = value[t, row], future[row], np.float32(mask[t, row])
            y[t, row] = advantage = counts * (reward[t, row] + gamma * later - own)
            future[row] = later + counts * (own - later) + lam * advantage
    return y


def _masked_gae_chunks(reward: Any, value: Any, mask: Any) -> Any:
    """Scans `value + lam * advantage` inside all chunks of 64 steps at once, then joins them."""
    shape = (-1, 64, reward.shape[1])
    a = value.lerp(reward, LAMBDA).mul_(mask).view(shape)
    b = mask.float().mul_(GAMMA * LAMBDA - 1).add_(1).view(shape)
    for t in range(shape[1] - 2, -1, -1):
        a[:, t].addcmul_(b[:, t], a[:, t + 1])
        b[:, t].mul_(b[:, t + 1])
    for chunk in range(len(a) - 2, -1, -1):
        a[chunk].addcmul_(b[chunk], a[chunk + 1, 0])
    advantage = reward - value
    advantage[:-1].add_(a.view(reward.shape)[1:], alpha=GAMMA)
    return advantage.mul_(mask)


def masked_gae(rows: int, steps: int) -> Makers:
    """Both peers are fastest on time-major arrays."""
    reward, value = RNG.standard_normal((2, steps, rows), np.float32)
    mask = RNG.random((steps, rows)) < 0.25
    y = np.zeros((steps, rows))
    for row in range(rows):
        r, v = reward[mask[:, row], row], value[mask[:, row], row].astype(float)
        y[mask[:, row], row] = _scan(r + GAMMA * np.append(v[1:], 0) - v, GAMMA * LAMBDA)

    def numba() -> Job:
        return _job(
            partial(_numba(_masked_gae_loop), reward, value, mask, np.empty_like(reward)), y
        )

    def torch() -> Job:
        from torch import from_numpy

        return _job(partial(_masked_gae_chunks, *map(from_numpy, (reward, value, mask))), y)

    return {job.__name__: job for job in (numba, torch)}


WORKLOADS: dict[str, Callable[[], Makers]] = {
    "cumsum_1x100000": partial(cumsum, 1, 100_000),
    "cumsum_256x1024": partial(cumsum, 256, 1024),
    "cumsum_4096x4096": partial(cumsum, 4096, 4096),
    "gae_2048x64": partial(gae, 2048, 64),
    "gae_128x4096": partial(gae, 128, 4096),
    "gae_32768": partial(gae, 32_768, 1),
    "vtrace_80x256": partial(vtrace, 80, 256),
    "masked_gae_512x8192": partial(masked_gae, 512, 8192),
}


def run(bench: Bench) -> None:
    for name, makers in WORKLOADS.items():
        if bench.wants(*(names := [f"returns/{name}", f"python/{name}"])):
            bench.race(names, makers())
