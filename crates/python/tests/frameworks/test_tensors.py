"""Batches as torch's and JAX's arrays."""

import os

import numpy as np
import pytest
import torch
from support import run, same

from stepwell import Checkpoints, Mixer, Prioritized, Replay, Windows, Zip


def filled(items=None, **options):
    # An identity with its top bit set makes ids negative as int64.
    replay = Replay(items, spec={"latent": torch.bfloat16}, identity=2**32 - 5, **options)
    times = torch.arange(50)
    steps = {
        "time": times,
        "obs": {"image": times.byte().view(50, 1).expand(50, 300)},
        "latent": times.bfloat16().view(50, 1).expand(50, 40) / 4,
        "is_first": times == 0,
        "flag": times % 2 == 0,
        "name": [f"step {time}" for time in range(50)],
    }
    replay.writer().add_many(steps)
    return replay


def assert_right(batch):
    time = batch["time"]
    assert (time.dtype, batch["step_id"].dtype) == (torch.int64, torch.int64)
    expected = {"latent": time.bfloat16() / 4, "image": time.byte(), "flag": time % 2 == 0}
    got = {"latent": batch["latent"][..., -1], "image": batch["obs"]["image"][..., -1]}
    torch.testing.assert_close(got | {"flag": batch["flag"]}, expected, rtol=0, atol=0)
    assert batch["name"].ravel().tolist() == [f"step {t}" for t in time.ravel().tolist()]


@pytest.mark.parametrize("count", [1, 64])
def test_tensors_stay_right_while_they_are_held(count):
    replay = filled()
    batches = [replay.sample(count, to="torch") for _ in range(5)]
    del replay
    for batch in batches:
        assert_right(batch)
        # Torch did not allocate it, so it is no copy of torch's.
        assert not batch["latent"].untyped_storage().resizable()
    same(batches[0]["time"].numpy(), filled().sample(count, keys="time")["time"])


def test_ids_go_back_as_int64():
    replay = filled(selector=Prioritized(1.0))
    batch = replay.sample(1000, to="torch")
    for chosen, ids in enumerate([batch["step_id"].clone(), batch["step_id"].tolist()]):
        assert replay.update_priorities(ids, batch["time"] == chosen) == 0
        assert replay.sample(20, to="torch")["time"].tolist() == [chosen] * 20
    with pytest.raises(ValueError, match="ids"):
        replay.update_priorities(batch["step_id"].int(), batch["time"])


def test_later_stages_give_tensors_and_resume(tmp_path):
    def stream():
        replay = filled(Windows(4))
        first, second = (replay.sampler(3, ahead=2, seed=seed, to="torch") for seed in (1, 2))
        return Mixer({"both": Zip([first, second]).consec(2, 2)}, {"both": 1})

    batches = stream()
    assert_right(next(batches))
    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(1, {"batches": batches}).wait()
        checkpoints.latest().load_stream("batches", resumed := stream())
    for _ in range(5):
        assert_right(batch := next(resumed))
        assert batch["time"].equal(next(batches)["time"])


def test_a_device():
    replay = filled()
    for batch in (
        replay.sample(4, to="torch", device="meta"),
        next(replay.sampler(4, to="torch", device=torch.device("meta"))),
    ):
        assert batch["latent"].is_meta and batch["obs"]["image"].is_meta
        assert batch["step_id"].is_cpu
    samples = replay.stats()["samples"]
    with pytest.raises((AssertionError, RuntimeError)):
        replay.sample(4, to="torch", device="cuda:99")
    assert replay.stats()["samples"] == samples


def test_out_of_tensors():
    replay = filled(selector=Prioritized(1.0))
    out = replay.sample(64, to="torch", keys=["time", "obs", "latent", "flag", "step_id"])
    out["latent"] = out["latent"].clone().share_memory_()
    before, address = out["time"].clone(), out["latent"].data_ptr()
    assert replay.sample(64, out=out, to="torch") is out
    assert out["latent"].data_ptr() == address and not out["time"].equal(before)
    assert_right(out | {"name": np.array([f"step {time}" for time in out["time"].tolist()])})
    replay.update_priorities(out["step_id"], 1e9 * (out["time"] == out["time"][0]))
    assert (replay.sample(9, to="torch")["time"] == out["time"][0]).all()

    for wrong in (torch.empty(64, 40, requires_grad=True), torch.empty(64, 40, device="meta")):
        with pytest.raises(ValueError, match="latent"):
            replay.sample(64, out={"latent": wrong})
    with pytest.raises(ValueError, match="latent"):
        replay.sample(64, out={"latent": torch.empty(64, 40, dtype=torch.int16)})


def test_a_backward_pass_notices_that_out_was_overwritten():
    out = {"latent": torch.zeros(2, 40, dtype=torch.bfloat16)}
    loss = (out["latent"] * torch.ones(40, dtype=torch.bfloat16, requires_grad=True)).sum()
    filled().sample(2, out=out)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_ids_survive_a_jitted_function():
    """In a process of its own, since JAX warns of every later fork."""
    source = """
        import jax, numpy as np, stepwell

        replay = stepwell.Replay(selector=stepwell.Prioritized(1.0), spec={"half": "bfloat16"})
        replay.writer().add_many({"time": np.arange(50), "half": np.arange(50.0)})
        batch = jax.jit(lambda batch: batch)(next(replay.sampler(1000, to="jax")))
        assert batch["half"].dtype == "bfloat16" and (batch["half"] == batch["time"]).all()
        assert replay.update_priorities(batch["step_id"], batch["time"] == 7) == 0
        print(replay.sample(3, to="jax", device=jax.devices()[0])["time"])
    """
    assert run(source, env=os.environ | {"JAX_PLATFORMS": "cpu"}) == "[7 7 7]\n"
