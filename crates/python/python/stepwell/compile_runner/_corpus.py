"""Modules from the disk, and traces to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stepwell._native import compile_runner as native
from stepwell._types import Keys, Path, Steps, key_list, local_path, whole
from stepwell.compile_runner._values import Module


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """C or C++ modules, largest first. `skipped` names each unusable one, with the reason."""

    modules: list[Module]
    skipped: list[tuple[str, str]]

    @classmethod
    def open(
        cls,
        directory: Path,
        *,
        append: Keys = (),
        delete: Keys = (),
        replace: Mapping[str, str] | None = None,
    ) -> "Corpus":
        """Reads MLGO's directory. The rules change each module's flags, with MLGO's meaning."""
        rules = (key_list(append), key_list(delete), list((replace or {}).items()))
        return cls(*native.load_corpus(local_path(directory), rules))

    @classmethod
    def from_compile_commands(cls, path: Path) -> "Corpus":
        """Reads a `compile_commands.json`, or the one in a build directory."""
        return cls(*native.load_corpus(local_path(path), None))

    def sample(self, count: int, seed: int) -> list[Module]:
        """Up to `count` different modules, largest first.

        As in MLGO, one comes from each of `count` equal slices of the order by size, so that every
        draw is about as much work.
        """
        count = min(whole(count, "count"), len(self.modules))
        edges = np.arange(count + 1) * len(self.modules) // max(count, 1)
        chosen = np.random.default_rng(seed).integers(edges[:-1], edges[1:])
        return [self.modules[at] for at in chosen]


def text_size(object: bytes) -> int:
    """The code and read-only data of an ELF or Mach-O object, in bytes, as in `llvm-size`."""
    return native.text_size(object)


def write_tfrecord(path: Path, traces: Iterable[Steps]) -> None:
    """Writes each trace as a `tf.train.SequenceExample`, for MLGO's trainer."""
    native.write_tfrecord(local_path(path), traces)
