"""DreamerV3's replay."""

import contextlib
import math
import os
import threading
import warnings
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

import numpy as np

import stepwell
from stepwell._native import embodied as native
from stepwell._native.replay import Writer
from stepwell._types import Batch, Steps, local_path, whole
from stepwell.embodied import limiters, selectors
from stepwell.embodied._choice import PythonChoice, translate

__all__ = ["Replay", "limiters", "selectors"]


class Replay:
    """Windows of `length` consecutive steps of one worker, of which the newest `capacity` are held.

    With `directory`, `save` and `load` use DreamerV3's own files, of up to `chunksize` steps. With
    `online`, training samples take fresh windows first. `prune`, which DreamerV3 lacks, has each
    save remove the files of evicted steps.
    """

    def __init__(
        self,
        length: int,
        capacity: float | None = None,
        directory: object = None,
        chunksize: int = 1024,
        online: bool = False,
        selector: selectors.Selector | None = None,
        save_wait: bool = False,
        name: str = "unnamed",
        seed: int = 0,
        *,
        prune: bool = False,
    ) -> None:
        self.length, self.chunksize = whole(length, "length"), whole(chunksize, "chunksize")
        if not 1 <= self.chunksize < 2**32:
            raise ValueError(f"`chunksize`: expected 1 to {2**32 - 1} steps, got {chunksize}")
        self.capacity = capacity and whole(capacity, "capacity")
        self.directory = directory or None
        self.online, self.save_wait, self.name = online, save_wait, name
        self._path, self._prune = local_path(directory) if directory else None, prune

        chosen = selectors.Uniform(seed) if selector is None else selector
        if not (callable(chosen) and hasattr(chosen, "__setitem__")):
            expected = "one of `stepwell.embodied.selectors`, or an object with the same calls"
            raise TypeError(f"`selector`: expected {expected}, got {selector!r}")
        translated = translate(chosen)
        settings = {
            "items": stepwell.Windows(self.length, online=bool(online)),
            "capacity": stepwell.Capacity(items=capacity) if capacity else None,
            "selector": translated and translated[0],
            "step_priorities": translated and translated[1],
        }
        seeds = np.random.SeedSequence(getattr(chosen, "seed", 0) if translated else 0)
        self._buffer = native.Buffer(
            settings, self.chunksize, int(seeds.generate_state(1, "u8")[0])
        )
        self._replay, self._has_priorities = (
            self._buffer.replay(),
            bool(settings["step_priorities"]),
        )
        self._choice = None if translated else PythonChoice(chosen, self._buffer)

        self._writers: dict[Hashable, Writer] = {}
        self._lock = threading.Lock()
        self._updates = self._loaded_windows = 0
        self._reported = (0, 0, 0)
        self._saver = ThreadPoolExecutor(1, "stepwell-save")
        if self._path:
            os.makedirs(self._path, exist_ok=True)

    def __len__(self) -> int:
        return len(self._replay)

    def add(self, step: Steps, worker: Hashable = 0) -> None:
        """Copies in a flat dict, but for its keys under `log/`. A refused step changes nothing."""
        writer = self._writers.get(worker)
        if writer is None:
            writer = self._writers.setdefault(worker, self._replay.writer(None))
        if self._choice is None:
            writer.add(step)
        else:
            with self._choice.adding():
                writer.add(step)

    def close_worker(self, worker: Hashable) -> None:
        """Lets go of a worker that has left. Its windows stay. DreamerV3 has no such call."""
        self._writers.pop(worker).close()

    def sample(
        self,
        batch: int,
        mode: Literal["train", "report", "eval"] = "train",
        *,
        timeout: float | None = None,
    ) -> Batch:
        """`{key: [batch, length, ...]}` with `stepid`.

        It waits while the replay is empty, for at most `timeout` seconds.
        """
        if mode not in ("train", "report", "eval"):
            raise ValueError(f"`mode`: expected 'train', 'report' or 'eval', got {mode!r}")
        if (batch := whole(batch, "batch")) < 1:
            raise ValueError(f"`batch`: expected at least 1, got {batch}")
        if self._choice is None:
            return self._buffer.sample(batch, mode == "train", timeout)
        return self._choice.sample(batch, mode == "train", timeout)

    def dataset(self, batch: int) -> Iterator[Batch]:
        """An endless iterator of `sample(batch)`."""
        while True:
            yield self.sample(batch)

    def update(self, data: Steps) -> None:
        """Overwrites stored keys, and sets any `priority`, for the steps in `data["stepid"]`."""
        stepids, priority = np.asarray(data["stepid"]), data.get("priority")
        if priority is not None and np.shape(priority) != stepids.shape[:2]:
            shapes = f"{list(stepids.shape[:2])}, got {list(np.shape(priority))}"
            raise ValueError(f"`priority`: expected shape {shapes}")
        self._buffer.update(stepids, data, priority if self._has_priorities else None)
        if self._choice and priority is not None:
            self._choice.prioritize(stepids, priority)
        with self._lock:
            self._updates += stepids.shape[0] * stepids.shape[1]

    def stats(self) -> dict[str, float]:
        """What is held, and the inserts, samples and updates since the last call."""
        now = self._replay.stats()
        with self._lock:
            totals = (
                max(now["item_inserts"] - self._loaded_windows, self._reported[0]),
                now["samples"],
                self._updates,
            )
            inserts, samples, updates = (a - b for a, b in zip(totals, self._reported, strict=True))
            self._reported = totals
        return {
            "items": now["items"],
            "chunks": self._buffer.chunks(),
            "streams": len(self._writers),
            "ram_gb": self._replay.usage()["memory"] / 2**30,
            "inserts": inserts,
            "samples": samples,
            "updates": updates,
            "replay_ratio": self.length * samples / inserts if inserts else math.nan,
        }

    def save(self) -> None:
        """Writes the chunks that have no file yet, in the background unless `save_wait`.

        A failure in the background is a warning, and the next save tries those chunks again.
        """
        if self._path is None:
            return
        snapshot = self._buffer.snapshot(self._path)
        try:
            writing = self._saver.submit(self._write, snapshot, self._path)
        except RuntimeError:  # The interpreter is exiting, and starts no more threads.
            return self._write(snapshot, self._path)
        if self.save_wait:
            writing.result()
        else:
            writing.add_done_callback(_report)

    def load(
        self, data: object = None, directory: object = None, amount: float | None = None
    ) -> None:
        """Adds the newest files that start `amount` windows, or that fill the capacity.

        It evicts nothing that was here. A damaged or foreign `.npz` is skipped with a warning.
        """
        path = local_path(directory) if directory else self._path
        if path is None:
            return
        with self._choice.adding() if self._choice else contextlib.nullcontext():
            skipped, runs = self._buffer.load(path, whole(amount, "amount") if amount else None)
        with self._lock:
            self._loaded_windows += sum(max(0, b - max(a, self.length - 1)) for _, a, b in runs)
        for message in skipped:
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _write(self, snapshot: native.Snapshot, path: str) -> None:
        snapshot.write()
        if self._prune:
            self._buffer.prune(path)


def _report(writing: "Future[None]") -> None:
    if error := writing.exception():
        message = f"the replay was not saved, and the next save tries again: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
