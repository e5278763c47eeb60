"""The settings of a `Replay`. They are plain values, which the replay checks when it is made."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias

from numpy.typing import ArrayLike

from stepwell._types import Batch, Keys, Path, flatten, key_list, local_path, require_type, whole

#: What stands in for a step outside the episode: the nearest one inside it, or zeros.
Padding: TypeAlias = Literal["repeat", "zeros"]


@dataclass(frozen=True)
class Hindsight:
    """Relabels goals with the "future" strategy. Only batches change, never stored steps.

    With a chance of `ratio`, the goal under `desired` becomes `next/` + `achieved` of a later step
    of the same episode. `reward` gets the batch with its new goals, and returns a reward for each
    row. It runs on the thread that asks for the batch.
    """

    achieved: str
    desired: str
    reward: Callable[[Batch], ArrayLike]
    _: KW_ONLY
    ratio: float = 0.8

    def __post_init__(self) -> None:
        if not callable(self.reward):
            raise TypeError(f"`reward`: expected a function of a batch, got {self.reward!r}")


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """Single steps, sampled as `[B, ...]`.

    With `gamma`, each looks up to `n_step` steps ahead: `reward` is their discounted sum, the keys
    under `next` and the end flags are the last one's, and batches get `discount`, so that the
    target is `reward + discount * value(next/obs)`.
    """

    _kind: ClassVar[str] = "Transitions"
    n_step: int = 1
    gamma: float | None = None
    hindsight: Hindsight | None = None

    def __post_init__(self) -> None:
        if self.n_step != 1 and self.gamma is None:
            raise ValueError(f"`n_step` is {self.n_step}, so `gamma` is needed")
        if self.hindsight is not None:
            require_type(self.hindsight, Hindsight, "hindsight")


@dataclass(frozen=True)
class Windows:
    """Runs of `length` steps of one writer, sampled as `[B, burn_in + length, ...]`.

    They cross episodes unless `within_episodes`. `padded` also keeps short episodes and tails, and
    gives batches a `mask`. `online` is DreamerV3's queue of fresh windows. The keys in
    `first_step_only` come as `[B, ...]`.
    """

    _kind: ClassVar[str] = "Windows"
    length: int
    _: KW_ONLY
    stride: int = 1
    burn_in: int = 0
    within_episodes: bool = False
    padded: bool = False
    online: bool = False
    first_step_only: Keys = ()

    def __post_init__(self) -> None:
        keys = key_list(self.first_step_only, "first_step_only")
        object.__setattr__(self, "first_step_only", tuple(keys))


@dataclass(frozen=True)
class Episodes:
    """Episodes that have ended, sampled as `[B, longest, ...]` with a `mask`."""

    _kind: ClassVar[str] = "Episodes"


@dataclass(frozen=True)
class Offsets:
    """Every step is an item, and each key is read at its own offsets from it: action chunks.

    `Offsets({"obs": [-1, 0], "action": range(50)})` gives `obs` as `[B, 2, ...]`, `action` as
    `[B, 50, ...]` and other keys as `[B, ...]`. An offset outside the episode reads the episode's
    first or last step, or with `pad="zeros"` zeros. `batch["mask"]` has the listed keys, each true
    where the step is real.
    """

    _kind: ClassVar[str] = "Offsets"
    keys: Mapping[str, Collection[int] | Mapping[str, Any]]
    _: KW_ONLY
    pad: Padding = "repeat"

    def __post_init__(self) -> None:
        require_type(self.keys, Mapping, "keys")
        _check_padding(self.pad)
        listed = {key: _offset_list(key, own) for key, own in flatten(self.keys).items()}
        object.__setattr__(self, "keys", listed)


def _offset_list(key: str, offsets: Any) -> Sequence[int]:
    try:
        # An iterator may have no end, and a set has no order.
        if not isinstance(offsets, Collection) or isinstance(offsets, set | frozenset):
            raise TypeError
        return offsets if isinstance(offsets, range) else tuple(map(operator.index, offsets))
    except TypeError:
        expected = "a list of offsets, which are integers"
        raise TypeError(f"`{key}`: expected {expected}, got {offsets!r}") from None


@dataclass(frozen=True)
class Stack:
    """A stack of the last `depth` frames of a key, oldest first. Each frame is stored once.

    Before an episode's first frame come copies of it, or with `pad="zeros"` zeros, as in
    Stable-Baselines3 and ale-py. The frames get a new axis, or are joined along their own `axis`:
    4 frames of `[84, 84, 3]` give `[4, 84, 84, 3]`, and with `axis=-1`, `[84, 84, 12]`.
    """

    depth: int
    _: KW_ONLY
    pad: Padding = "repeat"
    axis: int | None = None

    def __post_init__(self) -> None:
        _check_padding(self.pad)


def _check_padding(pad: str) -> None:
    if pad not in ("repeat", "zeros"):
        raise ValueError(f"`pad`: expected 'repeat' or 'zeros', got {pad!r}")


#: The frame stack of some keys. A number is a `Stack` of that depth.
Stacks: TypeAlias = Mapping[str, int | Stack | Mapping[str, Any]]


def stack_list(stacks: Stacks | None) -> list[tuple[str, Stack]] | None:
    """The argument `stack`, by path, if it was given."""
    if stacks is None:
        return None
    require_type(stacks, Mapping, "stack")
    listed = flatten(stacks).items()
    return [(key, own if isinstance(own, Stack) else Stack(own)) for key, own in listed]


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """How much a replay holds, in exactly one unit. Past it the oldest goes."""

    steps: float | None = None
    items: float | None = None
    steps_per_writer: float | None = None
    bytes: float | None = None

    def __post_init__(self) -> None:
        given = [unit.name for unit in fields(self) if getattr(self, unit.name) is not None]
        if len(given) != 1:
            raise ValueError(f"expected a capacity in one unit, got {given or 'none'}")
        object.__setattr__(self, given[0], whole(getattr(self, given[0]), "capacity"))


@dataclass(frozen=True)
class Spill:
    """Keeps memory within `budget` bytes by moving the oldest chunks to files in `directory`."""

    directory: Path
    budget: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "directory", local_path(self.directory))
        object.__setattr__(self, "budget", whole(self.budget, "budget"))


@dataclass(frozen=True)
class SamplesPerInsert:
    """Makes adds and samples wait, so that about `ratio` items are sampled for each step added.

    Sampling may run `tolerance` items ahead, and starts after `min_steps` steps.
    """

    ratio: float
    tolerance: float
    _: KW_ONLY
    min_steps: int = 0


@dataclass(frozen=True, kw_only=True)
class StepPriorities:
    """Gives priorities to steps, as DreamerV3 and R2D2 do.

    With `q = priority ** exponent`, an item's is `max_fraction * max(q) + (1 - max_fraction) *
    mean(q)` over its steps.
    """

    exponent: float = 1.0
    max_fraction: float = 0.0
    initial: float = 1.0
    zero_on_sample: bool = False


@dataclass(frozen=True)
class Uniform:
    """Every item is equally likely."""

    _kind: ClassVar[str] = "Uniform"


@dataclass(frozen=True)
class Shuffled:
    """Every item once in each pass."""

    _kind: ClassVar[str] = "Shuffled"


@dataclass(frozen=True)
class Fifo:
    """The oldest item. With `remove_on_sample` the replay is a queue."""

    _kind: ClassVar[str] = "Fifo"


@dataclass(frozen=True)
class Lifo:
    """The newest item."""

    _kind: ClassVar[str] = "Lifo"


@dataclass(frozen=True)
class Recency:
    """Draws by a weight for each age, from the newest item back."""

    _kind: ClassVar[str] = "Recency"
    weights: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", tuple(map(float, self.weights)))


@dataclass(frozen=True)
class Prioritized:
    """Draws in proportion to `(priority + epsilon) ** alpha`.

    With `beta`, batches get importance weights of at most 1 under `weight`.
    """

    _kind: ClassVar[str] = "Prioritized"
    alpha: float
    _: KW_ONLY
    beta: float | None = None
    epsilon: float = 0.0


@dataclass(frozen=True)
class Mixture:
    """Lets one of `members` choose each item: pairs of a fraction and a selector."""

    _kind: ClassVar[str] = "Mixture"
    members: "Sequence[tuple[float, Selector]]"

    def __post_init__(self) -> None:
        members = tuple(self.members)
        if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in members):
            expected = "pairs of a fraction and a selector"
            raise TypeError(f"`members`: expected {expected}, got {self.members!r}")
        object.__setattr__(self, "members", tuple(map(tuple, members)))


Items: TypeAlias = Transitions | Windows | Episodes | Offsets
Selector: TypeAlias = Uniform | Shuffled | Fifo | Lifo | Recency | Prioritized | Mixture
