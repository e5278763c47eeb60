"""Gymnasium actors in processes feed one DQN learner. Kill any actor, and the run goes on.

    pip install ./crates/python gymnasium torch
    python examples/python/processes.py --actors 4

It prints the throughput each second, and starts a new actor in place of one that has died.
"""

import argparse
import copy
import time
from collections import deque
from multiprocessing.process import BaseProcess
from typing import Any

import gymnasium
import numpy as np
import torch
import torch.multiprocessing

import stepwell

BATCH = 128


def act(replay: stepwell.SharedReplay, network: torch.nn.Module, name: str, seed: int) -> None:
    """Plays until the learner is done or gone. The network's weights are the learner's own."""
    torch.set_num_threads(1)
    env, rng = gymnasium.make(name), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    epsilon = 0.3 ** (1 + seed % 3)
    try:
        with replay.writer() as writer, torch.no_grad():
            while True:
                if rng.random() < epsilon:
                    action = int(env.action_space.sample())
                else:
                    action = int(network(torch.as_tensor(obs, dtype=torch.float32)).argmax())
                after, reward, terminated, truncated, _ = env.step(action)
                writer.add(
                    {
                        "obs": obs,
                        "action": action,
                        "reward": reward,
                        "terminated": terminated,
                        "truncated": truncated,
                        "next": {"obs": after},
                    }
                )
                obs = env.reset()[0] if terminated or truncated else after
    except (stepwell.ClosedError, KeyboardInterrupt):
        pass


class Learner:
    """Double Q-learning."""

    def __init__(self, inputs: int, actions: int) -> None:
        self.network = torch.nn.Sequential(
            torch.nn.Linear(inputs, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, actions),
        )
        self.target = copy.deepcopy(self.network)
        self.network.share_memory()
        self.optimizer = torch.optim.Adam(self.network.parameters(), 1e-3)
        self.updates = 0

    def learn(self, batch: dict[str, Any]) -> torch.Tensor:
        """One update. Returns each transition's absolute error."""
        rows, after = torch.arange(BATCH), batch["next"]["obs"]
        with torch.no_grad():
            value = self.target(after)[rows, self.network(after).argmax(1)]
            goal = batch["reward"] + batch["discount"] * value
        guess = self.network(batch["obs"])[rows, batch["action"]]
        losses = torch.nn.functional.huber_loss(guess, goal, reduction="none")
        self.optimizer.zero_grad()
        (batch["weight"] * losses).mean().backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % 100 == 0:
            self.target.load_state_dict(self.network.state_dict())
        error: torch.Tensor = (guess.detach() - goal).abs()
        return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="CartPole-v1", help="one with discrete actions")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=10_000)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = gymnasium.make(args.env)
    learner = Learner(*map(gymnasium.spaces.flatdim, [env.observation_space, env.action_space]))
    replay = stepwell.Replay(
        stepwell.Transitions(n_step=3, gamma=0.99),
        capacity=200_000,
        selector=stepwell.Prioritized(0.6, beta=0.4, epsilon=1e-3),
        spec={"obs": np.float32, "reward": np.float32},  # The actors' adds make these casts too.
        min_items=1000,
    )
    shared, context = replay.share(), torch.multiprocessing.get_context("spawn")

    def start(seed: int) -> BaseProcess:
        arguments = (shared, learner.network, args.env, seed)
        actor: BaseProcess = context.Process(target=act, args=arguments, daemon=True)
        actor.start()
        print(f"An actor runs as process {actor.pid}.", flush=True)
        return actor

    actors = [start(seed) for seed in range(args.actors)]
    batches, returns = replay.sampler(BATCH, to="torch"), deque[float](maxlen=20)
    reported_at, reported = time.monotonic(), replay.stats()
    while learner.updates < args.updates:
        try:
            batch = batches.next(timeout=1)
            replay.update_priorities(batch["step_id"], learner.learn(batch))
        except TimeoutError:  # The actors have yet to add enough.
            pass
        seconds = time.monotonic() - reported_at
        if seconds < 1 and learner.updates < args.updates:
            continue
        stats = replay.stats()
        returns.extend(episode.reward for episode in replay.take_finished_episodes())
        print(
            f"{(stats['inserts'] - reported['inserts']) / seconds:8.0f} steps/s "
            f"{(stats['samples'] - reported['samples']) / BATCH / seconds:6.0f} updates/s  "
            f"mean return {np.mean(returns or [0]):.1f}",
            flush=True,
        )
        reported_at, reported = time.monotonic(), stats
        for number, actor in enumerate(actors):
            if not actor.is_alive():
                actors[number] = start(number + args.actors * learner.updates)

    shared.close()  # Each actor's next add raises `ClosedError`.
    for actor in actors:
        actor.join()


if __name__ == "__main__":
    main()
