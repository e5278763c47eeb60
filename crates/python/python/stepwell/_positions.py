"""Reading steps by position."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stepwell._native import replay as native
from stepwell._types import Array, Batch


class Positions:
    """A replay's steps by position, without counting as sampling. From `Replay.positions`.

    Position 0 is the oldest step. With several writers, positions run through one writer's steps
    after another. They shift as steps are added and evicted.
    """

    def __init__(
        self, replay: native.Replay, view: tuple[list[str] | None, list[tuple[str, int]] | None]
    ) -> None:
        self._replay, self._view = replay, view

    def __len__(self) -> int:
        return self._replay.stats()["steps"]

    def __getitem__(self, index: slice | ArrayLike) -> Batch:
        """A copy of the steps at an integer, a slice or an array of integers."""
        if isinstance(index, slice):
            return self._replay.slice(index.start, index.stop, index.step, self._view)
        steps, shape = self._replay.get(index, self._view), np.shape(index)
        return steps if len(shape) == 1 else _reshaped(steps, shape)

    def previous(self, positions: ArrayLike) -> Array:
        """For each, the position of the step before in its episode, or its own if there is none."""
        return self._replay.neighbours(positions, False).reshape(np.shape(positions))

    def next(self, positions: ArrayLike) -> Array:
        """For each, the position of the step after in its episode, or its own if there is none."""
        return self._replay.neighbours(positions, True).reshape(np.shape(positions))

    def unfinished(self) -> Array:
        """The position of each writer's newest step, where its episode is still going on."""
        return np.array(self._replay.unfinished(), np.int64)


def _reshaped(tree: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(tree, dict):
        return {key: _reshaped(value, shape) for key, value in tree.items()}
    return tree.reshape(shape + tree.shape[1:])
