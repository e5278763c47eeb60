"""The estimators in torch's own operations, for any device. `stepwell.returns` defines them.

They compute in float64 where the device has it, never wait for the device, and choose with `where`
in place of a product with zero, so that a NaN stays in its episode.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stepwell import _scans

Scan = Callable[[Tensor, Tensor, Tensor], Tensor]


def widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


class _Maps(NamedTuple):
    """What stretches of steps make of the `y` after them: `a` at an end, else `a + b * y`."""

    a: Tensor
    b: Tensor
    end: Tensor

    def of(self, y: Tensor) -> Tensor:
        return torch.where(self.end, self.a, torch.addcmul(self.a, self.b, y))

    def then(self, later: "_Maps") -> "_Maps":
        return _Maps(self.of(later.a), self.b * later.b, self.end | later.end)

    def at(self, steps: slice) -> "_Maps":
        return _Maps(*(own[steps] for own in self))


def scan(a: Tensor, b: Tensor, end: Tensor) -> Tensor:
    """`y[t] = a[t] if end[t] else a[t] + b[t] * y[t + 1]` along axis 0, whose last step ends.

    Steps 0 and 1 join into one, as do 2 and 3, and so on. The scan of those pairs gives `y` at the
    even steps, and each odd step follows from the even one after it. So the work is linear in the
    steps, and the number of operations logarithmic.
    """
    if len(a) <= 1:
        return a.clone()
    maps, y = _Maps(a, b, end), a.clone()
    pairs = maps.at(slice(0, -1, 2)).then(maps.at(slice(1, None, 2)))
    if len(a) % 2:
        pairs = _Maps(*(torch.cat([own, all_[-1:]]) for own, all_ in zip(pairs, maps, strict=True)))
    y[::2] = scan(*pairs)
    y[1:-1:2] = maps.at(slice(1, -1, 2)).of(y[2::2])
    return y


def _checked(discount: Tensor) -> Tensor:
    """A discount outside 0 to 1 acts as a NaN, as it does in the CUDA kernels."""
    return torch.where((discount >= 0) & (discount <= 1), discount, torch.nan)


def _following(x: Tensor, steps: int = 1) -> Tensor:
    """`x[t + steps]`, and zero past the end."""
    following = torch.zeros_like(x)
    following[: max(0, len(x) - steps)] = x[steps:]
    return following


def cumsum(x: Tensor, row_gammas: Tensor | None, gamma: float, right: bool) -> Tensor:
    a = (x if right else x.flip(-1)).movedim(-1, 0).to(widest(x.device))
    b = a.new_full((), gamma) if row_gammas is None else _checked(row_gammas)
    y = scan(a, b.expand(a.shape), a.new_zeros((), dtype=torch.bool).expand(a.shape)).movedim(0, -1)
    return y if right else y.flip(-1)


def grad_gammas(grad_x: Tensor, y: Tensor, right: bool) -> Tensor:
    """The gradient of each row's gamma, from that of a sum's input and from its output."""
    earlier, later = (grad_x, y) if right else (y, grad_x)
    return (earlier[..., :-1] * later[..., 1:]).sum(-1, dtype=widest(y.device))


class _Steps:
    """A rollout with time first, in the terms of `stepwell.returns`."""

    def __init__(
        self,
        scan: Scan,
        gamma: float,
        reward: Tensor,
        next_value: Tensor,
        terminated: Tensor | None,
        truncated: Tensor,
        discount: Tensor | None,
    ) -> None:
        discount = torch.ones_like(reward) if discount is None else _checked(discount)
        if terminated is not None:
            discount = discount.masked_fill(terminated, 0)
        terminated = discount == 0
        self.scan, self.reward, self.gamma = scan, reward, gamma * discount
        self.boot = torch.where(terminated, 0, self.gamma * next_value)
        self.end = terminated | truncated
        self.end[-1:].fill_(True)

    def lambda_returns(self, lam: float) -> Tensor:
        inside = (1 - lam) * self.boot if lam < 1 else 0
        return self.scan(
            self.reward + torch.where(self.end, self.boot, inside), self.gamma * lam, self.end
        )

    def n_step_returns(self, n: int) -> Tensor:
        """Puts 1, 2, 4... steps in front of one step's return, by the bits of `n - 1`."""
        returns = self.reward + self.boot
        maps = _Maps(torch.where(self.end, returns, self.reward), self.gamma, self.end)
        missing, length = min(n, len(returns)) - 1, 1
        while length <= missing:
            if missing & length:
                returns = maps.of(_following(returns, length))
            maps = maps.then(_Maps(*(_following(own, length) for own in maps)))
            length *= 2
        return returns

    def gae(self, value: Tensor, lam: float) -> Tensor:
        return self.scan(self._delta(value), self.gamma * lam, self.end)

    def gae_and_returns(self, value: Tensor, lam: float) -> tuple[Tensor, Tensor]:
        advantage = self.gae(value, lam)
        return advantage, advantage + value

    def vtrace(
        self,
        value: Tensor,
        log_rho: Tensor,
        lam: float,
        rho_clip: float,
        c_clip: float,
        pg_rho_clip: float,
    ) -> tuple[Tensor, Tensor]:
        rho, delta, decay = log_rho.exp(), self._delta(value), self.gamma * lam
        # A trace that can grow is more than the CUDA kernel takes.
        run = self.scan if c_clip <= 1 else scan
        y = run(rho.clamp(max=rho_clip) * delta, decay * rho.clamp(max=c_clip), self.end)
        traced = _Maps(delta, decay, self.end).of(_following(y))
        return y + value, rho.clamp(max=pg_rho_clip) * traced

    def retrace(self, value: Tensor, log_rho: Tensor, lam: float) -> Tensor:
        ratio = torch.where(self.end, 0, _following(log_rho.exp().clamp(max=1)))
        return self.scan(self._delta(value), self.gamma * lam * ratio, self.end) + value

    def _delta(self, value: Tensor) -> Tensor:
        return self.reward + self.boot - value


