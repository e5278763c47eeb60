"""Fills a replay from a Minari dataset. Needs the extra `minari`, but not Minari itself.

    offline = stepwell.Replay()
    stepwell.minari.fill(offline, "D4RL/door/human-v2", like=live)
    batches = stepwell.Zip([offline.sampler(128), live.sampler(128)])

A step has `obs`, `action`, `reward`, `terminated`, `truncated` and `next/obs`, and on request
`is_first`, `is_last`, `info` and `next/info`. A tuple's members are named `0`, `1` and so on. An
info that the reset did not give is only under `next/info`.
"""

import functools
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from stepwell._native import cast, warn
from stepwell._replay import Replay
from stepwell._types import Array, Batch, Keys, Path, chosen_keys, local_path, nest, require_type
from stepwell.minari._files import Column, read

__all__ = ["episodes", "fill"]

_DEFAULT_KEYS = ("obs", "action", "reward", "terminated", "truncated", "next/obs")
_FIELDS = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "terminations": "terminated",
    "truncations": "truncated",
    "infos": "info",
}


def fill(
    replay: Replay,
    dataset: Path,
    *,
    keys: Keys | None = None,
    rename: Mapping[str, str] | None = None,
    like: Replay | None = None,
) -> int:
    """Adds each episode of `dataset` to `replay`, and returns how many steps that was.

    The arguments are those of `episodes`. `like` defaults to `replay` itself, if that has steps.
    """
    like, steps = replay if like is None and replay.spec else like, 0
    with replay.writer() as writer:
        for count, episode in _episodes(dataset, keys, rename or {}, like):
            writer.add_many(episode)
            writer.end_episode()
            steps += count
    return steps


def episodes(
    dataset: Path,
    *,
    keys: Keys | None = None,
    rename: Mapping[str, str] | None = None,
    like: Replay | None = None,
) -> Iterator[Batch]:
    """Each episode in order, as nested dicts of arrays with a row for each step.

    Args:
        dataset: Its folder, or its id under `$MINARI_DATASETS_PATH` or `~/.minari/datasets`. It may
            be HDF5, Arrow or Parquet. Nothing is downloaded.
        keys: The keys or trees of keys to read, by their new names. Each brings its twin under
            `next`.
        rename: New names for keys or trees of keys, such as `{"obs/observation": "obs"}`.
        like: A replay that has steps. Just its keys are read, and cast to its dtypes. Floats may
            round, but any other change of a value is an error.
    """
    return (nest(episode) for _, episode in _episodes(dataset, keys, rename or {}, like))


def _episodes(
    dataset: Path, keys: Keys | None, rename: Mapping[str, str], like: Replay | None
) -> Iterator[tuple[int, dict[str, Array]]]:
    folder = _folder(dataset)
    require_type(rename, Mapping, "rename")
    if like is not None:
        require_type(like, Replay, "like")
    spec = None if like is None else like.spec
    if like is not None and spec is None:
        raise ValueError("`like`: expected a replay that has steps, got an empty one")
    wanted = chosen_keys(keys)
    reported: set[str] = set()
    for name, columns in read(folder):
        count, steps, irregular = _steps(columns, name)
        for old in rename:
            _require(old, steps, "`rename`")
        names = {path: _renamed(path, rename) for path in steps}
        if wanted is not None:
            for path in sorted(irregular - reported):
                if any(_covers(key, _renamed(path, rename)) for key in wanted):
                    warn(f"{name}: `{path}` is left out, since it has no row for each step")
            reported |= irregular
            for key in wanted:
                _require(key, set(names.values()), "`keys`")
            names = {old: new for old, new in names.items() if any(_covers(k, new) for k in wanted)}
        elif spec is not None:
            names = {old: new for old, new in names.items() if new in spec}
        else:
            names = {
                old: new
                for old, new in names.items()
                if old != new or any(_within(key, old) for key in _DEFAULT_KEYS)
            }
        chosen = {new: steps[old]() for old, new in names.items()}
        if len(chosen) < len(names):
            raise ValueError(f"`rename`: two keys get the same name in {names}")
        for key, (shape, dtype) in (spec or {}).items():
            if key not in chosen:
                raise KeyError(
                    f"`{key}` is in the replay, but the dataset has only {sorted(steps)}"
                )
            chosen[key] = _cast(key, chosen[key], shape, dtype)
        if count:
            yield count, chosen


def _within(key: str, path: str) -> bool:
    return path == key or path.startswith(f"{key}/")


def _covers(key: str, path: str) -> bool:
    return _within(key, path) or _within(f"next/{key}", path)


def _require(key: str, paths: Any, argument: str) -> None:
    if not any(_covers(key, path) for path in paths):
        raise KeyError(f"{argument}: expected one of {sorted(paths)}, got `{key}`")


def _renamed(path: str, rename: Mapping[str, str]) -> str:
    for old in sorted(rename, key=len, reverse=True):
        for prefix in ("", "next/"):
            if _within(prefix + old, path):
                return prefix + rename[old] + path[len(prefix + old) :]
    return path


def _cast(key: str, rows: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if rows.shape[1:] != shape:
        raise ValueError(f"`{key}`: expected shape {list(shape)}, got {list(rows.shape[1:])}")
    return rows if rows.dtype == dtype else cast(rows, key, dtype)


def _steps(
    columns: Mapping[str, Column], name: str
) -> tuple[int, dict[str, Callable[[], Array]], set[str]]:
    """An episode's number of steps, what reads each of their keys, and the infos that are no keys.

    Observations have a row for the reset and one after each step. Infos may lack the first.
    """
    if missing := [f for f in list(_FIELDS)[:-1] if not any(_within(f, path) for path in columns)]:
        raise ValueError(f"{name}: `{missing[0]}` is missing")
    count, irregular = columns["rewards"].rows, set()
    steps: dict[str, Callable[[], Array]] = {
        "is_first": lambda: np.arange(count) == 0,
        "is_last": lambda: np.arange(count) == count - 1,
    }
    for path, column in columns.items():
        field = path.partition("/")[0]
        key, has_reset = _FIELDS[field] + path[len(field) :], field in ("observations", "infos")
        if has_reset and column.rows == count + 1:
            read_once = functools.cache(column.read)
            steps[key] = functools.partial(_rows, read_once, slice(count))
            steps[f"next/{key}"] = functools.partial(_rows, read_once, slice(1, None))
        elif column.rows == count and field != "observations":
            steps[f"next/{key}" if has_reset else key] = column.read
        elif field == "infos":
            irregular.add(key)
        else:
            raise ValueError(
                f"{name}: expected {count + has_reset} rows of `{path}`, got {column.rows}"
            )
    return count, steps, irregular


def _rows(read: Callable[[], Array], rows: slice) -> Array:
    return read()[rows]


def _folder(dataset: Path) -> pathlib.Path:
    path = pathlib.Path(local_path(dataset, "dataset"))
    root = pathlib.Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    places = [path, path / "data", root / dataset / "data"]
    for place in places:
        if (place / "metadata.json").is_file():
            return place
    raise FileNotFoundError(f"no metadata.json in any of {[str(place) for place in places]}")
