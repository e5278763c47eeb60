"""One replay over several actors."""

import contextlib
import os
import secrets
import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import ray
from numpy.typing import ArrayLike

from stepwell._checkpoints import Checkpoint, Saved, pickled
from stepwell._native import cast
from stepwell._native.replay import split_ids
from stepwell._options import Capacity, Items, Prioritized, Spill, Stacks, StepPriorities, Uniform
from stepwell._replay import Replay
from stepwell._types import (
    Array,
    Autoreset,
    Batch,
    Keys,
    Path,
    Roles,
    Steps,
    flatten,
    local_path,
    seed_or_entropy,
    whole,
)
from stepwell.ray._cluster import (
    FOREVER,
    PASSING,
    PATIENCE,
    UNAVAILABLE,
    Actor,
    Deadline,
    Handles,
    Ref,
    ask,
    require_cluster,
    start,
    this_node,
)
from stepwell.ray._ledger import MANIFESTS, Ledger, Restart
from stepwell.ray._sampler import Sampler
from stepwell.ray._shard import MOST_SHARDS, Shard, shards_of
from stepwell.ray._writers import VectorWriter, Writer

if sys.version_info >= (3, 11):
    from typing import Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack


class ShardSettings(TypedDict, total=False):
    """The arguments of `stepwell.Replay` that a sharded replay takes."""

    capacity: float | Capacity | None
    selector: Uniform | Prioritized | None
    spec: Mapping[str, Any] | None
    stack: Stacks | None
    step_priorities: StepPriorities | None
    min_items: int
    seed: int | None
    share_observations: bool
    roles: Roles | None
    updatable: Keys
    cache: Keys
    compress: Keys
    spill: Spill | None
    chunk_steps: int | None
    save_buffer: int | None


