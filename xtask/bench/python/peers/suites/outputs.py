"""`replay/sample_16x64` from Python, into torch tensors that the caller owns."""

from functools import partial

from ..catalog import OURS
from ..harness import Bench, Job
from .steps import are_whole, stacked
from .windows import CAPACITY, WORKERS

WINDOWS, LENGTH, BLOCK = 16, 64, 125


def sample_into() -> Job:
    import torch

    from stepwell import Replay, Windows

    replay, block = Replay(Windows(LENGTH), capacity=CAPACITY), stacked(BLOCK)
    writers = [replay.writer() for _ in range(WORKERS)]
    for turn in range((CAPACITY + 5000) // BLOCK):
        writers[turn % WORKERS].add_many(block)
    first = replay.sample(WINDOWS, to="torch")
    out = {key: torch.ones_like(tensor) for key, tensor in first.items()}
    return Job(partial(replay.sample, WINDOWS, out=out), partial(are_whole, count=WINDOWS * LENGTH))


def run(bench: Bench) -> None:
    bench.race(["python/sample_16x64_out"], {OURS: sample_into})
