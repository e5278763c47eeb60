"""A replay that other processes of this machine use too."""

import os
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import ArrayLike

from stepwell import _native
from stepwell._declarations import from_note
from stepwell._native.replay import Replay
from stepwell._outputs import Framework, converter
from stepwell._streams import Stream
from stepwell._types import (
    END_ROLES,
    Autoreset,
    Batch,
    Keys,
    Path,
    Spec,
    Stats,
    Steps,
    autoreset_mode,
    chosen_keys,
    local_path,
)
from stepwell._writers import VectorWriter, Writer

if TYPE_CHECKING:
    from stepwell._native import share as native

_Self = TypeVar("_Self", bound="SharedReplay")


class SharedReplay:
    """A handle on a replay for any process of this user and machine. From `Replay.share`.

    Send it to a process as it is, however that is started, or send its `path` and connect with
    `SharedReplay(path)`. Its methods are those of `Replay`. They raise `ClosedError` once the
    process that owns the replay has ended or has stopped sharing it.
    """

    def __init__(self, path: Path) -> None:
        self.__setstate__(local_path(path, "path"))
        self._connection()

    @classmethod
    def _of(cls: type[_Self], replay: Replay, directory: Path | None) -> _Self:
        folder = None if directory is None else local_path(directory, "directory")
        handle = cls.__new__(cls)
        handle.__setstate__(_module().start(replay, folder))
        handle._owned = (os.getpid(), replay)
        return handle

    def __getstate__(self) -> str:
        return self._path

    def __setstate__(self, path: str) -> None:
        self._path = path
        # Each with the process that it belongs to, which a fork changes.
        self._client: tuple[int, native.Client] | None = None
        self._owned: tuple[int, Replay] | None = None

    def _connection(self) -> "native.Client":
        if self._client is None or self._client[0] != os.getpid():
            self._client = (os.getpid(), _module().Client(self._path, from_note))
        return self._client[1]

    def __fspath__(self) -> str:
        return self._path

    def __repr__(self) -> str:
        return f"stepwell.SharedReplay({self._path!r})"

    def __len__(self) -> int:
        """The items that can be sampled."""
        return self.stats()["items"]

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def path(self) -> str:
        """The private folder through which processes connect."""
        return self._path

    @property
    def spec(self) -> Spec | None:
        """The shape and dtype of each key of a step, by path. `None` before the first step."""
        return self._connection().spec()

    @property
    def identity(self) -> int:
        """The number in the upper half of each step id's first word."""
        return self._connection().identity()

    def writer(self, name: str | None = None) -> Writer:
        """A new writer for this process. A step whose `add` has returned survives a kill of it."""
        return Writer(self._connection().writer(name))

    def vector_writer(
        self, environments: int, autoreset: Autoreset, name: str | None = None
    ) -> VectorWriter:
        """A new writer for a vector environment in this process."""
        client, mode = self._connection(), autoreset_mode(autoreset)
        ends = [client.key(role) for role in END_ROLES]
        return VectorWriter(client.vector_writer(environments, mode, name), ends)

    def sample(
        self,
        items: int,
        *,
        timeout: float | None = None,
        keys: Keys | None = None,
        to: Framework = "numpy",
        device: Any = None,
        pin_memory: bool = False,
    ) -> Batch:
        """Draws a batch for training. Large arrays are gathered straight into shared memory."""
        listed, convert = chosen_keys(keys), converter(to, device, pin_memory)
        return self._connection().sample(items, timeout, listed, convert)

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
        """An endless stream of batches for this process, which ends when the replay is closed.

        Up to `ahead` more are drawn in the background. A checkpoint draws those again.
        """
        client, listed = self._connection(), chosen_keys(keys)
        convert = converter(to, device, pin_memory)
        sampler = client.sampler(items, ahead, threads, seed, evaluation, listed, convert)
        return Stream(sampler, client)

    def update(self, ids: ArrayLike, values: Steps, *, timeout: float | None = None) -> int:
        """Overwrites `updatable` keys of some steps. Returns how many have been evicted."""
        return self._connection().update(ids, values, timeout)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """Sets the priorities of a batch's items. Returns how many have been evicted."""
        return self._connection().update_priorities(ids, priorities)

    def set_beta(self, beta: float) -> None:
        """Changes the exponent of the importance weights."""
        self._connection().set_beta(beta)

    def stats(self) -> Stats:
        """What the replay holds, and its counts since it was first made."""
        return self._connection().stats()

    def close(self) -> None:
        """Stops sharing, if `Replay.share` returned this very handle in this process.

        The replay keeps its steps and goes on working. Any other handle only drops its connection.
        """
        self._client = None
        if self._owned is not None and self._owned[0] == os.getpid():
            _module().stop(self._owned[1], self._path)


def _module() -> Any:
    if not hasattr(_native, "share"):
        raise NotImplementedError(
            "sharing a replay between processes needs Linux: use threads, or `stepwell.ray`"
        )
    return _native.share
