"""The store of experience."""

import copy
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from stepwell._checkpoints import Checkpoint
from stepwell._declarations import declarations, from_note, to_note
from stepwell._native import replay as native
from stepwell._native import warn
from stepwell._options import (
    Capacity,
    Items,
    SamplesPerInsert,
    Selector,
    Spill,
    Stacks,
    StepPriorities,
    stack_list,
)
from stepwell._outputs import Framework, converter, destinations
from stepwell._positions import Positions
from stepwell._shared import SharedReplay
from stepwell._streams import Stream
from stepwell._types import (
    END_ROLES,
    Array,
    Autoreset,
    Batch,
    Keys,
    Path,
    Roles,
    Spec,
    Stats,
    Steps,
    Usage,
    autoreset_mode,
    chosen_keys,
    key_list,
    local_path,
    require_type,
    seed_or_entropy,
)
from stepwell._writers import VectorWriter, Writer

_Self = TypeVar("_Self", bound="Replay")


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
        items: What one sample is: `Transitions` (the default), `Windows`, `Episodes` or `Offsets`.
        capacity: A number of steps, or a `Capacity`. Default: everything is kept.
        selector: What chooses the items. Default: `Uniform`.
        spec: The stored dtype of some keys, which asks for the cast: each a dtype, a pair of a
            shape and a dtype, or a Gymnasium space. The first step decides the rest.
        stack: The frame stack of some keys: a depth, or a `Stack`. Each frame is stored once.
        step_priorities: Gives priorities to steps, and not to items.
        remove_on_sample: Removes each item that is sampled for training.
        min_items: Samples wait until this many are held.
        rate_limit: Makes adds and samples wait for each other.
        seed: The seed of all sampling, or `None` for a different one in each run.
        share_observations: Stores `k` and `next/k` once. An add then checks that each step starts
            where the one before led.
        roles: Other keys for the roles `is_first`, `is_last`, `terminated`, `truncated`, `reward`,
            `step_id`, `mask`, `weight` and `discount`, such as `{"reward": "rew"}`. With `None`,
            a key that has a role's name is plain data.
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
        stack: Stacks | None = None,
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
        for name, value, kind in [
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
        declared = list(declarations(spec or {}))
        settings = {
            "items": items,
            "capacity": _capacity(capacity),
            "selector": selector,
            "stack": stack_list(stack),
            "step_priorities": step_priorities,
            "remove_on_sample": remove_on_sample,
            "min_items": min_items,
            "rate_limit": rate_limit,
            "seed": seed_or_entropy(seed),
            "share_observations": share_observations,
            "roles": list((roles or {}).items()),
            "updatable": key_list(updatable, "updatable"),
            "cache": key_list(cache, "cache"),
            "compress": key_list(compress, "compress"),
            "spill": spill,
            "chunk_steps": chunk_steps,
            "save_buffer": save_buffer,
            "identity": identity,
            "resume_writers": key_list(resume_writers, "resume_writers"),
            "note": to_note(declared),
        }
        if saved is None:
            self._native = native.Replay(settings, declared)
        else:
            self._native = native.Replay.restore(settings, declared, saved._native, name)
        #: No file holds a function, so a pickle has it beside the replay's bytes.
        self._hindsight_reward = getattr(getattr(items, "hindsight", None), "reward", None)

    @classmethod
    def load(
        cls: type[_Self],
        source: Path | Checkpoint | tuple[Checkpoint, str],
        *,
        hindsight_reward: Callable[[Batch], ArrayLike] | None = None,
        selector: Selector | None = None,
        capacity: float | Capacity | None = None,
        spill: Spill | None = None,
        resume_writers: Keys = (),
    ) -> _Self:
        """The replay that `save` wrote, with its settings.

        It gives the batches that the original would. Nothing is unpickled.

        Args:
            source: The file. Or a checkpoint, as for `restore`, whose settings are then used too.
            hindsight_reward: The `reward` of its `Hindsight`. A file cannot hold a function.
            selector: In place of the saved one. Needed if that was a Rust program's own.
            capacity: In place of the saved one.
            spill: In place of the saved one.
            resume_writers: The names of saved writers that go on with their open episodes. Other
                open episodes are closed as truncated when the replay gets its first writer.
        """
        if isinstance(source, Checkpoint | tuple):
            checkpoint, name = source if isinstance(source, tuple) else (source, "replay")
            require_type(checkpoint, Checkpoint, "source")
            saved = native.SavedReplay.in_checkpoint(checkpoint._native, name)
        else:
            saved = native.SavedReplay.open(local_path(source, "source"))
        if not (hindsight_reward is None or callable(hindsight_reward)):
            raise TypeError(f"`hindsight_reward`: expected a function, got {hindsight_reward!r}")
        if spill is not None:
            require_type(spill, Spill, "spill")
        return cls._read(
            saved,
            hindsight_reward=hindsight_reward,
            selector=selector,
            capacity=_capacity(capacity),
            spill=spill,
            resume_writers=key_list(resume_writers, "resume_writers"),
        )

    @classmethod
    def _read(cls: type[_Self], saved: native.SavedReplay, **settings: Any) -> _Self:
        replay = cls.__new__(cls)
        replay._native = native.Replay.load(settings, from_note(saved.note()), saved)
        replay._hindsight_reward = settings.get("hindsight_reward")
        return replay

    @classmethod
    def _from_bytes(cls: type[_Self], file: Array, **settings: Any) -> _Self:
        return cls._read(native.SavedReplay.from_bytes(file), **settings)

    def _to_bytes(self) -> Array:
        return self._native.to_bytes()

    def save(self, path: Path) -> None:
        """Writes the steps, settings, priorities and random state to one file, for `load`.

        The file is replaced whole or not at all, and no second copy is made in memory. To save
        often, or in the background, use `Checkpoints`, which writes only what has changed.
        """
        self._native.save(local_path(path, "path"))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self._to_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = self._from_bytes(state["_native"], hindsight_reward=state["_hindsight_reward"])
        vars(self).update(state, _native=loaded._native)

    def __deepcopy__(self: _Self, memo: dict[int, Any]) -> _Self:
        copied = memo[id(self)] = type(self).__new__(type(self))
        state = self.__getstate__()
        memo[id(state["_native"])] = state["_native"]  # Those bytes are a copy already.
        copied.__setstate__(copy.deepcopy(state, memo))
        return copied

    def __len__(self) -> int:
        """The items that can be sampled."""
        return len(self._native)

    def __repr__(self) -> str:
        return f"<stepwell.Replay of {self._native.summary()}>"

    def describe(self) -> str:
        """A table of its keys and their bytes, with its settings, as `stepwell inspect` prints."""
        return self._native.describe()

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
        mode, ends = autoreset_mode(autoreset), [self._native.key(role) for role in END_ROLES]
        return VectorWriter(self._native.vector_writer(environments, mode, name), ends)

    def sample(
        self,
        items: int,
        *,
        timeout: float | None = None,
        keys: Keys | None = None,
        to: Framework = "numpy",
        device: Any = None,
        pin_memory: bool = False,
        out: Batch | None = None,
    ) -> Batch:
        """Draws a batch for training, and waits until it can, for at most `timeout` seconds.

        The batch has the steps' keys and `step_id`. Its arrays are yours to keep and to write to.

        Args:
            keys: Reads only these keys, or trees of keys. List `next` and `step_id` too, if needed.
            to: Whose arrays it has. Torch's are no copy. Strings are always NumPy's.
            device: Where torch's or JAX's arrays go. Torch's `step_id` stays on the CPU.
            pin_memory: Pins torch's tensors, so that a copy to a GPU does not block.
            out: A batch to fill and to return, such as an earlier one: contiguous NumPy arrays or
                torch tensors on the CPU. Only its keys are read.
        """
        if out is None:
            listed, convert = chosen_keys(keys), converter(to, device, pin_memory)
            return self._native.sample(items, timeout, listed, convert)
        if keys is not None or device is not None or pin_memory:
            raise ValueError(
                "`out` has its own keys and memory: give no `keys`, `device` or `pin_memory`"
            )
        self._native.sample_into(items, timeout, destinations(out))
        return out

    def sampler(
        self,
        items: int,
        *,
        ahead: int = 0,
        threads: int = 1,
        seed: int | None = None,
        evaluation: bool = False,
        keys: Keys | None = None,
        to: Framework = "numpy",
        device: Any = None,
        pin_memory: bool = False,
    ) -> Stream:
        """An endless stream of batches, which ends when the replay is closed.

        A background thread gathers up to `ahead` more, each on up to `threads` threads. Batches for
        `evaluation` pass the rate limit and the online queue, remove nothing and are not counted.
        The other arguments are as for `sample`.
        """
        listed, convert = chosen_keys(keys), converter(to, device, pin_memory)
        sampler = self._native.sampler(items, ahead, threads, seed, evaluation, listed, convert)
        return Stream(sampler, self._native)

    def share(self, directory: Path | None = None) -> SharedReplay:
        """A handle through which this machine's other processes add and sample. Needs Linux.

        It is shared through a private folder in `directory`, by default the temporary one, until
        the handle is closed or the replay is gone. Further calls give handles to that same folder.
        """
        return SharedReplay._of(self._native, directory)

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

    def priorities(self, ids: ArrayLike) -> Array:
        """What `update_priorities` would overwrite: NaN for those that have been evicted."""
        return self._native.priorities(ids)

    def set_beta(self, beta: float) -> None:
        """Changes the exponent of the importance weights."""
        self._native.set_beta(beta)

    def positions(self, keys: Keys | None = None, *, stack: Stacks | None = None) -> Positions:
        """The steps by position, with only these `keys`, and `stack` in place of the replay's."""
        return Positions(self._native.positions(chosen_keys(keys), stack_list(stack)))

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


def _capacity(capacity: float | Capacity | None) -> Capacity | None:
    if capacity is None or isinstance(capacity, Capacity):
        return capacity
    return Capacity(steps=capacity)


def _copy_for_another_process(replay: Replay) -> Any:
    warn(
        "the other process gets a copy of this replay, and steps added to one do not reach the "
        "other: to add to it or sample it from there, send `replay.share()`"
    )
    return replay.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


ForkingPickler.register(Replay, _copy_for_another_process)