class ShardedReplay:
    """A replay whose steps live in `shards` actors, spread over the nodes, and are sampled as one.

    It may be sent to any task. The actors live until `close`, or until the process that made them
    ends or no handle is left.

    Args:
        shards: How many actors, each with a replay and one thread of its own.
        items: What one sample is, as for `stepwell.Replay`.
        directory: Where checkpoints go, on a file system that every node shares. If it has one, the
            replay starts from that, and so does a shard that dies.
        actor_options: Ray's options for each shard, such as `{"num_cpus": 1}`. Default: no CPU.
        **settings: Those of `stepwell.Replay`. A capacity or a budget is each shard's, and
            `min_items` is over all. The selector is `Uniform` or `Prioritized`.
    """

    def __init__(
        self,
        shards: int,
        items: Items | None = None,
        *,
        directory: Path | None = None,
        actor_options: Mapping[str, Any] | None = None,
        **settings: "Unpack[ShardSettings]",
    ) -> None:
        if not 1 <= whole(shards, "shards") <= MOST_SHARDS:
            raise ValueError(f"`shards`: expected 1 to {MOST_SHARDS}, got {shards}")
        seed = seed_or_entropy(settings.get("seed", 0))
        shared: dict[str, Any] = {**settings, "items": items, "seed": seed}
        _check(shared)
        require_cluster()
        self._directory = None if directory is None else local_path(directory)
        self._rng = np.random.default_rng(seed)
        # Shards find it by name: Ray warns of any handle among a restartable actor's arguments.
        name = f"stepwell-{secrets.token_hex(16)}"
        ledger = start(Ledger, {"num_cpus": 0, "name": name}, shards, node=this_node())
        actors: list[Any] = []
        self._handles = Handles(ledger, actors, shared)
        try:
            ask(FOREVER, ledger.open, self._directory)
            living = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call, unused-ignore]
            nodes = [node["NodeID"] for node in living if node["Resources"].get("CPU")] or [""]
            options = {
                "num_cpus": 0,
                "max_restarts": -1,
                **(actor_options or {}),
                "max_task_retries": 0,
            }
            arguments = (
                name,
                self._directory,
                {**shared, "min_items": 1},
                secrets.randbits(20),
            )
            for index in range(shards):
                actors.append(
                    start(Shard, options, index, *arguments, node=nodes[index % len(nodes)])
                )
            for actor in actors:
                FOREVER.call(actor.status)
        except BaseException:
            self.close()
            raise

    def __getstate__(self) -> dict[str, Any]:
        # Copies in different tasks must not share the rows among the shards alike.
        return vars(self) | {"_rng": np.random.default_rng(self._rng.integers(2**63))}

    def __len__(self) -> int:
        """The items that can be sampled, in the shards that are up."""
        return sum(status.items for status in self._each("status").values())

    def writer(
        self, *, block_steps: int = 256, max_delay: float = 1.0, in_flight: int = 2
    ) -> Writer:
        """A new writer, which at its first step picks a shard, on its own node if there is one.

        It sends a block at `block_steps` steps or 8 MiB, or at the first add after `max_delay`
        seconds. Up to `in_flight` blocks are on their way. Close it, or its last steps may be late.
        """
        return Writer(self._handles, block_steps, max_delay, in_flight)

    def vector_writer(
        self,
        environments: int,
        autoreset: Autoreset,
        *,
        block_steps: int = 4096,
        max_delay: float = 1.0,
        in_flight: int = 2,
    ) -> VectorWriter:
        """Like `writer`, for a vector environment: see `stepwell.Replay.vector_writer`."""
        return VectorWriter(
            self._handles, environments, autoreset, block_steps, max_delay, in_flight
        )

    def sample(self, items: int, *, timeout: float | None = None) -> Batch:
        """One batch, by the sizes and masses that the shards have now. A sampler is faster."""
        return self.sampler(items, ahead=0).next(timeout=timeout)

    def sampler(self, items: int, *, ahead: int = 2, seed: int | None = None) -> Sampler:
        """An endless stream of batches, with `ahead` more on their way. It ends at `close`."""
        return Sampler(
            self._handles, items, ahead, self._rng.integers(2**63) if seed is None else seed
        )

    def update_priorities(
        self, ids: ArrayLike, priorities: ArrayLike, *, timeout: float | None = None
    ) -> int:
        """As in `stepwell.Replay`. Those for a shard that has died since are dropped too."""
        steps, values = _step_ids(ids), cast(priorities, "priorities", np.dtype(float))
        shape = (
            steps.shape[:-1] if self._handles.settings.get("step_priorities") else steps.shape[:1]
        )
        if values.size != np.prod(shape) or not (values >= 0).all():
            raise ValueError(
                f"`priorities`: expected {list(shape)} numbers of 0 or more, got {values}"
            )
        return self._update(steps, None, values.reshape(shape), timeout)

    def update(self, ids: ArrayLike, values: Steps, *, timeout: float | None = None) -> int:
        """As in `stepwell.Replay`. Those for a shard that has died since are dropped too."""
        steps, columns = (
            _step_ids(ids),
            {key: np.asarray(own) for key, own in flatten(values).items()},
        )
        for key, column in columns.items():
            if column.shape[:1] != steps.shape[:1]:
                raise ValueError(f"`{key}`: expected {len(steps)} rows, got shape {column.shape}")
        return self._update(steps, columns, None, timeout)

    def _update(
        self,
        ids: Array,
        columns: dict[str, Array] | None,
        priorities: Array | None,
        timeout: float | None,
    ) -> int:
        deadline = Deadline(timeout, "a shard")
        homes, calls, dropped = shards_of(ids), [], 0
        if homes.max(initial=0) >= len(self._handles.shards):
            raise ValueError("`ids`: expected step ids of this replay, got another's")
        for shard in np.unique(homes).tolist():
            rows = homes == shard
            values = columns and {key: column[rows] for key, column in columns.items()}
            own = None if priorities is None else priorities[rows]
            count = ids[rows].size // 2 if own is None else own.size
            calls.append(
                (count, _Call(self._handles.shards[shard], "update", ids[rows], values, own))
            )
        for count, call in calls:
            try:
                dropped += call.answer(deadline)
            except UNAVAILABLE:
                dropped += count
        return dropped

    def set_beta(self, beta: float) -> None:
        """Changes the exponent of the importance weights."""
        reached = self._each("set_beta", beta)
        ask(FOREVER, self._handles.ledger.set_beta, beta)
        for shard, actor in enumerate(self._handles.shards):
            if shard not in reached:
                actor.catch_up.options(max_task_retries=-1).remote()

    def stats(self) -> dict[str, float]:
        """The sums of `Replay.stats` and `Replay.usage`, with `shards_up` and `lost_steps`."""
        shards, total = self._each("stats"), Counter[str]()
        for stats in shards.values():
            total.update(stats)
        ratio = total["sampled_steps"] / total["inserts"] if total["inserts"] else np.nan
        lost = sum(restart.lost_steps for restart in self.restarts())
        return {**total, "replay_ratio": ratio, "shards_up": len(shards), "lost_steps": lost}

    def restarts(self) -> list[Restart]:
        """Each time that a shard has died and come back, with the steps that were lost."""
        return list(ask(FOREVER, self._handles.ledger.restarts))

    def save(
        self, step: int, parts: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Saved:
        """Has each shard write what has changed, and commits the set with any picklable `parts`.

        It returns when all is on the disk, and the shards serve meanwhile. If one is down or dies,
        the error is a `RuntimeError`, and the checkpoint before still counts. After a
        `TimeoutError`, either may.
        """
        if self._directory is None:
            raise ValueError("`save` needs a replay that was given a `directory`")
        pickles = [(name, pickled(name, own)) for name, own in (parts or {}).items()]
        ledger, step = self._handles.ledger, whole(step, "step")
        deadline = Deadline(timeout, "the shards to save")
        number = ask(deadline, ledger.begin)
        self._until("save", number, deadline)
        saved = self._until("saved", number, deadline)
        ask(deadline, ledger.commit, number, step, pickles)
        self._each("committed", number)
        written, shared = (
            sum(getattr(own, f"bytes_{kind}") for own in saved) for kind in ("written", "shared")
        )
        return Saved(step=step, bytes_written=written, bytes_shared=shared)

    def latest(self) -> Checkpoint | None:
        """The checkpoint that was committed last, for its `step` and your parts."""
        saved = Checkpoint.list(os.path.join(self._directory, MANIFESTS)) if self._directory else []
        return saved[0] if saved else None

    def close(self) -> None:
        """Ends the actors. What has not been saved is gone."""
        actors = [*self._handles.shards, self._handles.ledger]
        ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=30)
        for actor in reversed(actors):
            ray.kill(actor)

    def __enter__(self) -> "ShardedReplay":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _each(self, method: str, *arguments: object) -> dict[int, Any]:
        """The answers of the shards that are up."""
        calls, answers = [_Call(own, method, *arguments) for own in self._handles.shards], {}
        for shard, call in enumerate(calls):
            with contextlib.suppress(*UNAVAILABLE):
                answers[shard] = call.answer(FOREVER)
        if not answers:
            ask(FOREVER, self._handles.ledger.ping)
        return answers

    def _until(self, method: str, number: int, deadline: Deadline = FOREVER) -> list[Any]:
        """Asks each shard until it has an answer."""
        shards, answers = dict(enumerate(self._handles.shards)), []
        while shards:
            for shard, call in [(at, _Call(own, method, number)) for at, own in shards.items()]:
                try:
                    if answer := call.answer(deadline):
                        answers.append(answer)
                        del shards[shard]
                except UNAVAILABLE as error:
                    raise RuntimeError(f"shard {shard} is down, so nothing was saved") from error
            if shards:
                deadline.pause()
        return answers


