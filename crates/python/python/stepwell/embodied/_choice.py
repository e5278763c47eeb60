"""Who chooses the windows: native code for DreamerV3's own selectors, and Python for any other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

import stepwell
from stepwell._native.embodied import Buffer
from stepwell._options import Selector
from stepwell._types import Array, Batch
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
    """Tells a selector of the windows that the replay gains and loses, and lets it choose."""

    def __init__(self, selector: selectors.Selector, buffer: Buffer) -> None:
        self._selector, self._buffer, self._replay = selector, buffer, buffer.replay()
        #: Held while the replay and the selector differ, and from a choice to its sample.
        self._in_step = threading.Condition()

    @contextmanager
    def adding(self) -> Iterator[None]:
        """For adding steps to the replay. At its end the selector is told what has changed."""
        with self._in_step:
            try:
                yield
            finally:
                new, gone = self._buffer.take_changes()
                for key in new:
                    self._selector[key] = self._buffer.stepids(key)
                for key in gone:
                    del self._selector[key]
                self._in_step.notify_all()

    def sample(self, batch: int, training: bool, timeout: float | None) -> Batch:
        """Waits for a window, and draws a batch."""
        with self._in_step:
            limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
            if not self._in_step.wait_for(self._replay.__len__, limit):
                raise TimeoutError(f"timed out after waiting for {timeout} s")
            online = self._buffer.online_windows() if training else 0
            self._buffer.choose([self._selector() for _ in range(batch - online)])
            return self._buffer.sample(batch, training, None)

    def prioritize(self, stepids: Array, priorities: ArrayLike) -> None:
        """Passes priorities on, if the selector takes any."""
        if hasattr(self._selector, "prioritize"):
            with self._in_step:
                self._selector.prioritize(stepids.reshape(-1, 20), np.ravel(priorities))
