import pathlib
import threading
import time

import numpy as np
import pytest
from support import run, same

import stepwell as sw


def test_a_loop_resumes_exactly(tmp_path):
    def loop(checkpoints, stop):
        saved = checkpoints.latest()
        replay = sw.Replay(
            sw.Windows(3),
            capacity=50,
            selector=sw.Prioritized(0.6, beta=0.4),
            identity=1,
            restore=saved,
            resume_writers="actor",
        )
        writer, rng, step = replay.writer("actor"), np.random.default_rng(0), 0
        batches = sw.Zip([replay.sampler(n, ahead=2, seed=n) for n in (2, 3)])
        if saved:
            saved.load_stream("batches", batches)
            rng, step = saved["rng"], saved.step
        for now in range(step + 1, stop + 1):
            writer.add_many({"x": rng.random((3, 40))})
            batch = next(batches)
            replay.update_priorities(batch["step_id"], rng.random(5))
            if now % 10 == 0:
                checkpoints.save(now, {"replay": replay, "batches": batches, "rng": rng})
            yield batch

    with sw.Checkpoints(tmp_path / "whole") as checkpoints:
        expected = list(loop(checkpoints, 40))
    with sw.Checkpoints(tmp_path / "cut") as checkpoints:
        list(loop(checkpoints, 25))
    with sw.Checkpoints(tmp_path / "cut") as checkpoints:
        for got, batch in zip(loop(checkpoints, 40), expected[20:], strict=True):
            same(got, batch)
    assert [saved.step for saved in sw.Checkpoint.list(tmp_path / "cut")] == [40, 30]


def test_names_locks_and_damage(tmp_path):
    checkpoints, replay = sw.Checkpoints(tmp_path), sw.Replay()
    replay.writer().add({"x": 1.0})
    saving = checkpoints.save(1, {"offline": replay, "value": bytes(1000)})
    assert saving.wait() is saving.wait() and saving.is_finished
    saved = checkpoints.latest()
    assert saved.names == ("offline", "value") and len(sw.Replay(restore=(saved, "offline"))) == 1
    with pytest.raises(KeyError, match="value"):
        saved["other"]
    with pytest.raises(ValueError, match="`offline`.* a replay is read with `Replay.load`"):
        saved["offline"]
    with pytest.raises(ValueError, match=r"a directory.*Checkpoints\(directory\).latest"):
        sw.Replay.load(tmp_path)
    with pytest.raises(TypeError, match="saved as f64"):
        sw.Replay(restore=(saved, "offline"), spec={"x": "f4"})
    with pytest.raises(TypeError, match="as a part"):
        checkpoints.save(2, {"nested": {"batches": replay.sampler(1)}})
    with pytest.raises(BlockingIOError):
        sw.Checkpoints(tmp_path)
    for file in (tmp_path / "data").iterdir():
        file.write_bytes(b"?" * file.stat().st_size)
    with pytest.raises(OSError, match="data"):
        saved.verify()
    checkpoints.close()
    with pytest.raises(sw.ClosedError):
        checkpoints.save(2, {})


@pytest.mark.parametrize("path", ["gs://bucket/run", pathlib.Path("s3://bucket/run")])
def test_a_remote_path_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="local"):
        sw.Checkpoints(path)
    assert not list(tmp_path.iterdir())


def test_the_exit_finishes_a_save(tmp_path):
    source = """
        import sys, stepwell
        checkpoints = stepwell.Checkpoints(sys.argv[1])
        checkpoints.save(7, {"weights": bytes(50_000_000)})
    """
    run(source, tmp_path)
    assert sw.Checkpoints(tmp_path).latest().step == 7


def test_a_stream_is_saved_while_its_consumer_waits(tmp_path):
    replay, got = sw.Replay(), []
    batches = sw.Zip([replay.sampler(1)])
    learner = threading.Thread(target=lambda: got.append(next(batches)["x"]))
    learner.start()
    with sw.Checkpoints(tmp_path) as checkpoints:
        for step in range(3):
            time.sleep(0.02)
            checkpoints.save(step, {"batches": batches}, timeout=60).wait()
    replay.writer().add({"x": 7})
    learner.join()
    assert got == [7]


def test_a_mapped_stream_resumes(tmp_path):
    replay = sw.Replay(sw.Windows(4))
    replay.writer().add_many({"x": np.arange(1000), "is_first": np.arange(1000) == 0})

    def pipeline():
        doubled = replay.sampler(2, ahead=2, seed=1).map(lambda own: own | {"x": 2 * own["x"]})
        return sw.Zip([doubled]).consec(2, 2).map(lambda batch: batch["x"]).map(np.ndarray.tolist)

    first, second = pipeline(), pipeline()
    assert (np.diff(next(first)) == 2).all()
    with sw.Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(1, {"batches": first}).wait()
        checkpoints.latest().load_stream("batches", second)
    assert [next(second) for _ in range(5)] == [first.next(timeout=60) for _ in range(5)]
    with pytest.raises(RuntimeError, match="StopIteration"):
        next(first.map(lambda _: next(iter([]))))
