"""The drop-in for Stable-Baselines3 (SB3), beside SB3's own buffer."""

import itertools
import mmap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from gymnasium import spaces

from ..catalog import OURS
from ..harness import Bench, Job, require

CAPACITY, ENVIRONMENTS, EPISODE, BATCH = 1_000_000, 8, 1000, 256
ATARI_STEPS, ATARI_EPISODE, DEPTH = 100_000, 999, 4


def _steps() -> list[tuple[Any, ...]]:
    """The arguments of `add` for an episode. Each observation starts with its time, and each reward
    is that time."""
    rng = np.random.default_rng(0)
    obs = rng.random((EPISODE + 1, ENVIRONMENTS, 17), np.float32)
    obs[..., 0] = np.arange(EPISODE + 1)[:, None]
    actions = rng.random((EPISODE, ENVIRONMENTS, 6), np.float32)
    steps = []
    for time in range(EPISODE):
        is_last = time == EPISODE - 1
        reward, done = obs[time, :, 0].copy(), np.full(ENVIRONMENTS, is_last)
        infos = [{"TimeLimit.truncated": is_last} for _ in range(ENVIRONMENTS)]
        steps.append((obs[time], obs[time + 1], actions[time], reward, done, infos))
    return steps


def _buffer_class(library: str) -> Any:
    if library == OURS:
        import stepwell.sb3

        return stepwell.sb3.ReplayBuffer
    from stable_baselines3.common.buffers import ReplayBuffer

    return ReplayBuffer


def job(name: str, library: str) -> Job:
    observations, actions = spaces.Box(0, EPISODE, (17,)), spaces.Box(0, 1, (6,))
    buffer = _buffer_class(library)(CAPACITY, observations, actions, "cpu", ENVIRONMENTS)
    steps = _steps()

    def add() -> None:
        for step in steps:
            buffer.add(*step)

    def is_right(batch: Any) -> bool:
        time = batch.observations[:, :1]
        return bool(time.equal(batch.rewards) and batch.next_observations[:, :1].equal(time + 1))

    while not buffer.full:
        add()
    if name == "add":
        return Job(add, lambda _: is_right(buffer.sample(BATCH)), EPISODE)
    return Job(partial(buffer.sample, BATCH), is_right)


def _stacked_steps(frames: Any) -> Iterator[tuple[Any, ...]]:
    """Episodes that show `frames` in order and again, as `VecFrameStack` hands them over."""
    shown = itertools.cycle(frames[:, None, None])
    action, reward = np.zeros(1, np.int64), np.ones(1, np.float32)
    while True:
        obs = np.concatenate([np.zeros((1, DEPTH - 1, 84, 84), np.uint8), next(shown)], axis=1)
        for time in range(ATARI_EPISODE):
            after = np.concatenate([obs[:, 1:], next(shown)], axis=1)
            yield obs, after, action, reward, np.array([time == ATARI_EPISODE - 1]), [{}]
            obs = after


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text("ascii").split()[1]) * mmap.PAGESIZE


def atari_bytes(_: object) -> dict[str, float]:
    """For each game, the bytes that a transition takes."""
    from ..atari_frames import GAMES, record

    observations, actions = spaces.Box(0, 255, (DEPTH, 84, 84), np.uint8), spaces.Discrete(18)
    make, sizes = _buffer_class(OURS), {}
    kept = []  # So that the next game cannot reuse their memory unseen.
    for game in GAMES:
        frames = np.frombuffer(record(game), np.uint8).reshape(-1, 84, 84)
        before = _resident()
        buffer = make(ATARI_STEPS, observations, actions, "cpu", frame_stack=DEPTH, compress=True)
        for step in itertools.islice(_stacked_steps(frames), ATARI_STEPS):
            buffer.add(*step)
        # The heap may have had free pages, so the replay's own count is a floor.
        sizes[game] = max(_resident() - before, buffer.replay.usage()["memory"]) / ATARI_STEPS
        kept.append(buffer)

        shown = {frame.tobytes() for frame in frames}
        batch = buffer.sample(BATCH)
        require(batch.observations[:, 1:].equal(batch.next_observations[:, :-1]))
        require(all(frame.tobytes() in shown for frame in batch.observations[:, -1].numpy()))
    return sizes


def run(bench: Bench) -> None:
    if bench.wants(row := "memory/sb3_atari"):
        field = bench.enter([row], {OURS: object})
        sizes = field.each(atari_bytes).get(OURS, {})
        note = ", ".join(f"{game} {size:.0f}" for game, size in sizes.items())
        field.report_value(row, mean(sizes.values()) if sizes else None, note)
    for name in ("add", "sample"):
        if bench.wants(row := f"python/sb3_{name}"):
            bench.race([row], {library: partial(job, name, library) for library in (OURS, "sb3")})
