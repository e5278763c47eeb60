"""Writers that any task may hold.

Steps first go into a small replay in the writer's own process, which checks them at once.
"""

import contextlib
import math
import sys
import time
from typing import Any, TypeVar

import numpy as np
import ray
from numpy.typing import ArrayLike

from stepwell._native import ClosedError
from stepwell._native.replay import split_ids
from stepwell._options import Capacity
from stepwell._replay import Replay
from stepwell._types import Array, Autoreset, Steps, flatten, whole
from stepwell.ray._cluster import FOREVER, Deadline, Handles, require_cluster
from stepwell.ray._link import Link
from stepwell.ray._shard import Block

_Self = TypeVar("_Self", bound="_Batching")

#: A block goes out when it has this many bytes, however few its steps.
_BLOCK_BYTES = 8 << 20


class _Batching:
    def __init__(
        self, handles: Handles, block_steps: int, max_delay: float, in_flight: int, lanes: int
    ) -> None:
        self._link: Link | None = None
        if (
            min(whole(block_steps, "block_steps"), whole(in_flight, "in_flight")) < 1
            or not max_delay >= 0
        ):
            got = f"{block_steps=}, {max_delay=}, {in_flight=}"
            raise ValueError(f"expected counts of at least 1 and a delay of 0 or more, got {got}")
        self._handles, self._options = handles, (block_steps, max_delay, in_flight)
        self._most_calls, self._max_delay, self._in_flight = (
            max(1, block_steps // lanes),
            max_delay,
            in_flight,
        )
        shared = {
            key: handles.settings[key]
            for key in ("spec", "roles", "share_observations")
            if key in handles.settings
        }
        self._stage = Replay(capacity=Capacity(steps_per_writer=self._most_calls), **shared)
        self._id_key = self._stage._native.key("step_id")
        self._sent_to, self._calls, self._due = [0] * lanes, 0, math.inf
        self._blocks = self._total = 0
        self._priorities: dict[int, float] = {}
        self._is_closed = False

    @property
    def shard(self) -> int | None:
        """The shard that it writes to, from its first step on."""
        return self._link.shard if self._link else None

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits until the shard has every step added so far."""
        self._finish(False, Deadline(timeout, "a shard"))

    def close(self, *, timeout: float | None = None) -> None:
        """Flushes, and ends the episodes in progress, as leaving a `with` block does."""
        self._finish(True, Deadline(timeout, "a shard"))

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_link", None) and not sys.is_finalizing() and ray.is_initialized():
            with contextlib.suppress(ClosedError):
                self.close(timeout=10)

    def _finish(self, is_last: bool, deadline: Deadline) -> None:
        if not self._is_closed and (self._calls or (is_last and self._link)):
            self._send([], is_last, deadline)
        self._is_closed = self._is_closed or is_last
        if link := self._link:
            link.drain(0, deadline)
            self._link = None if self._is_closed else link
            link.report(self._is_closed, deadline)

    def _make_room(self, timeout: float | None) -> None:
        """All waiting is here, before a step is taken, so a timeout changes nothing."""
        if self._is_closed:
            raise ClosedError("the writer is closed")
        if self._calls >= self._most_calls or (self._calls and self._link is None):
            self._send([], False, Deadline(timeout, "a shard"))
        if self._link and not self._calls:
            self._link.drain(self._in_flight - 1, Deadline(timeout, "a shard"))

    def _took(self, calls: int) -> None:
        if not self._calls:
            self._due = time.monotonic() + self._max_delay
        self._calls += calls
        if self._link is None:
            self._connect(FOREVER)
        if self._calls >= self._most_calls or time.monotonic() >= self._due:
            self._send([], False, FOREVER)

    def _connect(self, deadline: Deadline) -> Link:
        if self._link is None:
            require_cluster()
            spec = self._stage.spec or {}
            self._link = Link(self._handles, spec, deadline)
            size = len(self._sent_to) * sum(math.prod(s) * d.itemsize for s, d in spec.values())
            self._most_calls = max(1, min(self._most_calls, _BLOCK_BYTES // max(size, 1)))
        return self._link

    def _send(self, ends: list[int], is_last: bool, deadline: Deadline) -> None:
        link = self._connect(deadline)
        steps, self._sent_to = self._stage.positions()._native.since(self._sent_to)
        ids, _, lanes = split_ids(steps.pop(self._id_key))
        runs = list(
            zip(*(own.tolist() for own in np.unique(lanes, return_counts=True)), strict=True)
        )
        priorities = None
        if self._priorities:
            priorities = np.full(len(ids), np.nan)
            priorities[list(self._priorities)] = list(self._priorities.values())
        self._blocks, self._total = self._blocks + 1, self._total + len(ids)
        self._calls, self._priorities = 0, {}
        link.send(Block(self._blocks, self._total, steps, runs, priorities, ends, is_last))

    def _end(self, lanes: list[int]) -> None:
        self._make_room(None)
        if self._link:
            self._send(lanes, False, FOREVER)


class Writer(_Batching):
    """Adds one actor's steps, as `stepwell.Writer` does. From `ShardedReplay.writer`.

    It may be sent to any task, where it arrives as a new writer with the same settings. It is for
    one thread. An add waits, for at most `timeout` seconds, while too many blocks are on their way.
    """

    def __init__(
        self, handles: Handles, block_steps: int, max_delay: float, in_flight: int
    ) -> None:
        super().__init__(handles, block_steps, max_delay, in_flight, 1)
        self._writer = self._stage.writer()

    def __reduce__(self) -> tuple[Any, ...]:
        return Writer, (self._handles, *self._options)

    def add(
        self, step: Steps, *, priority: float | None = None, timeout: float | None = None
    ) -> None:
        """Copies one step in. A step that is refused changes nothing."""
        self._make_room(timeout)
        self._writer.add(step, priority=priority)
        if priority is not None:
            self._priorities[self._calls] = priority
        self._took(1)

    def add_many(
        self, steps: Steps, *, priorities: ArrayLike | None = None, timeout: float | None = None
    ) -> None:
        """Adds the steps along the first axis, a block at a time.

        If one block fails, the exception's `added` says how many steps went in before it.
        """
        columns = {
            key: np.atleast_1d(rows) if np.ndim(rows) == 0 else rows
            for key, rows in flatten(steps).items()
        }
        given: Array | None = None if priorities is None else np.asarray(priorities, float)
        lengths = {key: len(rows) for key, rows in columns.items()}
        lengths |= {} if given is None else {"priorities": given.size}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"expected one number of steps, got {lengths}")
        count, done = max(lengths.values()), 0
        try:
            while done < count:
                self._make_room(timeout)
                rows = slice(done, min(count, done + self._most_calls - self._calls))
                own = None if given is None else given[rows]
                self._writer.add_many(
                    {key: all[rows] for key, all in columns.items()}, priorities=own
                )
                self._priorities.update(enumerate([] if own is None else own.tolist(), self._calls))
                done = rows.stop
                self._took(rows.stop - rows.start)
        except BaseException as error:
            vars(error)["added"] = done
            raise

    def end_episode(self) -> None:
        """Ends the episode in progress, and sends the steps so far."""
        self._end([0])
        self._writer.end_episode()


class VectorWriter(_Batching):
    """Like `Writer`, for `stepwell.VectorWriter`. From `ShardedReplay.vector_writer`."""

    def __init__(
        self,
        handles: Handles,
        environments: int,
        autoreset: Autoreset,
        block_steps: int,
        max_delay: float,
        in_flight: int,
    ) -> None:
        self._shape: tuple[int, Autoreset] = (whole(environments, "environments"), autoreset)
        super().__init__(handles, block_steps, max_delay, in_flight, max(1, self._shape[0]))
        self._writer = self._stage.vector_writer(*self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return VectorWriter, (self._handles, *self._shape, *self._options)

    def add(
        self,
        steps: Steps,
        *,
        mask: ArrayLike | None = None,
        final_obs: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Adds a call of the environment as it came."""
        self._make_room(timeout)
        self._writer.add(steps, mask=mask, final_obs=final_obs)
        self._took(1)

    def end_episodes(self, mask: ArrayLike) -> None:
        """Ends the episodes in progress where `mask` is true, and sends the steps so far."""
        if np.shape(mask) != self._shape[:1]:
            raise ValueError(f"`mask`: expected {self._shape[0]} flags, got {np.shape(mask)}")
        self._end(np.flatnonzero(mask).tolist())
        self._writer.end_episodes(mask)
