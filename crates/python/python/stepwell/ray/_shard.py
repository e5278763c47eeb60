"""The actor that holds one native replay. It has one thread, and no call of it waits."""

import contextlib
import logging
import os
import sys
import time
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import ray

from stepwell._checkpoints import Checkpoints, Saved, Saving
from stepwell._native import UsageWarning
from stepwell._native.replay import split_ids, with_identity
from stepwell._replay import Replay
from stepwell._types import Array, Steps, flatten
from stepwell._writers import Writer
from stepwell.ray._cluster import FOREVER, ask, this_node
from stepwell.ray._ledger import MANIFESTS, SPOILT_SAVE

#: In place of the replay's identity, a step id has its shard, and below that a tag of the shard's
#: life. A restarted shard makes some ids again, and the tag keeps late updates off them.
_TAG_BITS = 20
MOST_SHARDS = 1 << (32 - _TAG_BITS)
_TAGS = (1 << _TAG_BITS) - 1


def shards_of(ids: Array) -> Array:
    """The shard of each row of step ids. Padding has none, and is 0."""
    _, identities, _ = split_ids(ids)
    return np.asarray(identities.reshape(len(ids), -1).max(axis=1, initial=0) >> _TAG_BITS)


class Status(NamedTuple):
    """What a sampler must know of a shard. Under `Uniform`, every item has a mass of 1."""

    life: int
    items: int
    total: float
    least: float
    infinite: int
    entry_priority: float
    beta: float


class Block(NamedTuple):
    """Some steps of one writer, as they travel."""

    number: int
    #: The writer's steps so far, these included.
    total: int
    steps: dict[str, Array]
    #: The environment and the length of each run of rows.
    runs: list[tuple[int, int]]
    #: NaN where none was given.
    priorities: Array | None
    #: The environments whose episodes end here.
    ends: list[int]
    is_last: bool


@dataclass
class _Source:
    """One remote writer: its last block, its steps so far, and a writer for each environment."""

    block: int = 0
    total: int = 0
    lanes: dict[int, Writer] = field(default_factory=dict)


