"""The one actor that knows the whole: which checkpoint counts, and what each restart lost.

No step and no sample passes through it. A caller that got no answer asks again, so each method
is safe to run twice.
"""

import logging
import os
import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from stepwell._checkpoints import Checkpoints, Saving

#: The folder of the manifests, and the part in each that names the shards' checkpoints.
MANIFESTS, PART = "manifests", "stepwell.ray"
VERSION = 1
SPOILT_SAVE = "a shard restarted, or another save began, during this save"


@dataclass(frozen=True, kw_only=True)
class Restart:
    """A shard died, and went back to the checkpoint of `step`, or to nothing if that is `None`.

    `lost_steps` is exact once every writer of that shard has flushed or closed.
    """

    shard: int
    step: int | None
    lost_steps: int


@dataclass
class _Life:
    """One process of a shard."""

    process: str
    node: str
    step: int | None
    #: The steps of each writer that it restored.
    restored: dict[str, int] = field(default_factory=dict)
    #: For each writer, from where to where it has confirmed steps.
    confirmed: dict[str, tuple[int, int]] = field(default_factory=dict)


class Ledger:
    def __init__(self, shards: int) -> None:
        self._lives: list[list[_Life]] = [[] for _ in range(shards)]
        #: The shard of each open writer, and how many each shard has.
        self._homes: dict[str, int] = {}
        self._writers: Counter[int] = Counter()
        self._spec: dict[str, Any] | None = None
        self._beta: float | None = None
        self._manifests: Checkpoints | None = None
        #: The number and the step of the checkpoint that counts, and the number of the last begun.
        self._committed: tuple[int, int | None] = (0, None)
        self._begun = 0
        self._is_spoilt = False

    def open(self, directory: str | None) -> None:
        if directory is None or self._manifests:
            return
        manifests = Checkpoints(os.path.join(directory, MANIFESTS), keep=1)
        if saved := manifests.latest():
            record, count = saved[PART], len(self._lives)
            if record["version"] > VERSION:
                manifests.close()
                raise ValueError(f"`{directory}` has format {record['version']}: upgrade stepwell")
            if record["shards"] != count:
                manifests.close()
                raise ValueError(f"`shards`: expected the {record['shards']} saved, got {count}")
            self._committed, self._begun = (record["number"], saved.step), record["number"]
        self._manifests = manifests

    def close(self) -> None:
        if self._manifests:
            self._manifests.close()

    def ping(self) -> None:
        """Asking this raises once the replay is closed."""

    def starting(self) -> tuple[int, int | None]:
        """The checkpoint that a shard is to start from. No save in progress may take its place."""
        self._is_spoilt = True
        return self._committed

    def started(
        self,
        shard: int,
        process: str,
        node: str,
        step: int | None,
        restored: dict[str, int],
        spec: Any,
    ) -> tuple[int, float | None]:
        """Which life of the shard this is, and the exponent of the weights if that was changed."""
        lives, self._spec = self._lives[shard], self._spec or spec
        if lives and lives[-1].process == process:
            return len(lives) - 1, self._beta
        lives.append(_Life(process, node, step, restored))
        if len(lives) > 1:
            lost = self._restart(shard, len(lives) - 1).lost_steps
            message = "shard %d restarted from %s, and lost at least %d steps"
            origin = "nothing" if step is None else f"step {step}"
            logging.getLogger("stepwell.ray").warning(message, shard, origin, lost)
        return len(lives) - 1, self._beta

    def admit(self, writer: str, node: str, spec: dict[str, Any]) -> int:
        """The shard for a new writer: of those on its node if there are any, the least busy."""
        if writer in self._homes:
            return self._homes[writer]
        self._spec = self._spec or spec
        for key in sorted(self._spec.keys() | spec.keys()):
            if (expected := self._spec.get(key)) != (got := spec.get(key)):
                raise ValueError(f"`{key}`: expected {expected}, as other writers have, got {got}")
        lives = self._lives
        shard = min(
            range(len(lives)), key=lambda s: (lives[s][-1].node != node, self._writers[s], s)
        )
        self._homes[writer] = shard
        self._writers[shard] += 1
        return shard

    def confirm(
        self, shard: int, writer: str, ranges: dict[int, tuple[int, int]], is_last: bool
    ) -> None:
        """Takes note of the steps of a writer that each life of its shard has confirmed."""
        for life, steps in ranges.items():
            self._lives[shard][life].confirmed[writer] = steps
        if is_last and self._homes.pop(writer, None) is not None:
            self._writers[shard] -= 1

    def set_beta(self, beta: float) -> None:
        self._beta = beta

    def beta(self) -> float | None:
        return self._beta

    def restarts(self) -> list[Restart]:
        counts = enumerate(map(len, self._lives))
        return [self._restart(shard, life) for shard, count in counts for life in range(1, count)]

    def _restart(self, shard: int, life: int) -> Restart:
        before, after = self._lives[shard][life - 1 : life + 1]
        lost = sum(
            max(0, end - max(start, after.restored.get(writer, 0)))
            for writer, (start, end) in before.confirmed.items()
        )
        return Restart(shard=shard, step=after.step, lost_steps=lost)

    def begin(self) -> int:
        """The number of a new checkpoint. Any that was begun before can no longer be committed."""
        self._begun, self._is_spoilt = self._begun + 1, False
        return self._begun

    def commit(self, number: int, step: int, pickles: list[tuple[str, bytes]]) -> None:
        if self._committed[0] == number:
            return
        if self._is_spoilt or number != self._begun or not self._manifests:
            raise RuntimeError(SPOILT_SAVE)
        record = {"version": VERSION, "shards": len(self._lives), "number": number}
        parts = [*pickles, (PART, pickle.dumps(record, protocol=5))]
        Saving(self._manifests._native.save(step, [], [], parts, None)).wait()
        self._committed = (number, step)
