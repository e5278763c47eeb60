"""Who chooses the windows: native code for DreamerV3's own selectors, and Python for any other."""

import threading
from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

import stepwell
from stepwell._native.embodied import Buffer
from stepwell._native.replay import Writer
from stepwell._options import Selector
from stepwell._types import Array, Batch, Steps
from stepwell.embodied import selectors


def translate(selector: object) -> tuple[Selector, stepwell.StepPriorities | None] | None:
    """The same choice as native settings, if there are such. A subclass has none."""
    if type(selector) is selectors.Uniform:
        return stepwell.Uniform(), None
    if type(selector) is selectors.Fifo:
        return stepwell.Fifo(), None
    if type(selector) is selectors.Recency:
        return stepwell.Recency(selector.uprobs.tolist()), None
    if type(selector) is selectors.Prioritized:
        return stepwell.Prioritized(1), stepwell.StepPriorities(
            exponent=selector.exponent,
            max_fraction=selector.maxfrac,
            initial=selector.initial,
            zero_on_sample=selector.zero_on_sample,
        )
    if type(selector) is not selectors.Mixture:
        return None
    members = [member for member in map(translate, selector.selectors) if member]
    priorities = {own for _, own in members if own}
    if len(members) < len(selector.selectors) or len(priorities) > 1:
        return None
    shares = zip(selector.fractions.tolist(), (own for own, _ in members), strict=True)
    return stepwell.Mixture(list(shares)), next(iter(priorities), None)


class PythonChoice:
    """Tells a selector of the windows that the replay gains and loses, and reads those it draws.

    A window's key is its number. The replay evicts in that order, so the live keys are a range.
    """

    def __init__(
        self, selector: selectors.Selector, buffer: Buffer, length: int, capacity: int, online: bool
    ) -> None:
        self._selector, self._buffer = selector, buffer
        self._length, self._capacity, self._online = length, capacity, online
        #: Held while the replay and this record differ.
        self.changing = threading.Condition()
        self._starts: dict[int, tuple[int, int]] = {}
        self._made, self._samples = 0, 0
        self._steps: dict[int, int] = {}
        self._queue: deque[int] = deque()

    @property
    def samples(self) -> int:
        """The windows sampled for training so far."""
        return self._samples

    def add(self, writer: Writer, step: Steps) -> None:
        """Adds a step to the replay."""
        with self.changing:
            writer.add(step)
            number = writer.number()
            index = self._steps[number] = self._steps.get(number, -1) + 1
            start = index - self._length + 1
            if self._online and start >= 0 and start % self._length == 1 % self._length:
                self._queue.append(self._made)
            self.added([(number, index, index + 1)])

    def added(self, runs: Iterable[tuple[int, int, int]]) -> None:
        """Takes note of each writer's steps from one index to another."""
        for writer, first, end in runs:
            for start in range(max(0, first - self._length + 1), end - self._length + 1):
                key, self._made = self._made, self._made + 1
                self._starts[key] = (writer, start)
                self._selector[key] = self._buffer.stepids(writer, start)
                if 0 < self._capacity <= key:
                    del self._starts[key - self._capacity]
                    del self._selector[key - self._capacity]
        while self._queue and self._queue[0] not in self._starts:
            self._queue.popleft()
        self.changing.notify_all()

    def sample(self, batch: int, training: bool, timeout: float | None) -> Batch:
        """Waits for a window, and draws a batch."""
        with self.changing:
            limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
            if not self.changing.wait_for(lambda: self._starts, limit):
                raise TimeoutError(f"timed out after waiting for {timeout} s")
            queued = min(batch, len(self._queue)) if training else 0
            keys = [self._selector() for _ in range(batch - queued)]
            if strays := [key for key in keys if key not in self._starts]:
                raise KeyError(f"the selector chose {strays[0]!r}, which is not held")
            keys[:0] = [self._queue.popleft() for _ in range(queued)]
            self._samples += batch if training else 0
            return self._buffer.read([self._starts[key] for key in keys])

    def prioritize(self, stepids: Array, priorities: ArrayLike) -> None:
        """Passes priorities on, if the selector takes any."""
        if hasattr(self._selector, "prioritize"):
            with self.changing:
                self._selector.prioritize(stepids.reshape(-1, 20), np.ravel(priorities))
