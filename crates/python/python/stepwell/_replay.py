"""The store of experience."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from stepwell._checkpoints import Checkpoint
from stepwell._declarations import declarations
from stepwell._native import replay as native
from stepwell._options import (
    Capacity,
    Items,
    SamplesPerInsert,
    Selector,
    Spill,
    StepPriorities,
)
from stepwell._positions import Positions
from stepwell._streams import Stream
from stepwell._types import (
    Autoreset,
    Batch,
    Keys,
    Roles,
    Spec,
    Stats,
    Steps,
    Usage,
    autoreset_mode,
    flatten,
    key_list,
    require_type,
    seed_or_entropy,
)
from stepwell._writers import VectorWriter, Writer


@dataclass(frozen=True, kw_only=True)
class Episode:
    """An episode that has ended: its writer's number, its steps and its undiscounted return."""

    writer: int
    length: int
    reward: float


class Replay:
    """A store of experience. Any thread may use it.

    >>> replay = Replay(Windows(4), capacity=1000, seed=7)
    >>> replay.writer().add_many({"reward": np.arange(10.0)})
    >>> replay.sample(16)["reward"].shape
    (16, 4)

    Where a setting takes keys, each is a path such as `"obs/image"` or a whole tree such as
    `"obs"`, and also stands for its twin under `next`.

    Args:
        items: What one sample is: `Transitions` (the default), `Windows` or `Episodes`.
        capacity: A number of steps, or a `Capacity`. Default: everything is kept.
        selector: What chooses the items. Default: `Uniform`.
        spec: The stored dtype of some keys, which asks for the cast: each a dtype, a pair of a
            shape and a dtype, or a Gymnasium space. The first step decides the rest.
        stack: The depth of the frame stack of some keys. Each frame is stored once.
        step_priorities: Gives priorities to steps, and not to items.
        remove_on_sample: Removes each item that is sampled for training.
        min_items: Samples wait until this many are held.
        rate_limit: Makes adds and samples wait for each other.
        seed: The seed of all sampling, or `None` for a different one in each run.
        share_observations: Stores `k` and `next/k` once. An add then checks that each step starts
            where the one before led.
        roles: Other keys for the roles `is_first`, `is_last`, `terminated`, `truncated`, `reward`,
            `step_id`, `mask`, `weight` and `discount`, such as `{"reward": "rew"}`.
        updatable: The keys that `update` may overwrite.
        cache: The same, for values such as latent states, whose updates a checkpoint may leave out.
        compress: The keys to compress without loss.
        spill: Moves old chunks to disk, to keep memory within a budget.
        chunk_steps: The steps in a chunk. By default chunks grow with the replay.
        save_buffer: The most bytes of evicted steps that a save may keep before adds wait for it.
        identity: The nonzero 32-bit number in every step id. Default: random.
        restore: A checkpoint to start from, or `None` to start empty. The replay in it is the one
            named `"replay"`; for another, give `(checkpoint, name)`.
        resume_writers: The names of saved writers that go on with their open episodes. Other open
            episodes are closed as truncated.
    """

    def __init__(
        self,
        items: Items | None = None,
        *,
        capacity: float | Capacity | None = None,
        selector: Selector | None = None,
        spec: Mapping[str, Any] | None = None,
        stack: Mapping[str, int] | None = None,
        step_priorities: StepPriorities | None = None,
        remove_on_sample: bool = False,
        min_items: int = 1,
        rate_limit: SamplesPerInsert | None = None,
        seed: int | None = 0,
        share_observations: bool = True,
        roles: Roles | None = None,
        updatable: Keys = (),
        cache: Keys = (),
        compress: Keys = (),
        spill: Spill | None = None,
        chunk_steps: int | None = None,
        save_buffer: int | None = None,
        identity: int | None = None,
        restore: Checkpoint | tuple[Checkpoint | None, str] | None = None,
        resume_writers: Keys = (),
    ) -> None:
        if not (capacity is None or isinstance(capacity, Capacity)):
            capacity = Capacity(steps=capacity)
        for name, value, kind in [
            ("stack", stack, Mapping),
            ("roles", roles, Mapping),
            ("spec", spec, Mapping),
            ("step_priorities", step_priorities, StepPriorities),
            ("rate_limit", rate_limit, SamplesPerInsert),
            ("spill", spill, Spill),
        ]:
            if value is not None:
                require_type(value, kind, name)
        saved, name = restore if isinstance(restore, tuple) else (restore, "replay")
        if saved is not None:
            require_type(saved, Checkpoint, "restore")
        self._roles: dict[str, Any] = dict(roles or {})
        compressed = key_list(compress, "compress")
        settings = {
            "items": items,
            "capacity": capacity,
            "selector": selector,
            "stack": list(flatten(stack or {}).items()),
            "step_priorities": step_priorities,
            "remove_on_sample": remove_on_sample,
            "min_items": min_items,
            "rate_limit": rate_limit,
            "seed": seed_or_entropy(seed),
            "share_observations": share_observations,
            "roles": list(self._roles.items()),
            "updatable": key_list(updatable, "updatable"),
            "cache": key_list(cache, "cache"),
            "compress": compressed,
            "spill": spill,
            "chunk_steps": chunk_steps,
            "save_buffer": save_buffer,
            "identity": identity,
            "resume_writers": key_list(resume_writers, "resume_writers"),
        }
        self._native = native.Replay(
            settings,
            list(declarations(spec or {})),
            is_heavy=bool(spill or compressed or getattr(items, "hindsight", None)),
            restore=None if saved is None else (saved._native, name),
        )

    def __len__(self) -> int:
        """The items that can be sampled."""
        return len(self._native)

    def __repr__(self) -> str:
        return f"<stepwell.Replay of {len(self)} items>"

    def __reduce__(self) -> Any:
        raise TypeError("a Replay cannot be pickled: give it to `Checkpoints.save` as a part")

    @property
    def spec(self) -> Spec | None:
        """The shape and dtype of each key of a step, by path. `None` before the first step."""
        return self._native.spec()

    @property
    def identity(self) -> int:
        """The number in the upper half of each step id's first word."""
        return self._native.identity()

    def writer(self, name: str | None = None) -> Writer:
        """A new writer: make one for each actor. A `name` lets a restored replay resume it."""
        return Writer(self._native.writer(name))

    def vector_writer(
        self, environments: int, autoreset: Autoreset, name: str | None = None
    ) -> VectorWriter:
        """A new writer for a vector environment.

        `autoreset` is Gymnasium's `envs.metadata["autoreset_mode"]`, or `"NextStep"`, `"SameStep"`
        or `"Disabled"`.
        """
        mode = autoreset_mode(autoreset)
        ends = [self._roles.get(role, role) for role in ("is_last", "terminated", "truncated")]
        return VectorWriter(self._native.vector_writer(environments, mode, name), ends)

    def sample(self, items: int, *, timeout: float | None = None) -> Batch:
        """Draws a batch for training, and waits until it can, for at most `timeout` seconds.

        The batch has the steps' keys and `step_id`. Its arrays are yours to keep and to write to.
        """
        return self._native.sample(items, timeout)

    def sampler(
        self,
        items: int,
        *,
        ahead: int = 0,
        threads: int = 1,
        seed: int | None = None,
        evaluation: bool = False,
    ) -> Stream:
        """An endless stream of batches, which ends when the replay is closed.

        A background thread gathers up to `ahead` more, each on up to `threads` threads. Batches for
        `evaluation` pass the rate limit and the online queue, remove nothing and are not counted.
        """
        return Stream(self._native.sampler(items, ahead, threads, seed, evaluation))

    def update(self, ids: ArrayLike, values: Steps, *, timeout: float | None = None) -> int:
        """Overwrites `updatable` keys of the steps in a batch's `step_id`, or any part of it.

        Returns how many steps were dropped because they have been evicted.
        """
        return self._native.update(ids, values, timeout)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """Sets a priority for each item of a `step_id`, or with `step_priorities` for each step.

        Returns how many were dropped because they have been evicted.
        """
        return self._native.update_priorities(ids, priorities)

    def set_beta(self, beta: float) -> None:
        """Changes the exponent of the importance weights."""
        self._native.set_beta(beta)

    def positions(
        self, keys: Keys | None = None, *, stack: Mapping[str, int] | None = None
    ) -> Positions:
        """The steps by position, with only these `keys`, and `stack` in place of the replay's."""
        require_type(stack or {}, Mapping, "stack")
        stacks = None if stack is None else list(flatten(stack).items())
        return Positions(self._native, (None if keys is None else key_list(keys), stacks))

    def stats(self) -> Stats:
        """What it holds, and its counts since it was first made. Waits are in seconds."""
        return self._native.stats()

    def usage(self) -> Usage:
        """The bytes that it takes: `memory` with its parts, and `disk`."""
        return self._native.usage()

    def take_finished_episodes(self) -> list[Episode]:
        """The episodes that have ended since the last call, oldest first: at most 4,096."""
        finished = self._native.take_finished_episodes()
        return [Episode(writer=w, length=n, reward=r) for w, n, r in finished]

    def append(self, other: "Replay") -> None:
        """Copies in the steps that `other` holds, with their episode ends."""
        require_type(other, Replay, "other")
        self._native.append(other._native)

    def clear(self) -> None:
        """Evicts every step. Writers stay open."""
        self._native.clear()

    def close(self) -> None:
        """Makes every add and sample raise `ClosedError`, those that are waiting too."""
        self._native.close()
