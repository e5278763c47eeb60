"""Sampling several shards as one replay."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray

from stepwell._native import ClosedError
from stepwell._types import Array, Batch, nest, whole
from stepwell.ray._cluster import (
    UNAVAILABLE,
    Deadline,
    Handles,
    LostError,
    Ref,
    ask,
    require_cluster,
)
from stepwell.ray._shard import Status

#: The age, in seconds, at which a shard that no batch has needed is asked for its status.
_REFRESH = 0.1
_MOST_ITEMS, _MOST_AHEAD = 1 << 28, 1 << 16


@dataclass
class _Draw:
    """One batch on its way."""

    #: The rows that no shard has been asked for.
    missing: int
    #: Each a shard, the rows asked of it, and its answer.
    asked: deque[tuple[int, int, Ref]] = field(default_factory=deque)
    parts: list[tuple[Status, dict[str, Array]]] = field(default_factory=list)


class Sampler:
    """An endless iterator of batches. From `ShardedReplay.sampler`.

    It may be sent to any task, where it starts anew. It is for one thread.
    """

    def __init__(self, handles: Handles, items: int, ahead: int, seed: Any) -> None:
        if not 1 <= whole(items, "items") <= _MOST_ITEMS:
            raise ValueError(f"`items`: expected 1 to {_MOST_ITEMS}, got {items}")
        if whole(ahead, "ahead") > _MOST_AHEAD:
            raise ValueError(f"`ahead`: expected at most {_MOST_AHEAD}, got {ahead}")
        self._handles, self._items, self._ahead = handles, int(items), int(ahead)
        self._seed, self._rng = seed, np.random.default_rng(seed)
        #: Each shard's last status, or `None` while it is down, and when that came.
        self._known: list[Status | None] = [None] * len(handles.shards)
        self._heard = [-math.inf] * len(handles.shards)
        self._queries: dict[int, Ref] = {}
        self._flight: deque[_Draw] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self._handles, self._items, self._ahead, self._seed)

    def __iter__(self) -> "Sampler":
        return self

    def __next__(self) -> Batch:
        try:
            return self.next()
        except LostError:
            raise
        except ClosedError:
            raise StopIteration from None

    def next(self, *, timeout: float | None = None) -> Batch:
        """The next batch. After a `TimeoutError` nothing is lost, and it may be asked again."""
        require_cluster()
        deadline = Deadline(timeout, "items")
        self._refresh(deadline)
        self._flight.extend(_Draw(self._items) for _ in range(len(self._flight), self._ahead + 1))
        for draw in self._flight:
            self._ask(draw)
        draw = self._flight[0]
        while draw.asked or draw.missing:
            if draw.asked:
                self._receive(draw, deadline)
            elif not self._ask(draw):
                ask(deadline, self._handles.ledger.ping)
                deadline.pause()
                self._refresh(deadline, everything=True)
        return nest(self._join(self._flight.popleft().parts))

    def _living(self) -> list[Status]:
        return [status for status in self._known if status]

    def _request(self, shard: int, items: int) -> Ref:
        entry_priority = max((status.entry_priority for status in self._living()), default=0.0)
        return self._handles.shards[shard].sample.remote(items, entry_priority)

    def _answer(self, shard: int, ref: Ref, deadline: Deadline) -> dict[str, Array] | None:
        batch: dict[str, Array] | None
        try:
            self._known[shard], batch = deadline.get(ref)
        except UNAVAILABLE:
            self._known[shard], batch = None, None
        self._heard[shard] = time.monotonic()
        return batch

    def _refresh(self, deadline: Deadline, everything: bool = False) -> None:
        """Asks the shards whose status is old, and waits only if there is nothing to go by."""
        waits, now = everything or -math.inf in self._heard, time.monotonic()
        busy = {shard for draw in self._flight for shard, _, _ in draw.asked}
        for shard, heard in enumerate(self._heard):
            if shard not in self._queries and (
                waits or (now - heard > _REFRESH and shard not in busy)
            ):
                self._queries[shard] = self._request(shard, 0)
        refs = list(self._queries.values())
        ready = set(
            refs if waits or not refs else ray.wait(refs, num_returns=len(refs), timeout=0)[0]
        )
        for shard in [shard for shard, ref in self._queries.items() if ref in ready]:
            try:
                self._answer(shard, self._queries[shard], deadline)
            except TimeoutError:
                raise
            except Exception:
                del self._queries[shard]
                raise
            del self._queries[shard]

    def _ask(self, draw: _Draw) -> bool:
        """Shares the missing rows among the shards, if there is enough to sample."""
        held = sum(status.items for status in self._living())
        if not draw.missing or held < max(1, self._handles.settings.get("min_items", 1)):
            return False
        masses = np.array(
            [(s.infinite, s.total, s.items) if s else (0, 0, 0) for s in self._known], float
        )
        shares = next(own for own in masses.T if own.any())
        counts, draw.missing = self._rng.multinomial(draw.missing, shares / shares.sum()), 0
        for shard in np.flatnonzero(counts).tolist():
            draw.asked.append((shard, int(counts[shard]), self._request(shard, int(counts[shard]))))
        return True

    def _receive(self, draw: _Draw, deadline: Deadline) -> None:
        shard, count, ref = draw.asked[0]
        try:
            batch = self._answer(shard, ref, deadline)
        except TimeoutError:
            raise
        except Exception:
            self._flight.popleft()
            raise
        draw.asked.popleft()
        if batch and (status := self._known[shard]):
            draw.parts.append((status, batch))
        else:
            draw.missing += count

    def _join(self, parts: list[tuple[Status, dict[str, Array]]]) -> dict[str, Array]:
        """Shuffles the rows, pads episodes alike, and makes the weights those of one replay."""
        batch = {}
        for key, first in parts[0][1].items():
            shapes = {part[key].shape[1:] for _, part in parts}
            batch[key] = np.empty((self._items, *max(shapes)), first.dtype)
            if len(shapes) > 1:
                batch[key][...] = "" if first.dtype == object else 0
        order = self._rng.permutation(self._items)
        least = min(status.least for status in [*self._living(), *(own for own, _ in parts)])
        weight = (self._handles.settings.get("roles") or {}).get("weight", "weight")
        for status, part in parts:
            rows, order = np.split(order, [len(next(iter(part.values())))])
            for key, column in part.items():
                target = batch[key][:, : column.shape[1]] if column.ndim > 1 else batch[key]
                target[rows] = column
            if status.beta and status.total and not status.infinite:
                batch[weight][rows] *= (least / status.least) ** status.beta
        return batch
