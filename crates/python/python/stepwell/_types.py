"""The kinds of arguments that several modules take."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

from stepwell._native import members, whole_number

Array: TypeAlias = NDArray[Any]
#: Nested dicts of arrays, as they come out.
Batch: TypeAlias = dict[str, Any]
#: Nested mappings of arrays, numbers, strings or CPU tensors, as they go in.
Steps: TypeAlias = Mapping[str, Any]
Keys: TypeAlias = str | Iterable[str]
Path: TypeAlias = str | os.PathLike[str]
#: Gymnasium's `envs.metadata["autoreset_mode"]`, or its value.
Autoreset: TypeAlias = Literal["NextStep", "SameStep", "Disabled"] | Enum
#: The shape and dtype of each key of a step, by path.
Spec: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]

#: The roles whose flags end an episode with their own step.
END_ROLES = ("is_last", "terminated", "truncated")


class Roles(TypedDict, total=False):
    """The key that has each role, where that is not the role's own name. `None` is no key."""

    is_first: str | None
    is_last: str | None
    terminated: str | None
    truncated: str | None
    reward: str | None
    step_id: str
    mask: str
    weight: str
    discount: str


class Stats(TypedDict):
    """What a replay holds, and its counts since it was first made. Waits are in seconds."""

    items: int
    steps: int
    bytes: int
    inserts: int
    item_inserts: int
    samples: int
    sampled_steps: int
    updates: int
    dropped_updates: int
    add_wait: float
    sample_wait: float
    replay_ratio: float


class Usage(TypedDict):
    """The bytes that a replay takes: `memory` with its four parts, and `disk`."""

    memory: int
    chunks: int
    index: int
    pooled: int
    saving: int
    disk: int


def key_list(keys: Keys, name: str = "keys") -> list[str]:
    """The argument `name`. One string is one key, and not a key for each letter."""
    listed = [keys] if isinstance(keys, str) or not isinstance(keys, Iterable) else list(keys)
    if not all(isinstance(key, str) for key in listed):
        raise TypeError(f"`{name}`: expected a key or a list of keys, got {keys!r}")
    return listed


def chosen_keys(keys: Keys | None) -> list[str] | None:
    """The argument `keys` of a read, where `None` is all of them."""
    return None if keys is None else key_list(keys)


def require_type(value: object, kind: type, name: str) -> None:
    """Fails unless the argument `name` is of this kind."""
    if not isinstance(value, kind):
        raise TypeError(f"`{name}`: expected a {kind.__name__}, got {value!r}")


def seed_or_entropy(seed: int | None) -> int:
    """As in NumPy and Gymnasium, `None` asks for other numbers in each run."""
    return secrets.randbits(64) if seed is None else seed


def local_path(path: object, name: str = "directory") -> str:
    """The absolute path that a string or any path object names. A remote one is refused."""
    if isinstance(path, str | bytes | os.PathLike):
        text = os.fsdecode(path)
    elif hasattr(path, "__truediv__") and hasattr(path, "exists"):
        text = str(path)
    else:
        raise TypeError(f"`{name}`: expected a path, got {path!r}")
    # `pathlib` makes `gs:/bucket` of `gs://bucket`, and some remote path classes hide the scheme
    # from `fspath`. A single letter is a drive.
    if any(re.match(r"[A-Za-z][\w+.-]+:/", spelling) for spelling in (text, str(path))):
        raise ValueError(f"expected a local path, got `{path}`: mount it, or copy it afterwards")
    return os.path.abspath(os.path.expanduser(text))


def whole(number: float, name: str) -> int:
    """A count, which may be written as `1e6`."""
    if type(number) is int and 0 <= number < 2**64:
        return number  # `torch.compile` cannot trace into the native module.
    if isinstance(number, bool | str):
        raise ValueError(f"`{name}`: expected a whole number of 0 or more, got {number!r}")  # noqa: TRY004
    return whole_number(number, name)


def autoreset_mode(mode: str | Enum) -> str:
    """The name of one of Gymnasium's `AutoresetMode`s, in any of its spellings."""
    for name in ("NextStep", "SameStep", "Disabled"):
        if str(getattr(mode, "name", mode)).replace("_", "").lower() == name.lower():
            return name
    raise ValueError(f"`autoreset`: expected NextStep, SameStep or Disabled, got {mode!r}")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of nested mappings and tuples of arrays, by path."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        path, branch = f"{prefix}{key}", members(value)
        leaves = {path: value} if branch is None else flatten(branch, f"{path}/")
        if twice := [path for path in leaves if path in flat]:
            raise ValueError(f"`{twice[0]}`: the key occurs twice")
        flat.update(leaves)
    return flat


def nest(flat: Mapping[str, Any]) -> Batch:
    """The reverse of `flatten`."""
    tree: Batch = {}
    for path, value in flat.items():
        *parents, name = path.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def publish(module: dict[str, Any]) -> None:
    """Gives a module's exported classes its name, so that no pickle holds a private one."""
    for name in module["__all__"]:
        if isinstance(module[name], type) and "._" in module[name].__module__:
            module[name].__module__ = module["__name__"]