class _Call:
    """A call that is on its way to a shard, and that is safe to run twice."""

    def __init__(self, shard: Actor, method: str, *arguments: object) -> None:
        self._method, self._arguments = getattr(shard, method), arguments
        self._ref: Ref = self._method.remote(*arguments)

    def answer(self, deadline: Deadline) -> Any:
        """It raises one of `UNAVAILABLE` if the shard is down."""
        try:
            return deadline.get(self._ref)
        except PASSING:
            return deadline.call(self._method, *self._arguments, patience=PATIENCE)


def _check(settings: Mapping[str, Any]) -> None:
    """Refuses what has no meaning over several shards, and what any replay would refuse."""
    for name in ("remove_on_sample", "rate_limit", "identity", "restore", "resume_writers"):
        if settings.get(name):
            raise ValueError(f"a sharded replay does not take `{name}`")
    if getattr(settings["items"], "online", False):
        raise ValueError("a sharded replay has no `online` queue")
    if not isinstance(settings.get("selector"), Uniform | Prioritized | None):
        raise TypeError(f"`selector`: expected Uniform or Prioritized, got {settings['selector']}")
    whole(settings.get("min_items", 1), "min_items")
    trial: dict[str, Any] = {**settings, "spill": None, "min_items": 1}
    Replay(**trial)


def _step_ids(ids: ArrayLike) -> Array:
    array, _, _ = split_ids(ids)
    if array.ndim < 2 or not array.size:
        raise ValueError(
            f"`ids`: expected step ids, u64[B, ..., 2], got {array.dtype}{array.shape}"
        )
    return array
