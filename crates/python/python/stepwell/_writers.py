"""The ways into a replay."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from stepwell._native import replay as native
from stepwell._types import Steps, flatten

_Self = TypeVar("_Self", bound="_Closing")


class _Closing:
    _native: native.Writer | native.VectorWriter

    def close(self) -> None:
        """Ends what episodes are in progress, as leaving a `with` block or dropping it does."""
        self._native.close()

    def __reduce__(self) -> Any:
        raise TypeError("a writer cannot be pickled or copied: make one where it is used")

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Writer(_Closing):
    """Adds one actor's steps, in order. From `Replay.writer`.

    An episode ends after a step whose `is_last`, `terminated` or `truncated` is set, before one
    whose `is_first` is, at `end_episode`, and when the writer is closed. An add waits only for a
    rate limit or a save that has fallen behind, for at most `timeout` seconds.
    """

    _native: native.Writer

    def __init__(self, writer: native.Writer) -> None:
        self._native = writer
        # Going through the method below would make adding a tiny step a fifth slower.
        vars(self)["add"] = writer.add

    def add(
        self, step: Steps, *, priority: float | None = None, timeout: float | None = None
    ) -> None:
        """Copies one step in. A step that is refused changes nothing."""
        self._native.add(step, priority=priority, timeout=timeout)

    def bind(self, *keys: str) -> Callable[..., None]:
        """A function that adds one step from a value for each of `keys`, in that order.

        It is `add` without the dict, and the fastest way to add small steps one by one. It makes
        the same checks, and takes `priority` and `timeout` too.
        """
        for key in keys:
            if not isinstance(key, str):
                raise TypeError(f"`keys`: expected strings, each as an argument, got {key!r}")
        if not keys or len(set(keys)) != len(keys):
            raise ValueError(f"`keys`: expected one or more, all different, got {list(keys)}")
        return self._native.bind(keys)

    def add_many(
        self, steps: Steps, *, priorities: ArrayLike | None = None, timeout: float | None = None
    ) -> None:
        """Adds the steps along the first axis. All are checked before any goes in.

        If memory, the disk or the time gives out, the exception's `added` says how many did.
        """
        self._native.add_many(steps, priorities, timeout)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits until its steps are in the replay. Only a `SharedReplay`'s writer has to wait."""
        self._native.flush(timeout)

    def end_episode(self) -> None:
        """Ends the episode in progress. Batches then show its last step as `truncated`."""
        self._native.end_episode()

    @property
    def in_episode(self) -> bool:
        """Whether the last step, perhaps a restored one, left an episode open."""
        return self._native.in_episode()

    @property
    def number(self) -> int:
        """Its number among the replay's writers, as in `Episode.writer`."""
        return self._native.number()


class VectorWriter(_Closing):
    """Adds one step of many environments at once. From `Replay.vector_writer`."""

    _native: native.VectorWriter

    def __init__(self, writer: native.VectorWriter, end_keys: list[str]) -> None:
        self._native, self._end_keys = writer, end_keys

    def add(
        self,
        steps: Steps,
        *,
        mask: ArrayLike | None = None,
        final_obs: Any = None,
        priorities: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> None:
        """Adds a call of the environment as it came: a row for each, or none if any is at fault.

        Args:
            steps: With the observation that the policy saw, and under `next` the one returned.
            mask: The environments that were stepped. Default: all.
            final_obs: Under `SameStep`, Gymnasium's `info.get("final_obs")`. If `next` has several
                keys, a dict with such an array, or an ordinary one, for each.
            priorities: One for each environment.
            timeout: The most seconds to wait.
        """
        if final_obs is not None:
            final_obs = self._finals(steps, mask, final_obs)
        self._native.add(steps, mask, final_obs, priorities, timeout)

    def add_many(
        self,
        steps: Steps,
        *,
        mask: ArrayLike | None = None,
        final_obs: Any = None,
        priorities: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> None:
        """Adds a rollout of shape `[T, N, ...]`, as an `add` for each time step would.

        The other arguments have both those axes too. `final_obs` is an array of numbers, or a dict
        of them, and is read only where an episode has ended. All steps are checked before any goes
        in. If memory, the disk or the time gives out, the exception's `added` says how many time
        steps did.
        """
        if final_obs is not None:
            final_obs = _named(final_obs, _next_paths(flatten(steps)))
        self._native.add_many(steps, mask, final_obs, priorities, timeout)

    def end_episodes(self, mask: ArrayLike) -> None:
        """Ends the episodes in progress where `mask` is true, when you reset those yourself."""
        self._native.end_episodes(mask)

    def _finals(self, steps: Steps, mask: ArrayLike | None, finals: Any) -> Steps | None:
        """A column for each key under `next`, or `None` if no episode has ended."""
        steps = flatten(steps)
        paths = _next_paths(steps)
        finals = _named(finals, paths)
        flags = [np.ravel(steps[key]) for key in self._end_keys if key in steps]
        stepped = True if mask is None else np.ravel(mask)
        try:
            ended = np.flatnonzero(np.logical_and(np.any(flags, axis=0), stepped)).tolist()
        except ValueError:
            lengths = [len(flag) for flag in flags]
            expected = "end flags and a `mask` with one element for each environment"
            raise ValueError(f"expected {expected}, got {lengths} and {np.size(stepped)}") from None
        if not ended:
            return None
        finals = flatten(finals)
        return {path: _column(finals, path, ended) for path in paths}


def _next_paths(flat: Steps) -> list[str]:
    return [path.removeprefix("next/") for path in flat if path.startswith("next/")]


def _named(finals: Any, paths: list[str]) -> Steps:
    """The final observations as a dict, which they need not be if `next` has one key."""
    if isinstance(finals, Mapping):
        return finals
    names = sorted({path.partition("/")[0] for path in paths})
    if len(names) != 1:
        raise ValueError(f"`final_obs`: expected a dict for the keys {names} under `next`")
    return {names[0]: finals}


def _column(finals: Mapping[str, Any], path: str, ended: list[int]) -> Any:
    """The leaf at `path`. It may be inside rows that are `None` where no episode has ended."""
    rows, rest = _descend(finals, path)
    if not (isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype(object)):
        return rows
    for row in ended:
        if row >= len(rows) or rows[row] is None:
            raise ValueError(f"`final_obs`: expected that of environment {row}, got none")
    return [_leaf(rows[ended[0]] if row is None else row, rest) for row in rows]


def _leaf(tree: Any, path: str) -> Any:
    while path:
        is_named = isinstance(tree, Mapping)
        tree, path = _descend(tree if is_named else dict(enumerate(tree)), path)
    return tree


def _descend(tree: Mapping[Any, Any], path: str) -> tuple[Any, str]:
    """The member that `path` leads into, and the rest of the path. A key may itself hold `/`."""
    for key, member in tree.items():
        if f"{path}/".startswith(f"{key}/"):
            return member, path[len(f"{key}/") :]
    raise KeyError(f"`final_obs`: expected `{path}`, got {list(tree)}")
