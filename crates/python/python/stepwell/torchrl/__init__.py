"""A replay buffer for TorchRL's collectors, losses and trainers: tensordicts in and out.

    buffer = stepwell.torchrl.ReplayBuffer(1_000_000, batch_size=256)
    for steps in collector:
        buffer.extend(steps)
        loss = loss_module(buffer.sample())

It stores each observation once, where TorchRL stores it at the root and again under `next`.
"""

from stepwell._types import publish as _publish
from stepwell.torchrl._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
_publish(globals())
