"""Reading steps by position and by id."""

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

    def __init__(self, positions: native.Positions) -> None:
        self._native = positions

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: slice | ArrayLike) -> Batch:
        """A copy of the steps at an integer, a slice or an array of integers."""
        if isinstance(index, slice):
            return self._native.slice(index.start, index.stop, index.step)
        steps, shape = self._native.get(index), np.shape(index)
        return steps if len(shape) == 1 else _reshaped(steps, shape)

    def by_id(self, ids: ArrayLike) -> Batch:
        """A copy of the steps in a batch's `step_id`, or any part of it, with its leading axes.

        Unlike a position, an id names the same step for as long as the replay holds it.
        """
        return self._native.by_id(ids)

    def episodes(self) -> Array:
        """`[episodes, 2]`: the position at which each starts, and the one after its last step."""
        return self._native.episodes()

    def previous(self, positions: ArrayLike) -> Array:
        """For each, the position of the step before in its episode, or its own if there is none."""
        return self._native.neighbours(positions, False).reshape(np.shape(positions))

    def next(self, positions: ArrayLike) -> Array:
        """For each, the position of the step after in its episode, or its own if there is none."""
        return self._native.neighbours(positions, True).reshape(np.shape(positions))

    def unfinished(self) -> Array:
        """The position of each writer's newest step, where its episode is still going on."""
        return np.array(self._native.unfinished(), np.int64)


def _reshaped(tree: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(tree, dict):
        return {key: _reshaped(value, shape) for key, value in tree.items()}
    return tree.reshape(shape + tree.shape[1:])
