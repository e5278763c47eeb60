"""Streams of batches, which a checkpoint resumes exactly."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic

from numpy.typing import ArrayLike

from stepwell._native import streams as native
from stepwell._native.replay import Replay
from stepwell._types import Batch, require_type, seed_or_entropy

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from stepwell._native.share import Client

    _Item_co = TypeVar("_Item_co", covariant=True, default=Batch)
else:  # Before Python 3.13, a type variable takes no default.
    from typing import TypeVar

    _Item_co = TypeVar("_Item_co", covariant=True)
_Result = TypeVar("_Result")


class Stream(Generic[_Item_co]):
    """An iterator of batches, from `Replay.sampler`, `Zip` or `Mixer`."""

    def __init__(self, stream: native.Stream, replay: "Replay | Client | None" = None) -> None:
        self._native = stream
        #: The replay that every row comes from, if there is one.
        self._replay = replay

    def __iter__(self) -> "Stream[_Item_co]":
        return self

    def __next__(self) -> _Item_co:
        return self._native.next(None)  # type: ignore[return-value]

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Stream cannot be pickled or copied: make a new one of the replay's copy, or give it "
            "to `Checkpoints.save` as a part"
        )

    def next(self, *, timeout: float | None = None) -> _Item_co:
        """The next batch. After a `TimeoutError` nothing is lost, and it may be asked again."""
        return self._native.next(timeout)  # type: ignore[return-value]

    def map(self, function: Callable[[_Item_co], _Result]) -> "Stream[_Result]":
        """Gives `function(batch)` for each batch, and is saved and resumed like this stream.

        `function` runs on the thread that asks, and may return anything, such as tensors on a
        device. To go on into `Zip`, `Mixer` or `consec`, it must return a dict of arrays. Any state
        of its own, such as a random generator, is yours to save.
        """
        if not callable(function):
            raise TypeError(f"`function`: expected a function of a batch, got {function!r}")
        return _Mapped(self, function)

    def consec(self, length: int, count: int, *, prefix: int = 0, strict: bool = True) -> "Stream":
        """Hands out each batch of long windows as `count` consecutive ones of `prefix + length`.

        Each has its number under `consec`. Unless `strict`, windows may be longer than that needs.
        """
        return Stream(self._as_source().consec(length, count, prefix, strict), self._replay)

    def _as_source(self) -> native.Stream:
        """What a native stage after this one reads."""
        return self._native


class _Mapped(Stream[_Result]):
    """It has no state of its own, so `_native`, which checkpoints save, is its source's."""

    def __init__(self, source: Stream[Any], function: Callable[[Any], _Result]) -> None:
        super().__init__(source._native, source._replay)
        self._functions: list[Callable[[Any], Any]] = [*getattr(source, "_functions", ()), function]

    def __next__(self) -> _Result:
        return self.next()

    def next(self, *, timeout: float | None = None) -> _Result:
        return self._apply(self._native.next(timeout))

    def _as_source(self) -> native.Stream:
        return self._native.map(self._apply)

    def _apply(self, item: Any) -> _Result:
        try:
            for function in self._functions:
                item = function(item)
        except StopIteration as error:  # It would look like the end of the data.
            raise RuntimeError("the function of `map` raised StopIteration") from error
        return item  # type: ignore[no-any-return]


class Zip(Stream[Batch]):
    """Joins a batch of each source along the first axis, as for half demonstrations and half live.

    Rows that come without a `weight` get 1, and shorter episodes are padded and masked. With
    `label`, `batch["source"]` has the number of each row's source. The batch has the first
    source's kind of arrays.
    """

    def __init__(self, sources: Iterable[Stream[Any]], *, label: bool = False) -> None:
        if isinstance(sources, Stream):  # It is iterable too, and endless.
            raise TypeError("`sources`: expected a list of streams, got one stream")
        sources = list(sources)
        super().__init__(native.Stream.zip([_source(source) for source in sources], label))
        self._replays = [source._replay for source in sources]

    def update_priorities(self, batch: Batch, priorities: ArrayLike) -> int:
        """Sends the priority of each row of a labelled `batch` to the replay that it came from.

        Returns how many were dropped because they have been evicted.
        """
        require_type(batch, Mapping, "batch")
        if "source" not in batch:
            raise KeyError("expected a batch with `source`: make the `Zip` with `label=True`")
        replays = [replay for replay in self._replays if replay is not None]
        if len(replays) < len(self._replays):
            number = self._replays.index(None)
            raise ValueError(f"expected each source to sample one replay, but {number} has several")
        ids = batch[replays[0].key("step_id")]
        return sum(
            replay.update_priorities_from_source(number, batch["source"], ids, priorities)
            for number, replay in enumerate(replays)
        )


class Mixer(Stream[Batch]):
    """Takes each batch whole from one of `sources`, chosen in proportion to its weight."""

    def __init__(
        self,
        sources: Mapping[str, Stream[Any]],
        weights: Mapping[str, float],
        *,
        seed: int | None = 0,
    ) -> None:
        require_type(sources, Mapping, "sources")
        require_type(weights, Mapping, "weights")
        if sources.keys() != weights.keys():
            raise KeyError(f"expected weights for {sorted(sources)}, got {sorted(weights)}")
        named = [(name, weights[name], _source(source)) for name, source in sources.items()]
        super().__init__(native.Stream.mix(named, seed_or_entropy(seed)))


def _source(stream: Stream[Any]) -> native.Stream:
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a stepwell.Stream, such as `replay.sampler(n)`, got {stream!r}")
    return stream._as_source()
