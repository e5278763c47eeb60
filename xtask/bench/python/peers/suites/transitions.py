"""Tiny transitions in episodes of 25, a million of them. Each step's reward is its `obs[0]`."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..harness import Bench, Job

CAPACITY, EPISODE, BLOCK, BATCH = 1_000_000, 25, 10_000, 256
ALPHA, BETA = 0.6, 0.4

_TIME = np.arange(BLOCK) % EPISODE
OBS, NEXT = (np.stack([t, t * 0, t * 0, t * 0], 1).astype(np.float32) for t in (_TIME, _TIME + 1))
ACTION, REWARD, DONE, CUT = _TIME % 3, _TIME.astype(np.float32), _TIME == EPISODE - 1, _TIME < 0
ERRORS = np.random.default_rng(0).uniform(0.01, 10, BATCH).astype(np.float32)
TUPLES = [
    (OBS[t], ACTION[t, None].astype(np.float32), float(REWARD[t]), bool(DONE[t]), False, NEXT[t])
    for t in range(EPISODE)
]


class Buffer(NamedTuple):
    """A full buffer. `add` takes one of `steps`, and `update` a batch."""

    steps: list[Any]
    add: Callable[[Any], object]
    sample: Callable[[], Any]
    update: Callable[[Any], object]
    #: A batch's observations, rewards and next observations.
    keys: Callable[[Any], tuple[Any, Any, Any]]


def _columns(*names: str) -> dict[str, Any]:
    return dict(zip(names, (OBS, ACTION, REWARD, DONE, CUT, NEXT), strict=True))


def _rows(block: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: column[t] for key, column in block.items()} for t in range(EPISODE)]


def _fill(extend: Callable[[], object]) -> None:
    for _ in range(CAPACITY // BLOCK):
        extend()


def stepwell(is_prioritized: bool) -> Buffer:
    from stepwell import Prioritized, Replay

    replay = Replay(
        capacity=CAPACITY, selector=Prioritized(ALPHA, beta=BETA) if is_prioritized else None
    )
    writer, block = (
        replay.writer(),
        _columns("obs", "action", "reward", "terminated", "truncated", "next/obs"),
    )
    _fill(lambda: writer.add_many(block))
    return Buffer(
        _rows(block),
        writer.add,
        partial(replay.sample, BATCH),
        lambda batch: replay.update_priorities(batch["step_id"], ERRORS),
        lambda batch: (batch["obs"], batch["reward"], batch["next"]["obs"]),
    )


def cpprb(is_prioritized: bool) -> Buffer:
    from cpprb import PrioritizedReplayBuffer, ReplayBuffer

    block = _columns("obs", "act", "rew", "terminated", "truncated", "next_obs")
    spec = {key: {"shape": own.shape[1:] or 1, "dtype": own.dtype} for key, own in block.items()}
    buffer = (
        PrioritizedReplayBuffer(CAPACITY, spec, alpha=ALPHA)
        if is_prioritized
        else ReplayBuffer(CAPACITY, spec)
    )
    _fill(lambda: buffer.add(**block))
    return Buffer(
        _rows(block),
        lambda step: buffer.add(**step),
        partial(buffer.sample, BATCH, BETA) if is_prioritized else partial(buffer.sample, BATCH),
        lambda batch: buffer.update_priorities(batch["indexes"], ERRORS),
        lambda batch: (batch["obs"], batch["rew"], batch["next_obs"]),
    )


def tianshou(is_prioritized: bool) -> Buffer:
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

    block = _columns("obs", "act", "rew", "terminated", "truncated", "obs_next")
    filled = ReplayBuffer.from_data(**block, done=DONE)
    buffer = (
        PrioritizedReplayBuffer(CAPACITY, ALPHA, BETA) if is_prioritized else ReplayBuffer(CAPACITY)
    )
    _fill(lambda: buffer.update(filled))
    return Buffer(
        [Batch(row) for row in _rows(block)],
        buffer.add,
        partial(buffer.sample, BATCH),
        lambda batch: buffer.update_weight(batch[1], ERRORS),
        lambda batch: (batch[0].obs, batch[0].rew, batch[0].obs_next),
    )


def torchrl(is_prioritized: bool) -> Buffer:
    import torch
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, PrioritizedReplayBuffer, ReplayBuffer

    block = TensorDict(
        _columns("obs", "action", "reward", "terminated", "truncated", "next_obs"), [BLOCK]
    )
    make = (
        partial(PrioritizedReplayBuffer, alpha=ALPHA, beta=BETA) if is_prioritized else ReplayBuffer
    )
    buffer, errors = make(storage=LazyTensorStorage(CAPACITY)), torch.from_numpy(ERRORS)
    _fill(lambda: buffer.extend(block))
    return Buffer(
        [block[t] for t in range(EPISODE)],
        buffer.add,
        partial(buffer.sample, BATCH, return_info=True),
        lambda batch: buffer.update_priority(batch[1]["index"], errors),
        lambda batch: (batch[0]["obs"], batch[0]["reward"], batch[0]["next_obs"]),
    )


def rlox(is_prioritized: bool) -> Buffer:
    """Its transitions have fixed fields of floats."""
    from rlox import PrioritizedReplayBuffer, ReplayBuffer

    buffer = (
        PrioritizedReplayBuffer(CAPACITY, 4, 1, ALPHA, BETA)
        if is_prioritized
        else ReplayBuffer(CAPACITY, 4, 1)
    )
    errors, seeds = ERRORS.astype(float), itertools.count()
    for step in itertools.islice(itertools.cycle(TUPLES), CAPACITY):
        buffer.push(*step)
    return Buffer(
        TUPLES,
        lambda step: buffer.push(*step),
        lambda: buffer.sample(BATCH, next(seeds)),
        lambda batch: buffer.update_priorities(batch["indices"], errors),
        lambda batch: (batch["obs"], batch["rewards"], batch["next_obs"]),
    )


def job(name: str, make: Callable[[bool], Buffer]) -> Job:
    buffer = make(name == "prioritized")

    def is_right(batch: Any) -> bool:
        obs, reward, after = (
            np.asarray(own).reshape(BATCH, -1)[:, 0] for own in buffer.keys(batch)
        )
        return bool((obs == reward).all() and (after == obs + 1).all())

    def add() -> None:
        for step in buffer.steps:
            buffer.add(step)

    def learn() -> Any:
        buffer.update(batch := buffer.sample())
        return batch

    if name == "add":
        return Job(add, lambda _: is_right(buffer.sample()), EPISODE)
    return Job(learn if name == "prioritized" else buffer.sample, is_right)


def bound_job(library: str) -> Job:
    """Both get the same values by position: arrays, and Python's own numbers."""
    if library == "rlox":
        from rlox import ReplayBuffer

        buffer = ReplayBuffer(CAPACITY, 4, 1)
        add, sample, reward = buffer.push, partial(buffer.sample, BATCH, 0), "rewards"
    else:
        from stepwell import Replay

        replay = Replay(capacity=CAPACITY, spec={"reward": np.float32})
        add = replay.writer().bind("obs", "action", "reward", "terminated", "truncated", "next/obs")
        sample, reward = partial(replay.sample, BATCH), "reward"

    def add_episode() -> None:
        for obs, action, reward, terminated, truncated, after in TUPLES:
            add(obs, action, reward, terminated, truncated, after)

    def is_right(_: object) -> bool:
        batch = sample()
        return bool(batch[reward].any() and (batch["obs"][:, 0] == batch[reward]).all())

    for _ in range(CAPACITY // EPISODE):
        add_episode()
    return Job(add_episode, is_right, EPISODE)


def run(bench: Bench) -> None:
    if bench.wants(row := "python/dqn_add_bound"):
        bench.race([row], {name: partial(bound_job, name) for name in ("stepwell", "rlox")})
    for name in ("add", "sample", "prioritized"):
        if bench.wants(*(names := [f"replay/dqn_{name}", f"python/dqn_{name}"])):
            libraries = (stepwell, cpprb, tianshou, torchrl, rlox)
            bench.race(names, {make.__name__: partial(job, name, make) for make in libraries})
