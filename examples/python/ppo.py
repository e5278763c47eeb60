"""PPO on Gymnasium, with advantages from `stepwell.torch.gae` and minibatches from a replay.

pip install './crates/python[torch]' gymnasium
python examples/python/ppo.py
"""

import argparse
from collections import deque
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import stepwell
import stepwell.torch

ENVIRONMENTS, ROLLOUT, EPOCHS, MINIBATCH = 16, 64, 8, 256
GAMMA, LAMBDA, CLIP = 0.98, 0.9, 0.2


def network(inputs: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Actor:
    """Steps the environments. After an episode's end, Gymnasium's next call only resets."""

    def __init__(self, name: str, seed: int) -> None:
        self.envs: Any = gymnasium.wrappers.vector.RecordEpisodeStatistics(
            gymnasium.make_vec(name, ENVIRONMENTS, vectorization_mode="sync")
        )
        self.obs = torch.as_tensor(self.envs.reset(seed=seed)[0], dtype=torch.float32)
        self.has_ended = torch.zeros(ENVIRONMENTS, dtype=torch.bool)
        self.returns: deque[float] = deque(maxlen=20)

    @torch.no_grad()
    def rollout(self, policy: nn.Module) -> dict[str, torch.Tensor]:
        """`[ROLLOUT, ENVIRONMENTS, ...]` for each key."""
        steps = []
        for _ in range(ROLLOUT):
            choices = Categorical(logits=policy(self.obs))
            action = choices.sample()
            after, reward, terminated, truncated, info = self.envs.step(action.numpy())
            step = {
                "obs": self.obs,
                "action": action,
                "log_prob": choices.log_prob(action),
                "reward": torch.as_tensor(reward, dtype=torch.float32),
                "terminated": torch.tensor(terminated),
                "truncated": torch.tensor(truncated),
                "after": torch.as_tensor(after, dtype=torch.float32),
                "is_reset": self.has_ended,
            }
            steps.append(step)
            self.obs, self.has_ended = step["after"], step["terminated"] | step["truncated"]
            if "episode" in info:
                self.returns.extend(info["episode"]["r"][info["_episode"]])
        return {key: torch.stack([step[key] for step in steps]) for key in steps[0]}


@torch.no_grad()
def examples(rollout: dict[str, torch.Tensor], critic: nn.Module) -> dict[str, torch.Tensor]:
    """A row for each real transition of the rollout."""
    value = critic(rollout["obs"]).squeeze(-1)
    # A time limit bootstraps from the episode's last observation, and a termination does not.
    advantage = stepwell.torch.gae(
        rollout["reward"],
        value,
        critic(rollout["after"]).squeeze(-1),
        rollout["terminated"],
        rollout["truncated"],
        gamma=GAMMA,
        lam=LAMBDA,
    )
    columns = {key: rollout[key] for key in ("obs", "action", "log_prob")}
    columns |= {"advantage": advantage, "target": advantage + value}
    return {key: column[~rollout["is_reset"]] for key, column in columns.items()}


def loss(batch: dict[str, torch.Tensor], policy: nn.Module, critic: nn.Module) -> torch.Tensor:
    advantage = (batch["advantage"] - batch["advantage"].mean()) / (batch["advantage"].std() + 1e-8)
    log_prob: torch.Tensor = Categorical(logits=policy(batch["obs"])).log_prob(batch["action"])
    ratio = (log_prob - batch["log_prob"]).exp()
    gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
    return nn.functional.mse_loss(critic(batch["obs"]).squeeze(-1), batch["target"]) - gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="CartPole-v1", help="one with discrete actions")
    parser.add_argument("--rollouts", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # More only slow down networks this small.
    actor = Actor(args.env, args.seed)
    policy = network(actor.obs.shape[1], int(actor.envs.single_action_space.n))
    critic = network(actor.obs.shape[1], 1)
    optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], lr=1e-3)
    # `Shuffled` gives every row once in each epoch.
    replay = stepwell.Replay(selector=stepwell.Shuffled(), seed=args.seed)
    writer = replay.writer()

    for number in range(1, args.rollouts + 1):
        replay.clear()
        writer.add_many(examples(actor.rollout(policy), critic))
        for _ in range(EPOCHS * len(replay) // MINIBATCH):
            optimizer.zero_grad()
            loss(replay.sample(MINIBATCH, to="torch"), policy, critic).backward()
            optimizer.step()
        steps = number * ROLLOUT * ENVIRONMENTS
        print(f"step {steps}: mean return {np.mean(actor.returns):.2f}", flush=True)


if __name__ == "__main__":
    main()