def _masked_gae(reward: Tensor, value: Tensor, mask: Tensor, gamma: float, lam: float) -> Tensor:
    """The scan carries `value + lam * advantage` of the next unmasked step through the holes."""
    own = torch.where(mask, (1 - lam) * value + lam * reward, 0)
    decay = torch.ones_like(own).masked_fill(mask, gamma * lam)
    carry = _following(scan(own, decay, torch.zeros_like(mask)))
    return torch.where(mask, reward - value + gamma * carry, 0)


def _group_advantages(reward: Tensor, group: Tensor, method: str, epsilon: float) -> Tensor:
    # Each group is numbered by its first place in sorted order. `unique` would wait for the device.
    ids, rewards = group.flatten().contiguous(), reward.flatten()
    in_order, order = ids.sort()
    first = torch.searchsorted(in_order, ids)
    count = (torch.searchsorted(in_order, ids, right=True) - first).to(reward.dtype)

    def group_sum(x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add(0, first, x)[first]

    # Measured from one of their own, equal rewards are exactly zero.
    deviation = rewards - rewards[order[first]]
    deviation = deviation - group_sum(deviation) / count
    match _scans.group_method(method):
        case "grpo":
            advantage = deviation / ((group_sum(deviation**2) / (count - 1)).sqrt() + epsilon)
        case "rloo":
            advantage = deviation * count / (count - 1)
        case _:
            advantage = deviation
    return torch.where((count == 1) | (deviation == 0), 0, advantage).reshape(reward.shape)


def _masked_whiten(x: Tensor, mask: Tensor, epsilon: float) -> Tensor:
    if x.numel() == 0:
        return x.clone()
    # Measured from one of their own, equal entries are exactly zero.
    deviation, count = x - torch.where(mask, x, -torch.inf).max(), mask.sum()
    deviation = torch.where(mask, deviation - torch.where(mask, deviation, 0).sum() / count, 0)
    squares = deviation.square().sum()
    white = deviation * (squares / (count - 1) + epsilon).rsqrt()
    return torch.where(mask & (count > 1) & (squares != 0), white, 0)


def estimate(
    name: str, scan: Scan, tensors: dict[str, Any], settings: dict[str, Any]
) -> Tensor | tuple[Tensor, ...]:
    """The function of `stepwell.returns` with that name and those arguments."""
    arguments = tensors | settings
    axis = arguments.pop("axis", None)
    for key, x in tensors.items():
        if x is not None:
            x = x.to(widest(x.device)) if x.is_floating_point() else x
            arguments[key] = x if axis is None else x.movedim(axis, 0)
    if name == "group_advantages":
        return _group_advantages(**arguments)
    if name == "masked_whiten":
        return _masked_whiten(**arguments)
    if name == "masked_gae":
        return _masked_gae(**arguments).movedim(0, axis)
    shared = ("gamma", "reward", "next_value", "terminated", "truncated", "discount")
    results = getattr(_Steps(scan, *(arguments.pop(key) for key in shared)), name)(**arguments)
    return tuple(
        own.movedim(0, axis) for own in (results if isinstance(results, tuple) else [results])
    )
