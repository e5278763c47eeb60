"""Thousands of environments with small steps, of which one in a hundred ends an episode.

Each step's reward is its `obs[0]`, and its action starts with `next_obs[0]`. Every library adds
from and samples into its own kind of array.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..harness import Bench, Job

PERIOD, BATCH = 32, 32_768
HELD_WHILE_ADDING, HELD_WHILE_SAMPLING = 2**18, 2**20
# The environments, and the lengths of an observation and of an action.
SIZES = [(1024, 4, 1), (4096, 48, 12)]


class Step(NamedTuple):
    obs: Any
    next_obs: Any
    action: Any
    reward: Any
    done: Any


class Buffer(NamedTuple):
    """`add` adds a rollout, one step at a time, and returns when all are in."""

    add: Callable[[], object]
    sample: Callable[[], Any]
    #: A batch's observations, next observations, actions and rewards.
    keys: Callable[[Any], tuple[Any, ...]]


def rollout(environments: int, obs_len: int, action_len: int) -> list[Step]:
    """Steps that can be repeated, since the last leads to the first."""
    rng = np.random.default_rng(0)
    obs = rng.random((PERIOD, environments, obs_len), np.float32)
    done = rng.random((PERIOD, environments)) < 0.01
    after = np.where(done[..., None], -obs, np.roll(obs, -1, axis=0))
    action = np.repeat(after[..., :1], action_len, axis=2)
    return list(map(Step, obs, after, action, obs[..., 0].copy(), done))


def stepwell(steps: list[Step], capacity: int) -> Buffer:
    from stepwell import Replay

    replay = Replay(capacity=capacity)
    writer = replay.vector_writer(len(steps[0].obs), "Disabled")
    keys = ("obs", "next/obs", "action", "reward", "terminated")
    dicts = [dict(zip(keys, step, strict=True)) for step in steps]

    def add() -> None:
        for step in dicts:
            writer.add(step)

    return Buffer(
        add,
        partial(replay.sample, BATCH),
        lambda batch: (batch["obs"], batch["next"]["obs"], batch["action"], batch["reward"]),
    )


def sb3(steps: list[Step], capacity: int) -> Buffer:
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    first = steps[0]
    spaces = Box(-1, 1, first.obs.shape[1:]), Box(-1, 1, first.action.shape[1:])
    buffer = ReplayBuffer(
        capacity, *spaces, "cpu", len(first.obs), handle_timeout_termination=False
    )

    def add() -> None:
        for obs, next_obs, action, reward, done in steps:
            buffer.add(obs, next_obs, action, reward, done, [])

    return Buffer(
        add,
        partial(buffer.sample, BATCH),
        lambda batch: (batch.observations, batch.next_observations, batch.actions, batch.rewards),
    )


def _flashbax(steps: list[Any], buffer: Any, keys: Callable[[Any], tuple[Any, ...]]) -> Buffer:
    """Compiled, with the state donated so that it is changed in place."""
    import jax

    steps, add_step = jax.device_put(steps), jax.jit(buffer.add, donate_argnums=0)
    sample = jax.jit(lambda state, seed: buffer.sample(state, jax.random.key(seed)).experience)
    state, seeds = buffer.init(jax.tree.map(lambda own: own[0], steps[0])), itertools.count()

    def add() -> None:
        nonlocal state
        for step in steps:
            state = add_step(state, step)
        jax.block_until_ready(state)

    return Buffer(add, lambda: jax.block_until_ready(sample(state, next(seeds))), keys)


def flashbax_items(steps: list[Step], capacity: int) -> Buffer:
    from flashbax import make_item_buffer

    buffer = make_item_buffer(capacity, 1, BATCH, add_batches=True)
    return _flashbax(steps, buffer, lambda batch: batch[:4])


def flashbax_pairs(steps: list[Step], capacity: int) -> Buffer:
    """It stores each observation once, and so loses the last of an episode."""
    from flashbax import make_flat_buffer

    def keys(batch: Any) -> tuple[Any, ...]:
        first, goes_on = batch.first, ~np.asarray(batch.first.done)
        arrays = (first.obs, batch.second.obs, first.action, first.reward)
        return tuple(np.asarray(own)[goes_on] for own in arrays)

    buffer = make_flat_buffer(capacity, 1, BATCH, add_batch_size=len(steps[0].obs))
    return _flashbax([step._replace(next_obs=None) for step in steps], buffer, keys)


def job(make: Callable[[list[Step], int], Buffer], steps: list[Step], adds: bool) -> Job:
    capacity = HELD_WHILE_ADDING if adds else HELD_WHILE_SAMPLING
    buffer = make(steps, capacity)
    for _ in range(capacity // (PERIOD * len(steps[0].obs)) + 1):
        buffer.add()

    def is_right(batch: Any) -> bool:
        arrays = map(np.asarray, buffer.keys(batch))
        obs, after, action, reward = (own.reshape(len(own), -1)[:, 0] for own in arrays)
        return bool(obs.any() and (obs == reward).all() and (after == action).all())

    if adds:
        return Job(buffer.add, lambda _: is_right(buffer.sample()), PERIOD)
    return Job(buffer.sample, is_right)


def run(bench: Bench) -> None:
    makers = {
        "stepwell": stepwell,
        "sb3": sb3,
        "flashbax:items": flashbax_items,
        "flashbax:pairs": flashbax_pairs,
    }
    for size in SIZES:
        environments, obs_len, _ = size
        for row, adds in [
            (f"python/vector_add_{environments}x{obs_len}", True),
            (f"python/sample_{BATCH}x{obs_len}", False),
        ]:
            if bench.wants(row):
                steps = rollout(*size)
                jobs = {name: partial(job, make, steps, adds) for name, make in makers.items()}
                bench.race([row], jobs)
