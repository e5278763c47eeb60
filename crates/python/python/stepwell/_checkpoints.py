"""Atomic checkpoints of replays, streams and any picklable objects."""

import os
import pathlib
import pickle
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell._native import checkpoint as native
from stepwell._native.replay import Replay
from stepwell._streams import Stream
from stepwell._types import Path, local_path, require_type


@dataclass(frozen=True, kw_only=True)
class Saved:
    """What a save did. Shared bytes were on the disk already."""

    step: int
    bytes_written: int
    bytes_shared: int


class Saving:
    """A save that is being written in the background.

    If it fails and you drop this unasked, the next `save`, `wait` or `close` raises the error.
    """

    def __init__(self, saving: native.Saving) -> None:
        self._native, self._lock = saving, threading.RLock()
        self._outcome: Saved | Exception | None = None

    @property
    def is_finished(self) -> bool:
        """Whether `wait` would return at once."""
        return self._native.is_finished()

    def wait(self, *, timeout: float | None = None) -> Saved:
        """Waits until the checkpoint is on the disk. After an error, earlier ones are whole."""
        self._native.wait(timeout)
        with self._lock:
            try:
                if saved := self._native.take():
                    self._outcome = Saved(
                        step=saved[0], bytes_written=saved[1], bytes_shared=saved[2]
                    )
            except Exception as error:
                self._outcome = error
                raise
            if not isinstance(self._outcome, Saved):
                raise self._outcome or RuntimeError("the save's outcome was lost to a signal")
            return self._outcome


class Checkpoint:
    """One completed checkpoint. From a `Checkpoints`, its files stay while you hold it."""

    def __init__(self, checkpoint: native.Checkpoint) -> None:
        self._native = checkpoint

    @staticmethod
    def list(directory: Path) -> "list[Checkpoint]":
        """Like `Checkpoints.list`, for a program that only reads. It takes no lock.

        So the writer may prune one that you hold, and reading it is then a `FileNotFoundError`.
        """
        return [Checkpoint(own) for own in native.Checkpoint.list(local_path(directory))]

    @property
    def step(self) -> int:
        """The step that `save` was given."""
        return self._native.step()

    @property
    def path(self) -> pathlib.Path:
        """The path of its manifest."""
        return self._native.path()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of its parts, sorted."""
        return tuple(self._native.names())

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Any:
        """The object saved as `name`. It is unpickled, so open only checkpoints that you trust."""
        self._require(name)
        try:
            data = self._native.bytes(name)
        except ValueError as error:
            advice = "a replay is read with `Replay.load`, and a stream with `load_stream`"
            raise ValueError(f"{error}: {advice}") from None
        return pickle.loads(data)

    def __repr__(self) -> str:
        return f"<stepwell.Checkpoint of step {self.step} with {', '.join(self.names)}>"

    def load_stream(self, name: str, stream: Stream[Any]) -> None:
        """Puts `stream` where the one saved as `name` stood."""
        self._require(name)
        require_type(stream, Stream, "stream")
        self._native.load_stream(name, stream._native)

    def verify(self) -> None:
        """Reads all of it and checks every checksum. The `OSError` names the file at fault."""
        self._native.verify()

    def _require(self, name: str) -> None:
        if name not in self:
            raise KeyError(f"expected one of the parts {list(self.names)}, got {name!r}")


class Checkpoints:
    """A directory of checkpoints, locked against other writers, of which the last `keep` stay.

    Kill the process at any moment, and the last completed checkpoint is whole.

    >>> with Checkpoints(directory) as checkpoints:
    ...     saving = checkpoints.save(100, {"replay": Replay(), "epsilon": 0.1})
    ...     saving.wait().step, checkpoints.latest()["epsilon"]
    (100, 0.1)
    """

    def __init__(self, directory: Path, *, keep: int = 2) -> None:
        self._directory = pathlib.Path(local_path(directory))
        self._native = native.Checkpoints(self._directory, keep)
        # At exit the last save is finished, and its failure shown.
        weakref.finalize(self, _close, self._native, os.getpid())

    @property
    def directory(self) -> pathlib.Path:
        """The directory, as an absolute path."""
        return self._directory

    @property
    def is_saving(self) -> bool:
        """Whether a save is being written, so that `save` would wait."""
        return self._native.is_saving()

    def save(self, step: int, parts: Mapping[str, Any], *, timeout: float | None = None) -> Saving:
        """Takes a snapshot of `parts` now, and writes it in the background as one unit.

        Each is a `Replay`, of which only the changes are written, a `Stream`, or any picklable
        object. One save runs at a time, so this first waits for the one before, for at most
        `timeout` seconds.
        """
        require_type(parts, Mapping, "parts")
        replays, streams, pickles = [], [], []
        for name, part in parts.items():
            if not isinstance(name, str):
                raise TypeError(f"`parts`: expected names that are strings, got {name!r}")
            if isinstance(part, Stream):
                streams.append((name, part._native))
            elif isinstance(inner := getattr(part, "_native", None), Replay):
                replays.append((name, inner))
            else:
                pickles.append((name, pickled(name, part)))
        return Saving(self._native.save(step, replays, streams, pickles, timeout))

    def latest(self) -> Checkpoint | None:
        """The checkpoint that was completed last. A damaged one is an error, never skipped."""
        checkpoint = self._native.latest()
        return None if checkpoint is None else Checkpoint(checkpoint)

    def list(self) -> list[Checkpoint]:
        """The checkpoints whose manifests can be read, from the newest to the oldest."""
        return [Checkpoint(checkpoint) for checkpoint in self._native.list()]

    def wait(self, *, timeout: float | None = None) -> None:
        """Waits for the save being written, and raises any failure that nobody has asked for."""
        self._native.wait(timeout)

    def close(self, *, timeout: float | None = None) -> None:
        """Like `wait`, and unlocks the directory."""
        self._native.close(timeout)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(checkpoints: native.Checkpoints, owner: int) -> None:
    if os.getpid() == owner:
        checkpoints.close(None)


def pickled(name: str, part: object) -> bytes:
    try:
        return pickle.dumps(part, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"the part `{name}` cannot be pickled: {error}") from error
