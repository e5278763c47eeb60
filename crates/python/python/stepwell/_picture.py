"""The picture that `python -m stepwell inspect` draws: episodes' returns, and some frames."""

import numpy as np

from stepwell._native.replay import Replay, SavedReplay, split_ids
from stepwell._types import Array, flatten

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("a picture needs Matplotlib: pip install matplotlib") from error

_FRAMES_OF_A_KEY, _MOST_KEYS, _SMALLEST_SIDE = 8, 4, 8


def draw(saved: SavedReplay, path: str) -> None:
    """Writes the picture, in the format that the end of `path` names."""
    replay = Replay.load_for_reading(saved)
    spec, steps = replay.spec() or {}, replay.stats()["steps"]
    if not steps:
        raise ValueError("the replay holds no steps to draw")
    keys = [
        key
        for key, (shape, dtype) in spec.items()
        if _is_frame(shape) and dtype.kind in "biuf" and key.removeprefix("next/") == key
    ][:_MOST_KEYS]

    figure = Figure((12, 3.5 + 1.7 * len(keys)), layout="constrained")
    grid = figure.add_gridspec(1 + len(keys), _FRAMES_OF_A_KEY, height_ratios=[2] + [1] * len(keys))
    _plot_episodes(figure.add_subplot(grid[0, :]), replay)
    positions = np.unique(np.linspace(0, steps - 1, _FRAMES_OF_A_KEY, dtype=np.int64))
    for row, key in enumerate(keys, 1):
        for column, frame in enumerate(_read(replay, key, positions)):
            axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            axes.imshow(_as_image(frame), cmap="gray", interpolation="nearest")
            axes.set_xlabel(f"position {positions[column]:,}", size="small")
            axes.set_ylabel("" if column else key, parse_math=False)
    figure.savefig(path)


def _read(replay: Replay, key: str, positions: Array) -> Array:
    return np.asarray(flatten(replay.positions([key], []).get(positions))[key])


def _plot_episodes(axes: Axes, replay: Replay) -> None:
    """Their returns, or without rewards their lengths. Writers are drawn over each other."""
    starts, ends = replay.positions(None, None).episodes().T
    _, _, writers = split_ids(_read(replay, replay.key("step_id"), starts))
    _, first_episodes, places = np.unique(writers, return_index=True, return_inverse=True)
    if (key := replay.key("reward")) in (replay.spec() or {}):
        rewards = _read(replay, key, np.arange(ends[-1])).astype(float).reshape(ends[-1], -1)
        label, values = "return", np.add.reduceat(rewards.sum(axis=1), starts)
    else:
        label, values = "length", ends - starts
    axes.plot(ends - starts[first_episodes][places], values, ".", rasterized=len(values) > 10_000)
    axes.set(xlabel="steps of its writer", ylabel=label)
    axes.set_title(f"{len(values):,} episodes, as far as they are held")


def _is_frame(shape: tuple[int, ...]) -> bool:
    return 2 <= len(shape) <= 4 and sorted(shape)[-2] >= _SMALLEST_SIDE and 0 not in shape


def _as_image(frame: Array) -> Array:
    """`[height, width]` or `[height, width, 3]`. Of a stack of frames, the last."""
    frame = frame[-1] if frame.ndim == 4 else frame
    if frame.ndim == 3:
        channels_last = np.moveaxis(frame, 0, -1) if len(frame) < frame.shape[-1] else frame
        frame = channels_last if channels_last.shape[-1] == 3 else channels_last[..., -1]
    if frame.dtype == np.uint8:
        return frame
    values = np.nan_to_num(frame.astype(float), posinf=0, neginf=0)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))
