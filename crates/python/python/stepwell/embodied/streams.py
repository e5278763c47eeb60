"""DreamerV3's streams, over any Python items.

After `load(state)`, on the same pipeline or a new one, the items are those that followed the
`save()` that gave `state`, provided that the sources can resume.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from stepwell._types import seed_or_entropy
from stepwell.embodied._prefetch import Prefetch
from stepwell.embodied._source import Source, Stream

__all__ = ["Consec", "Map", "Mixer", "Prefetch", "Stateless", "Stream", "Zip"]


class Stateless(Stream):
    """Calls `nextfn(*args, **kwargs)` for each item. It may also be an iterator."""

    def __init__(self, nextfn: Any, *args: Any, **kwargs: Any) -> None:
        function = nextfn if callable(nextfn) else iter(nextfn).__next__
        self._next = functools.partial(function, *args, **kwargs)

    def __next__(self) -> Any:
        return self._next()


class Map(Stream):
    """Gives `fn(item, *args, **kwargs)` for each item of `source`."""

    def __init__(self, source: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._source, self._function, self._args, self._kwargs = Source(source), fn, args, kwargs

    def __iter__(self) -> Stream:
        self._source.start()
        return self

    def __next__(self) -> Any:
        return self._function(self._source.next(), *self._args, **self._kwargs)

    def save(self) -> Any:
        return self._source.save()

    def load(self, state: Any) -> None:
        self._source.load(state)


class Zip(Stream):
    """Joins an item of each source, leaf by leaf, along the first axis."""

    def __init__(self, sources: Iterable[Any]) -> None:
        self._sources = [Source(source) for source in sources]
        if not self._sources:
            raise ValueError("expected at least one source, got none")
        #: What was fetched before another source failed, each with its source's state from before.
        self._held: list[tuple[Any, Any]] = []

    def __iter__(self) -> Stream:
        for source in self._sources:
            source.start()
        return self

    def __next__(self) -> Any:
        for source in self._sources[len(self._held) :]:
            self._held.append((source.save(), source.next()))
        items, self._held = [item for _, item in self._held], []
        return _joined(items)

    def save(self) -> list[Any]:
        others = self._sources[len(self._held) :]
        return [state for state, _ in self._held] + [source.save() for source in others]

    def load(self, state: list[Any]) -> None:
        if len(state) != len(self._sources):
            raise ValueError(f"expected {len(self._sources)} sources' states, got {len(state)}")
        self._held = []
        for source, own in zip(self._sources, state, strict=True):
            source.load(own)


def _joined(items: list[Any]) -> Any:
    first = items[0]
    if isinstance(first, Mapping):
        if odd := [item for item in items if item.keys() != first.keys()]:
            raise KeyError(f"expected the keys {sorted(first)}, got {sorted(odd[0])}")
        return {key: _joined([item[key] for item in items]) for key in first}
    if isinstance(first, list | tuple):
        return type(first)(_joined(list(parts)) for parts in zip(*items, strict=True))
    return np.concatenate(items)


class Consec(Stream):
    """Hands out each batch `[B, T, ...]` as `consec` items of `prefix + length` columns.

    Each has its number under the key `consec`. `T` must be `consec * length + prefix`, or unless
    `strict`, at least that. In the middle of a batch, the state holds a copy of the batch.
    """

    def __init__(
        self,
        source: Any,
        length: int,
        consec: int,
        prefix: int = 0,
        strict: bool = True,
        contiguous: bool = False,
    ) -> None:
        if min(length, consec) < 1 or prefix < 0:
            got = f"{length=}, {consec=}, {prefix=}"
            raise ValueError(f"expected a positive `length` and `consec`, got {got}")
        self._source, self._strict, self._contiguous = Source(source), strict, contiguous
        self.length, self.consec, self.prefix = length, consec, prefix
        self._index = 0
        self._batch: Mapping[str, Any] = {}

    def __iter__(self) -> Stream:
        self._source.start()
        return self

    def __next__(self) -> dict[str, Any]:
        if self._index == 0:
            self._batch = self._source.next()
            got, needed = self._batch["is_first"].shape[1], self.consec * self.length + self.prefix
            if got < needed or (self._strict and got > needed):
                least = "" if self._strict else "at least "
                raise ValueError(f"expected windows of {least}{needed} steps, got {got}")
        start = self._index * self.length
        item = self._columns(self._batch, slice(start, start + self.length + self.prefix))
        item["consec"] = np.full(item["is_first"].shape, self._index, np.int32)
        self._index = (self._index + 1) % self.consec
        if self._index == 0:
            self._batch = {}
        return item  # type: ignore[no-any-return]

    def _columns(self, tree: Any, columns: slice) -> Any:
        if isinstance(tree, Mapping):
            return {key: self._columns(value, columns) for key, value in tree.items()}
        return np.ascontiguousarray(tree[:, columns]) if self._contiguous else tree[:, columns]

    def save(self) -> dict[str, Any]:
        state = {"source": self._source.save(), "index": self._index}
        return {**state, "batch": copy.deepcopy(self._batch)} if self._index else state

    def load(self, state: Mapping[str, Any]) -> None:
        self._source.load(state["source"])
        # A state that DreamerV3 saved has no batch, so a new one starts.
        self._batch = copy.deepcopy(state.get("batch", {}))
        self._index = state["index"] if self._batch else 0


class Mixer(Stream):
    """Takes each item whole from one of `sources`, chosen in proportion to its weight."""

    def __init__(
        self, sources: Mapping[str, Any], weights: Mapping[str, float], seed: int | None = 0
    ) -> None:
        if sources.keys() != weights.keys():
            raise KeyError(f"expected weights for {sorted(sources)}, got {sorted(weights)}")
        self._sources = {key: Source(sources[key]) for key in sorted(sources)}
        shares = np.array([weights[key] for key in self._sources], float)
        if (shares < 0).any() or not 0 < shares.sum() < np.inf:
            raise ValueError(f"expected finite weights of 0 or more, not all 0, got {weights}")
        self._chances, self.seed, self.step = shares / shares.sum(), seed_or_entropy(seed), 0

    def __iter__(self) -> Stream:
        for source in self._sources.values():
            source.start()
        return self

    def __next__(self) -> Any:
        rng = np.random.default_rng([self.seed, self.step])
        item = list(self._sources.values())[rng.choice(len(self._chances), p=self._chances)].next()
        self.step += 1
        return item

    def save(self) -> dict[str, Any]:
        sources = {key: source.save() for key, source in self._sources.items()}
        return {"step": self.step, "seed": self.seed, "sources": sources}

    def load(self, state: Mapping[str, Any]) -> None:
        if state["sources"].keys() != self._sources.keys():
            raise KeyError(
                f"expected states of {list(self._sources)}, got {list(state['sources'])}"
            )
        for key, source in self._sources.items():
            source.load(state["sources"][key])
        self.step, self.seed = state["step"], state["seed"]
