"""The peers' buffers in shared memory, called from a child process.

They have no owner that works for the child, so its time is that of both ends.
"""

import itertools
import multiprocessing
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ..harness import Bench, Job
from .steps import STEPS, are_whole, cpprb_spec, cpprb_windows, stacked, torchrl_sampler

CAPACITY, WINDOWS, LENGTH = 20_000, 16, 64
STEPS_A_ROUND = 500
#: What the children use. If this process let go of it, the next buffer would get its shared memory.
_in_use: list[object] = []


def cpprb(inserts: bool) -> Job:
    from cpprb import MPReplayBuffer

    buffer, block = MPReplayBuffer(CAPACITY, cpprb_spec()), stacked(1000)
    for _ in range(CAPACITY // 1000):
        buffer.add(**block)
    steps, sample = itertools.cycle(STEPS), cpprb_windows(buffer, CAPACITY, WINDOWS, LENGTH)
    return _in_child(inserts, lambda: buffer.add(**next(steps)), sample)


def torchrl(inserts: bool) -> Job:
    from tensordict import TensorDict
    from torchrl.data import ReplayBuffer, TensorStorage

    block = TensorDict(stacked(1000), [1000])
    storage = TensorStorage(block[0].expand(CAPACITY).clone().share_memory_())
    buffer = ReplayBuffer(storage=storage, sampler=torchrl_sampler(LENGTH), shared=True)
    for _ in range(CAPACITY // 1000):
        buffer.extend(block)
    steps = itertools.cycle([TensorDict(step, []) for step in STEPS])
    return _in_child(
        inserts, lambda: buffer.add(next(steps)), partial(buffer.sample, WINDOWS * LENGTH)
    )


def _in_child(inserts: bool, add: Callable[[], object], sample: Callable[[], Any]) -> Job:
    call, calls = (add, STEPS_A_ROUND) if inserts else (sample, 4)

    def obey(orders: Connection) -> None:
        while True:
            if orders.recv() == "check":
                orders.send(are_whole(sample(), WINDOWS * LENGTH))
                continue
            for _ in range(calls):
                call()
            orders.send(True)

    _in_use.append(obey)
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=obey, args=(theirs,), daemon=True).start()
    theirs.close()

    def order(word: str) -> Any:
        ours.send(word)
        return ours.recv()

    return Job(partial(order, "work"), lambda _: order("check"), calls)


def run(bench: Bench) -> None:
    for row, inserts in [("process/insert", True), ("process/sample_16x64", False)]:
        if bench.wants(row):
            bench.race([row], {make.__name__: partial(make, inserts) for make in (cpprb, torchrl)})
