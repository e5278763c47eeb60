"""The data path of reinforcement learning: collect experience, store it, sample it, resume.

Start at `Replay` and `Checkpoints`. The other modules are imported when they are first used:

- `stepwell.embodied`: a drop-in for DreamerV3's replay.
- `stepwell.sb3` and `stepwell.torchrl`: replay buffers for Stable-Baselines3 and TorchRL.
- `stepwell.returns` and `stepwell.torch`: discounted sums and advantage estimators.
- `stepwell.minari`: offline datasets.
- `stepwell.compile_runner`: rewards from compilers.
- `stepwell.ray`: replay and compile workers on a cluster.
"""

import importlib as _importlib
import typing as _typing

from stepwell._checkpoints import Checkpoint, Checkpoints, Saved, Saving
from stepwell._native import ClosedError, DiscontinuityError, UsageWarning, __version__
from stepwell._options import (
    Capacity,
    Episodes,
    Fifo,
    Hindsight,
    Items,
    Lifo,
    Mixture,
    Offsets,
    Padding,
    Prioritized,
    Recency,
    SamplesPerInsert,
    Selector,
    Shuffled,
    Spill,
    Stack,
    Stacks,
    StepPriorities,
    Transitions,
    Uniform,
    Windows,
)
from stepwell._outputs import Framework
from stepwell._positions import Positions
from stepwell._replay import Episode, Replay
from stepwell._shared import SharedReplay
from stepwell._streams import Mixer, Stream, Zip
from stepwell._types import Array, Autoreset, Batch, Keys, Path, Roles, Spec, Stats, Steps, Usage
from stepwell._types import publish as _publish
from stepwell._writers import VectorWriter, Writer

__all__ = [
    "Array",
    "Autoreset",
    "Batch",
    "Capacity",
    "Checkpoint",
    "Checkpoints",
    "ClosedError",
    "DiscontinuityError",
    "Episode",
    "Episodes",
    "Fifo",
    "Framework",
    "Hindsight",
    "Items",
    "Keys",
    "Lifo",
    "Mixer",
    "Mixture",
    "Offsets",
    "Padding",
    "Path",
    "Positions",
    "Prioritized",
    "Recency",
    "Replay",
    "Roles",
    "SamplesPerInsert",
    "Saved",
    "Saving",
    "Selector",
    "SharedReplay",
    "Shuffled",
    "Spec",
    "Spill",
    "Stack",
    "Stacks",
    "Stats",
    "StepPriorities",
    "Steps",
    "Stream",
    "Transitions",
    "Uniform",
    "Usage",
    "UsageWarning",
    "VectorWriter",
    "Windows",
    "Writer",
    "Zip",
    "__version__",
]
_publish(globals())

if not _typing.TYPE_CHECKING:  # A checker would take any misspelt name for a module.

    def __getattr__(name: str) -> object:
        if name in (
            "compile_runner",
            "embodied",
            "minari",
            "ray",
            "returns",
            "sb3",
            "torch",
            "torchrl",
        ):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
