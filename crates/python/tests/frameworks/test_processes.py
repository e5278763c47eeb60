"""A shared replay with torch's processes."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT

import stepwell as sw

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, shared):
        self.shared = shared

    def __iter__(self):
        return self.shared.sampler(8, to="torch")


def test_a_data_loaders_workers_sample_different_whole_batches():
    replay = sw.Replay()
    replay.writer().add_many({"x": np.arange(1000.0).repeat(1000).reshape(1000, -1)})
    loader = torch.utils.data.DataLoader(Batches(replay.share()), batch_size=None, num_workers=2)
    batches = [batch for batch, _ in zip(loader, range(20), strict=False)]
    for batch in batches:
        assert (batch["x"] == batch["step_id"][:, 1:]).all()
    assert len({tuple(batch["x"][:, 0].tolist()) for batch in batches}) == 20


def test_the_example_outlives_an_actor():
    example = ROOT / "examples/python/processes.py"
    arguments = [sys.executable, example, "--actors", "1", "--updates", "300"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as learner:
        os.kill(int(learner.stdout.readline().split()[-1].rstrip(".")), signal.SIGKILL)
        rest = learner.stdout.read()
    assert learner.returncode == 0 and "An actor runs" in rest and "updates/s" in rest
