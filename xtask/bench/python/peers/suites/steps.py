"""DreamerV3's steps of 16,435 bytes, and how the peers store and sample them."""

from collections.abc import Callable
from typing import Any

import numpy as np

_RNG = np.random.default_rng(0)
PERIOD = 7
#: Each step's action is its place here.
STEPS: list[dict[str, Any]] = [
    {
        "image": _RNG.integers(256, size=(64, 64, 3), dtype=np.uint8),
        "vector": _RNG.random(1024, np.float32),
        "action": np.full(12, number, np.float32),
        **{flag: np.False_ for flag in ("is_first", "is_last", "is_terminal")},
    }
    for number in range(PERIOD)
]


def stacked(count: int) -> dict[str, Any]:
    return {key: np.stack([STEPS[t % PERIOD][key] for t in range(count)]) for key in STEPS[0]}


def cpprb_spec() -> dict[str, Any]:
    return {
        key: {"shape": np.shape(own) or 1, "dtype": np.asarray(own).dtype}
        for key, own in STEPS[0].items()
    }


def cpprb_windows(buffer: Any, capacity: int, windows: int, length: int) -> Callable[[], Any]:
    """Samples a full `buffer`. It has no windows, so it is asked for their rows."""
    rng, offsets = np.random.default_rng(0), np.arange(length)

    def rows() -> Any:
        starts = rng.integers(capacity - length, size=(windows, 1))
        return buffer._encode_sample((starts + offsets).ravel())

    return rows


def torchrl_sampler(length: int) -> Any:
    from torchrl.data import SliceSampler

    return SliceSampler(slice_len=length, end_key="is_last", cache_values=True, truncated_key=None)


def are_whole(batch: Any, count: int) -> bool:
    """Whether the batch has `count` steps, each with the image of its action."""
    numbers = np.asarray(batch["action"]).reshape(count, 12)[:, 0].astype(int)
    expected = np.stack([step["image"] for step in STEPS])[numbers]
    return np.array_equal(np.asarray(batch["image"]).reshape(expected.shape), expected)