class Shard:
    def __init__(
        self,
        index: int,
        ledger: str,
        directory: str | None,
        settings: Mapping[str, Any],
        salt: int,
    ) -> None:
        self._arguments = (index, ledger, directory, settings, salt)
        self._failure: Exception | None = None
        self._checkpoints: Checkpoints | None = None
        self._try_to_start()

    def _try_to_start(self) -> None:
        # A shard that failed to start says why to every caller. Ray would only try again.
        try:
            self._start(*self._arguments)
            self._failure = None
        except Exception as error:  # noqa: BLE001
            self._failure = error

    def _start(
        self,
        index: int,
        name: str,
        directory: str | None,
        settings: Mapping[str, Any],
        salt: int,
    ) -> None:
        ledger = self._ledger = ray.get_actor(name)
        (number, step), saved = ask(FOREVER, ledger.starting), None
        if directory is not None:
            self._checkpoints = self._checkpoints or _open(directory, index)
            saved = next((own for own in self._checkpoints.list() if own.step == number), None)
            if number and saved is None:
                raise OSError(
                    f"`{self._checkpoints.directory}` lacks the checkpoint of step {step}"
                )
            self._checkpoints._native.retain(number, number)
        seed = int(np.random.SeedSequence([settings.get("seed", 0), index]).generate_state(1)[0])
        self._replay = Replay(**{**settings, "seed": seed, "restore": saved})
        positions: dict[str, tuple[int, int]] = saved["writers"] if saved else {}
        self._sources = {name: _Source(*position) for name, position in positions.items()}
        totals = {name: source.total for name, source in self._sources.items()}
        process = uuid.uuid4().hex
        self._life, beta = ask(
            FOREVER, ledger.started, index, process, this_node(), step, totals, self._replay.spec
        )

        self._tag = index << _TAG_BITS | (salt + self._life) % _TAGS + 1
        self._id_key = self._replay._native.key("step_id")
        self._by_step, self._entry_priority = settings.get("step_priorities"), 0.0
        self._saving: Saving | None = None
        self._beta = getattr(settings.get("selector"), "beta", None)
        changed = saved["beta"] if saved and beta is None else beta
        if self._beta is not None and changed is not None:
            self.set_beta(changed)

    def _check(self) -> None:
        if isinstance(self._failure, OSError):  # The file system may have come back.
            self._try_to_start()
        if self._failure:
            raise self._failure

    def status(self) -> Status:
        self._check()
        items = len(self._replay)
        total, least, infinite, entry = self._replay._native.masses() or (items, 1.0, 0, 1.0)
        return Status(self._life, items, total, least, infinite, entry, self._beta or 0.0)

    def stats(self) -> dict[str, object]:
        self._check()
        return {**self._replay.stats(), **self._replay.usage()}

    def add(self, writer: str, life: int, confirmed: int, block: Block) -> list[str] | None:
        """Takes a block once, in its turn. The writer is done with those to `confirmed`.

        Returns the warnings for the writer's process to give, or `None` if it is not its turn.
        """
        self._check()
        source = self._sources.setdefault(writer, _Source())
        if life != self._life or block.number > max(source.block, confirmed) + 1:
            return None
        if block.number <= source.block:
            return []
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", UsageWarning)
            self._take(source, block)
        return [str(warning.message) for warning in given if warning.category is UsageWarning]

    def _take(self, source: _Source, block: Block) -> None:
        if block.number > source.block + 1:  # No item may span the gap.
            source.lanes.clear()
        priorities, start = self._priorities(block), 0
        for lane, count in block.runs:
            if lane not in source.lanes:
                source.lanes[lane] = self._replay.writer()
            rows, start = slice(start, start + count), start + count
            steps = {key: column[rows] for key, column in block.steps.items()}
            source.lanes[lane].add_many(
                steps, priorities=None if priorities is None else priorities[rows]
            )
        for lane in source.lanes.keys() & block.ends:
            source.lanes[lane].end_episode()
        if block.is_last:
            source.lanes.clear()
        source.block, source.total = block.number, block.total

    def _priorities(self, block: Block) -> Array | None:
        """Those not given are the largest of all shards, as far as samplers have told of it."""
        masses = self._replay._native.masses()
        if masses is None or (self._by_step and block.priorities is None):
            return block.priorities if masses else None
        default = self._by_step.initial if self._by_step else max(masses[3], self._entry_priority)
        if block.priorities is None:
            return np.full(sum(count for _, count in block.runs), default)
        return np.where(np.isnan(block.priorities), default, block.priorities)

    def sample(self, items: int, entry_priority: float) -> tuple[Status, dict[str, Array] | None]:
        """Its status, and a flat batch if it has any items and some were asked for."""
        status, self._entry_priority = self.status(), max(self._entry_priority, entry_priority)
        if not (items and status.items):
            return status, None
        batch = flatten(self._replay.sample(items, timeout=0))
        batch[self._id_key] = with_identity(batch[self._id_key], self._tag)
        return status, batch

    def update(self, ids: Array, values: Steps | None, priorities: Array | None) -> int:
        """Returns how many were dropped."""
        self._check()
        _, tags, _ = split_ids(ids)
        stale = (tags != self._tag) & (tags != 0)
        ids = with_identity(ids, self._replay.identity)
        ids[stale] = 0
        if priorities is None:
            return int(stale.sum()) + self._replay.update(ids, values or {})
        count = stale.sum() if self._by_step else stale.reshape(len(ids), -1).any(axis=1).sum()
        return int(count) + self._replay.update_priorities(ids, priorities)

    def set_beta(self, beta: float) -> None:
        self._check()
        self._replay.set_beta(beta)
        self._beta = beta

    def catch_up(self) -> None:
        """Takes the exponent from the ledger, after a `set_beta` that did not get here."""
        self.set_beta(ask(FOREVER, self._ledger.beta))

    def save(self, number: int) -> bool:
        """Starts a save, unless one is still being written."""
        self._check()
        if self._checkpoints is None or self._checkpoints.is_saving:
            return False
        writers = {name: (source.block, source.total) for name, source in self._sources.items()}
        parts = {"replay": self._replay, "writers": writers, "beta": self._beta}
        self._saving = self._checkpoints.save(number, parts)
        return True

    def saved(self, number: int) -> Saved | None:
        """The outcome of that save, once there is one."""
        self._check()
        if self._saving and not self._saving.is_finished:
            return None
        if self._saving is None or self._saving.wait().step != number:
            raise RuntimeError(SPOILT_SAVE)
        return self._saving.wait()

    def committed(self, number: int) -> None:
        """The checkpoints before that one are needed no more."""
        if self._checkpoints and not self._checkpoints.is_saving:
            self._checkpoints._native.retain(number, sys.maxsize)

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()


def _open(directory: str, index: int) -> Checkpoints:
    if not os.path.isdir(os.path.join(directory, MANIFESTS)):
        raise FileNotFoundError(f"`{directory}` must be on a file system that every node shares")
    # The ledger has the set's lock, so only this shard's last process can have its directory's. On
    # a node that was lost, that lasts as long as the file system's lease, which may be minutes.
    path = os.path.join(directory, f"shard-{index}")
    attempts = 0
    while True:
        with contextlib.suppress(BlockingIOError):
            return Checkpoints(path, keep=sys.maxsize)
        attempts += 1
        if attempts % 300 == 10:
            logging.getLogger("stepwell.ray").warning(
                "shard %d waits for the lock on %s", index, path
            )
        time.sleep(0.1)
