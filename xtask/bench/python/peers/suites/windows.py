"""DreamerV3's workloads, through the drop-in."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..harness import Bench, Job, require, timed
from .steps import PERIOD, STEPS, are_whole, cpprb_spec, cpprb_windows, stacked, torchrl_sampler

CAPACITY, WORKERS = 100_000, 8


def dreamer(library: str, length: int, capacity: int = CAPACITY, **options: Any) -> Any:
    """An empty replay of either library."""
    if library == "embodied":
        from embodied.replay import Replay

        return Replay(length, capacity, **options)
    import stepwell.embodied

    return stepwell.embodied.Replay(length, capacity, **options)


def _cpprb() -> Any:
    from cpprb import ReplayBuffer

    return ReplayBuffer(CAPACITY, cpprb_spec())


def _add(replay: Any, turns: int, workers: int = WORKERS) -> None:
    for turn in range(turns):
        step = STEPS[turn % PERIOD]
        for worker in range(workers):
            replay.add(step, worker)


def insert(library: str) -> float:
    """Twice the capacity into a new replay, so that half of it goes to fresh pages."""
    # A virtual machine's host may have taken free memory back, and is slow to hand it out again.
    np.ones(5 << 29, np.uint8)
    if library == "cpprb":
        buffer, steps = _cpprb(), itertools.cycle(STEPS)
        ns = timed(lambda: buffer.add(**next(steps)), 2 * CAPACITY)
        require(are_whole(buffer.sample(64), 64))
        return ns
    replay = dreamer(library, 32)
    ns = timed(lambda: _add(replay, 2 * CAPACITY // WORKERS)) / (2 * CAPACITY)
    require(len(replay) == CAPACITY and are_whole(next(replay.dataset(2)), 64))
    return ns


def _full(library: str, length: int, workers: int) -> Any:
    replay = dreamer(library, length)
    _add(replay, CAPACITY // workers + length, workers)
    return replay


def sample(windows: int, length: int) -> dict[str, Callable[[], Job]]:
    check, block = partial(are_whole, count=windows * length), stacked(1000)

    def drop_in(library: str) -> Job:
        return Job(
            _full(library, length, 1 if windows == 1 else WORKERS).dataset(windows).__next__, check
        )

    def cpprb() -> Job:
        buffer = _cpprb()
        for _ in range(CAPACITY // 1000):
            buffer.add(**block)
        return Job(cpprb_windows(buffer, CAPACITY, windows, length), check)

    def torchrl() -> Job:
        from tensordict import TensorDict
        from torchrl.data import LazyTensorStorage, ReplayBuffer

        buffer = ReplayBuffer(storage=LazyTensorStorage(CAPACITY), sampler=torchrl_sampler(length))
        for _ in range(CAPACITY // 1000):
            buffer.extend(TensorDict(block, batch_size=[1000]))
        return Job(lambda: buffer.sample(windows * length), check)

    return {
        "cpprb": cpprb,
        "torchrl": torchrl,
        **{name: partial(drop_in, name) for name in ("stepwell", "embodied")},
    }


def update(library: str) -> Job:
    replay = _full(library, 64, WORKERS)
    batches, values = replay.dataset(16), np.full((16, 64, 1024), 0.5, np.float32)
    updates = itertools.cycle(
        [{"stepid": next(batches)["stepid"], "vector": values} for _ in range(200)]
    )

    def check(_: object) -> bool:
        return any((next(batches)["vector"] == 0.5).all(axis=-1).any() for _ in range(100))

    return Job(lambda: replay.update(next(updates)), check)


def run(bench: Bench) -> None:
    def rows(name: str) -> list[str]:
        return [f"replay/{name}", f"python/{name}"]

    if bench.wants(*rows("insert")):
        field = bench.enter(
            rows("insert"), {name: partial(str, name) for name in ("stepwell", "embodied", "cpprb")}
        )
        field.report(rows("insert"), field.alternate(3, insert))
    for windows, length in [(1, 32), (16, 64)]:
        if bench.wants(*(names := rows(f"sample_{windows}x{length}"))):
            bench.race(names, sample(windows, length))
    if bench.wants(*rows("update")):
        bench.race(
            rows("update"), {name: partial(update, name) for name in ("stepwell", "embodied")}
        )
