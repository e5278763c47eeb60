"""Stable-Baselines3's DQN on Atari, with a replay buffer that stores each frame once, compressed.

    pip install './crates/python[sb3]' ale-py opencv-python-headless
    python examples/python/sb3_atari.py --steps 20000

It prints the buffer's memory beside what SB3's own would take. Learning to play takes millions of
steps, and so a GPU.
"""

import argparse

import ale_py
import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import stepwell.sb3

FRAMES, CAPACITY = 4, 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="PongNoFrameskip-v4")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--learning-starts", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    gymnasium.register_envs(ale_py)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(args.env, seed=args.seed), FRAMES),
        buffer_size=CAPACITY,
        learning_starts=args.learning_starts,
        seed=args.seed,
        verbose=1,
        # These two arguments are all that stepwell needs.
        replay_buffer_class=stepwell.sb3.ReplayBuffer,
        replay_buffer_kwargs={"frame_stack": FRAMES, "compress": True},
    )
    model.learn(args.steps)

    buffer = model.replay_buffer
    assert isinstance(buffer, stepwell.sb3.ReplayBuffer)
    steps, ours = buffer.size() * buffer.n_envs, buffer.replay.usage()["memory"]
    # SB3 keeps a transition as a batch has it, with two whole stacks of frames.
    theirs = steps * sum(tensor.nbytes for tensor in buffer.sample(1) if tensor is not None)
    print(f"{steps:,} transitions")
    for name, size in [("stepwell", ours), ("SB3's buffer", theirs)]:
        print(f"{name:>12}: {size / 1e6:9,.1f} MB, {size / steps:6,.0f} bytes each")


if __name__ == "__main__":
    main()
