"""A replay buffer for Stable-Baselines3 (SB3): one argument to SAC, TD3, DDPG or DQN.

    model = DQN("CnnPolicy", env, replay_buffer_class=stepwell.sb3.ReplayBuffer)

It stores each observation once, where SB3 stores it twice. With `replay_buffer_kwargs` of
`{"frame_stack": 4, "compress": True}` it stores each frame once, compressed.
"""

from stepwell._types import publish as _publish
from stepwell.sb3._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
_publish(globals())
