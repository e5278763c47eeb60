"""DreamerV3's selectors.

Given to a `Replay`, one of these classes only describes the choice, which then runs in native code.
Their methods are for use on their own, in a subclass, or in a mixture with a selector of yours.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from stepwell.embodied._weights import Weights

__all__ = ["Fifo", "Mixture", "Prioritized", "Recency", "Selector", "Uniform"]


class Selector(Protocol):
    """Chooses among keys. One with priorities also has `prioritize(stepids, priorities)`."""

    def __call__(self) -> Any:
        """Draws a key."""

    def __setitem__(self, key: Any, stepids: Any) -> None:
        """A new window, with the id of each of its steps."""

    def __delitem__(self, key: Any) -> None:
        """A window is gone."""


class Fifo:
    """The oldest window. Drawing does not remove it."""

    def __init__(self) -> None:
        self._keys: OrderedDict[Hashable, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._keys)

    def __call__(self) -> Hashable:
        for key in self._keys:
            return key
        raise IndexError("the selector is empty")

    def __setitem__(self, key: Hashable, stepids: object) -> None:
        self._keys[key] = None

    def __delitem__(self, key: Hashable) -> None:
        del self._keys[key]


class Uniform:
    """Every window is equally likely."""

    def __init__(self, seed: int = 0) -> None:
        self.seed, self._rng = seed, np.random.default_rng(seed)
        self._keys: list[Hashable] = []
        self._places: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def __call__(self) -> Hashable:
        if not self._keys:
            raise IndexError("the selector is empty")
        return self._keys[self._rng.integers(len(self._keys))]

    def __setitem__(self, key: Hashable, stepids: object) -> None:
        if self._places.setdefault(key, len(self._keys)) == len(self._keys):
            self._keys.append(key)

    def __delitem__(self, key: Hashable) -> None:
        place, last = self._places.pop(key), self._keys.pop()
        if place < len(self._keys):
            self._keys[place], self._places[last] = last, place


class Recency:
    """Draws age `a` in proportion to `uprobs[a]`, where 0 is the newest window.

    With fewer windows than weights, ages are scaled down to fit.
    """

    def __init__(self, uprobs: ArrayLike, seed: int = 0) -> None:
        self.uprobs, self.seed = np.array(uprobs, float), seed
        self._sums, self._rng = np.cumsum(self.uprobs), np.random.default_rng(seed)
        if self.uprobs.ndim != 1 or (self.uprobs < 0).any() or not 0 < self.uprobs.sum() < math.inf:
            raise ValueError("`uprobs`: expected finite weights of 0 or more, not all of them 0")
        self._keys = Weights()

    def __len__(self) -> int:
        return len(self._keys)

    def __call__(self) -> Hashable:
        if not self._keys:
            raise IndexError("the selector is empty")
        age = int(self._sums.searchsorted(self._rng.random() * self._sums[-1], "right"))
        age = age * min(len(self._keys), len(self._sums)) // len(self._sums)
        return self._keys.find(len(self._keys) - 1 - age)

    def __setitem__(self, key: Hashable, stepids: object) -> None:
        self._keys[key] = 1.0

    def __delitem__(self, key: Hashable) -> None:
        del self._keys[key]


class Prioritized:
    """Each step has a priority `p`, and with `q = p ** exponent` a window is drawn in proportion to
    `maxfrac * max(q) + (1 - maxfrac) * mean(q)`. Infinite weights go first. `branching` is unused.
    """

    def __init__(
        self,
        exponent: float = 1.0,
        initial: float = 1.0,
        zero_on_sample: bool = False,
        maxfrac: float = 0.0,
        branching: int = 16,
        seed: int = 0,
    ) -> None:
        if not (0 <= maxfrac <= 1 and exponent >= 0 and initial >= 0):
            got = f"{maxfrac=}, {exponent=}, {initial=}"
            raise ValueError(f"expected `maxfrac` in [0, 1] and nothing negative, got {got}")
        self.exponent, self.initial, self.maxfrac = float(exponent), float(initial), maxfrac
        self.zero_on_sample, self.seed = zero_on_sample, seed
        self._rng = np.random.default_rng(seed)
        self._steps: dict[Hashable, list[bytes]] = {}
        #: Three ways to weigh the windows, of which the first that is not all zeros draws.
        self._infinite, self._finite, self._equal = Weights(), Weights(), Weights()
        self._priorities: dict[bytes, float] = {}
        self._windows: dict[bytes, set[Hashable]] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self) -> Hashable:
        if not self._steps:
            raise IndexError("the selector is empty")
        weights = next(own for own in (self._infinite, self._finite, self._equal) if own.total)
        key = weights.find(self._rng.random() * weights.total)
        if self.zero_on_sample:
            self.prioritize(self._steps[key], [0.0] * len(self._steps[key]))
        return key

    def __setitem__(self, key: Hashable, stepids: Iterable[Any]) -> None:
        self._steps[key] = [_name(step) for step in stepids]
        for step in self._steps[key]:
            self._priorities.setdefault(step, self.initial)
            self._windows.setdefault(step, set()).add(key)
        self._weigh(key)

    def __delitem__(self, key: Hashable) -> None:
        for weights in (self._infinite, self._finite, self._equal):
            del weights[key]
        for step in set(self._steps.pop(key)):
            self._windows[step].remove(key)
            if not self._windows[step]:
                del self._windows[step], self._priorities[step]

    def prioritize(self, stepids: Iterable[Any], priorities: Sequence[float]) -> None:
        """Sets a priority for each step. Steps that are gone are skipped."""
        if not all(priority >= 0 for priority in priorities):
            raise ValueError("expected priorities of 0 or more, got a negative one or NaN")
        changed: set[Hashable] = set()
        for step, priority in zip(map(_name, stepids), priorities, strict=True):
            if step in self._windows:
                self._priorities[step] = float(priority)
                changed |= self._windows[step]
        for key in changed:
            self._weigh(key)

    def _weigh(self, key: Hashable) -> None:
        masses = [self._priorities[step] ** self.exponent for step in self._steps[key]]
        most, mean = max(masses), sum(masses) / len(masses)
        is_infinite = most == math.inf
        self._finite[key] = 0.0 if is_infinite else mean + self.maxfrac * (most - mean)
        self._infinite[key], self._equal[key] = float(is_infinite), 1.0


def _name(stepid: Any) -> bytes:
    return stepid if isinstance(stepid, bytes) else np.asarray(stepid).tobytes()


class Mixture:
    """Lets one of `selectors` draw each window, with the chances in `fractions`."""

    def __init__(
        self, selectors: Mapping[str, Selector], fractions: Mapping[str, float], seed: int = 0
    ) -> None:
        if selectors.keys() != fractions.keys():
            raise KeyError(f"expected fractions for {sorted(selectors)}, got {sorted(fractions)}")
        if not (abs(sum(fractions.values()) - 1) <= 1e-6 and min(fractions.values()) >= 0):
            raise ValueError(f"expected fractions of 0 or more that sum to 1, got {fractions}")
        names = [name for name in sorted(selectors) if fractions[name]]
        self.selectors = [selectors[name] for name in names]
        self.fractions = np.array([fractions[name] for name in names]) / sum(fractions.values())
        self.seed, self._rng, self._count = seed, np.random.default_rng(seed), 0

    def __len__(self) -> int:
        return self._count

    def __call__(self) -> Any:
        return self.selectors[self._rng.choice(len(self.selectors), p=self.fractions)]()

    def __setitem__(self, key: Hashable, stepids: object) -> None:
        for selector in self.selectors:
            selector[key] = stepids
        self._count += 1

    def __delitem__(self, key: Hashable) -> None:
        for selector in self.selectors:
            del selector[key]
        self._count -= 1

    def prioritize(self, stepids: Iterable[Any], priorities: Sequence[float]) -> None:
        """Passes the priorities to the members that take any."""
        for selector in self.selectors:
            if hasattr(selector, "prioritize"):
                selector.prioritize(stepids, priorities)
