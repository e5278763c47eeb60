"""The drop-in, against DreamerV3's recorded outputs and files."""

import json
import pathlib
import shutil
import threading
import time
from collections import Counter

import numpy as np
import pytest
from support import run, same

from stepwell.embodied import Replay, limiters, selectors

CRATES = pathlib.Path(__file__).parents[2]
DTYPES = {"id": "i4", "is_first": "?", "is_last": "?", "value": "f4", "log/x": "f4"}


def cases(name):
    return json.loads((CRATES / "replay/tests/data" / name).read_text())["cases"]


class OwnUniform(selectors.Uniform):
    """A subclass is run in Python."""


class OwnPrioritized(selectors.Prioritized):
    pass


both_ways = pytest.mark.parametrize("uniform", [selectors.Uniform, OwnUniform])


def windows(replay, key="id"):
    """Each distinct window, by its first value of `key`."""
    batch = replay.sample(40 * len(replay), "report")
    starts = batch[key][:, 0].tolist()
    return {start: {k: rows[row] for k, rows in batch.items()} for row, start in enumerate(starts)}


def shares(replay, draws=20_000):
    counts = Counter(replay.sample(draws, "report")["id"][:, 0].tolist())
    return np.array([counts[start] for start in sorted(counts)]) / draws


def fill(replay, ids, worker=0):
    for number in ids:
        replay.add({"id": number}, worker)
    return replay


def rows(directory):
    return [int(file.stem.split("-")[3]) for file in sorted(directory.glob("*.npz"))]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("case", cases("embodied_cases.json"), ids=lambda case: case["name"])
def test_recorded_cases(case, native):
    config = dict(case["config"])
    selector = (selectors.Uniform if native else OwnUniform)()
    if options := config.pop("selector", None):
        options = {key: float(value) for key, value in options.items() if key != "kind"}
        selector = (selectors.Prioritized if native else OwnPrioritized)(**options)
    replay, stepids = Replay(**config, selector=selector), {}
    for op in case["ops"]:
        if op["op"] == "add":
            for row, (worker, length) in enumerate(zip(op["workers"], op["len"], strict=True)):
                replay.add({k: np.array(v[row], DTYPES[k]) for k, v in op["steps"].items()}, worker)
                assert len(replay) == length
                for window in windows(replay).values() if length else ():
                    stepids.update(zip(window["id"].tolist(), window["stepid"], strict=True))
        elif op["op"] == "windows":
            held = windows(replay) if len(replay) else {}
            got = {
                s: {k: v.tolist() for k, v in w.items() if k != "stepid"} for s, w in held.items()
            }
            assert got == {window["id"][0]: window for window in op["expect"]}
        elif op["op"] == "online":
            assert [replay.sample(1)["id"][0].tolist() for _ in op["expect"]] == op["expect"]
        elif op["op"] == "sample":
            batch = replay.sample(op["batch"], op["mode"])
            assert {key: list(value.shape) for key, value in batch.items()} == op["shapes"]
        elif op["op"] == "update":
            data = {key: np.array(op[key], "f4") for key in ("value", "priority") if key in op}
            replay.update({"stepid": [[stepids[i] for i in row] for row in op["ids"]], **data})
        elif op["op"] == "stats":
            stats, expected = replay.stats(), {k: float(v) for k, v in op["expect"].items()}
            assert {key: stats[key] for key in expected} == pytest.approx(expected, nan_ok=True)
        else:
            weights = np.array([float(weight) for weight in op["expect"]])
            weights = np.isinf(weights) * 1.0 if np.isinf(weights).any() else weights
            expected = weights[weights > 0] / weights.sum()
            assert shares(replay, 5000) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("case", cases("limiter_cases.json"))
def test_the_limiter(case):
    limiter = limiters.SamplesPerInsert(**case["config"])
    for call, expected in zip(case["calls"], case["after"], strict=True):
        limiter.insert() if call == "i" else limiter.sample()
        state, limiter = limiter.save(), limiters.SamplesPerInsert(**case["config"])
        limiter.load(state)
        assert [limiter.want_insert(), limiter.want_sample(), limiter.avail] == pytest.approx(
            expected
        )


def test_wait(capsys):
    answers = iter([False, False, False, True])
    assert limiters.wait(lambda: True, "never") == 0
    assert limiters.wait(lambda: next(answers), "Waiting", "why", sleep=0.01, notify=0.005) > 0
    assert "Waiting" in capsys.readouterr().out


@both_ways
def test_dreamers_directory_with_its_step_ids(uniform, tmp_path):
    record = json.loads((CRATES / "dreamer/tests/data/directory.json").read_text())
    steps = {step["id"]: step for step in record["steps"]}
    for number, load in enumerate(record["loads"]):
        directory = shutil.copytree(CRATES / "dreamer/tests/data/directory", tmp_path / str(number))
        replay = Replay(
            load["length"], load["capacity"], directory, online=True, selector=uniform()
        )
        if load.get("truncate"):
            (directory / load["truncate"]).write_bytes(b"PK")
            with pytest.warns(RuntimeWarning, match=load["truncate"]):
                replay.load(None, amount=load.get("amount"))
        else:
            replay.load(None, amount=load.get("amount"))
        held = windows(replay)
        assert (len(replay), replay.stats()["inserts"]) == (load["len"], 0)
        for window in load["windows"]:
            got = held.pop(window["id"][0])
            assert {key: got[key].tolist() for key in window} == window
            assert [i.tobytes().hex() for i in got["stepid"]] == [
                steps[i]["stepid"] for i in got["id"]
            ]
        assert not held


@pytest.mark.parametrize("chunksize", [1, 2, 5, 128])
@pytest.mark.parametrize(("length", "capacity"), [(1, 1), (2, 1), (5, 3), (3, 10), (5, 25)])
def test_files_are_the_live_chunks_and_ids_survive(length, capacity, chunksize, tmp_path):
    def make():
        return Replay(length, capacity, tmp_path, chunksize, save_wait=True)

    replay = fill(make(), range(30))
    before = windows(replay)
    assert replay.save() is None
    first = (30 - (capacity + length - 1)) // chunksize * chunksize
    assert rows(tmp_path) == [min(chunksize, 30 - start) for start in range(first, 30, chunksize)]
    assert replay.stats()["chunks"] == len(rows(tmp_path))

    files, restored = set(tmp_path.iterdir()), make()
    restored.load()
    restored.save()
    assert set(tmp_path.iterdir()) == files
    same(windows(restored), before)
    for window in before.values():
        restored.update({"stepid": window["stepid"][None], "id": window["id"][None] + 100})
    assert set(windows(restored)) == {start + 100 for start in before}


def test_numpy_reads_the_files_across_saves(tmp_path):
    replay = Replay(2, directory=str(tmp_path), chunksize=4, save_wait=True)
    for ids in (range(6), range(6, 11)):
        for number in ids:
            replay.add({"id": number, "dyn/deter": np.ones(3, "f2"), "text": "ab"})
        replay.save()
    assert rows(tmp_path) == [4, 2, 4, 1]
    files, held = sorted(tmp_path.iterdir()), windows(replay)
    assert [f.name.split("-")[2] for f in files[:-1]] == [f.name.split("-")[1] for f in files[1:]]
    stored = {key: np.concatenate([np.load(file)[key] for file in files]) for key in held[0]}
    assert stored["text"].tolist() == ["ab"] * 11
    same(stored["stepid"][:10], np.stack([held[start]["stepid"][0] for start in range(10)]))


def test_a_failed_background_save_is_reported_and_retried(tmp_path, recwarn):
    directory, replay = tmp_path / "replay", fill(Replay(2, None, tmp_path / "replay"), range(3))
    gate = threading.Event()
    replay._saver.submit(gate.wait)
    replay.save()
    directory.rmdir()
    gate.set()
    replay._saver.submit(int).result()
    assert "not saved" in str(recwarn.pop(RuntimeWarning).message)
    fill(replay, [3]).save_wait = True
    replay.save()
    other = Replay(4)
    other.load(directory=directory)
    assert other.sample(1)["id"].tolist() == [[0, 1, 2, 3]]


def test_pruning_and_closing_workers(tmp_path):
    replay = fill(Replay(1, 4, tmp_path, 2, save_wait=True, prune=True), range(4), "left")
    (tmp_path / "notes.txt").touch()
    replay.save()
    replay.close_worker("left")
    fill(replay, range(10, 14), np.int64(2**62)).save()
    assert sorted(np.load(file)["id"][0] for file in tmp_path.glob("*.npz")) == [10, 12]
    assert (tmp_path / "notes.txt").exists() and replay.stats()["streams"] == 1


def test_inputs_are_left_alone_and_faults_are_named():
    replay, step = Replay(1), {"id": 1, "reward": np.float32(0), "is_first": False, "log/x": None}
    replay.add(step)
    batch = replay.sample(2)
    replay.update(batch)
    assert list(step) == ["id", "reward", "is_first", "log/x"]
    assert sorted(batch) == ["id", "is_first", "reward", "stepid"]
    replay.update({"stepid": batch["stepid"], "priority": np.ones((2, 1))})
    with pytest.raises(ValueError, match="other"):
        replay.update({"stepid": batch["stepid"], "other": batch["id"]})
    with pytest.raises(ValueError, match="stepid"):
        replay.update({"stepid": batch["stepid"][0], "id": batch["id"]})
    with pytest.raises(KeyError, match="reward"):
        replay.add({"id": 2, "is_first": False})
    with pytest.raises(ValueError, match="local"):
        Replay(1, directory="gs://bucket/replay")
    assert len(replay) == 1


@both_ways
def test_a_sample_waits_for_data(uniform):
    replay = Replay(2, selector=uniform())
    with pytest.raises(TimeoutError):
        replay.sample(1, timeout=0.01)
    threading.Timer(0.05, fill, [replay, range(2)]).start()
    assert next(replay.dataset(1))["id"].tolist() == [[0, 1]]


@both_ways
def test_a_mixture_of_every_selector(uniform):
    members = {
        "uniform": uniform(),
        "priority": selectors.Prioritized(0.8, np.inf, maxfrac=0.5),
        "recency": selectors.Recency([3, 1, 0, 0]),
        "fifo": selectors.Fifo(),
    }
    fractions = {"uniform": 0.4, "priority": 0.3, "recency": 0.2, "fifo": 0.1}
    replay = fill(Replay(1, 4, selector=selectors.Mixture(members, fractions)), range(6))
    held = windows(replay)
    stepids = np.stack([held[start]["stepid"] for start in range(2, 6)])
    replay.update({"stepid": stepids, "priority": np.array([[0], [1], [0], [0]])})
    assert shares(replay, 8000) == pytest.approx([0.2, 0.4, 0.15, 0.25], abs=0.02)


@pytest.mark.parametrize("choices", [[0.0], [0.0, 0.5, 3.0], [0.0, 1.0, np.inf]])
def test_standalone_selectors_draw_as_a_list_of_weights_would(choices):
    prioritized, recency = selectors.Prioritized(seed=1), selectors.Recency([0, 0, 1])
    rng, twin, held = np.random.default_rng(0), np.random.default_rng(1), {}
    for key in range(300):
        held[key] = rng.choice(choices)
        prioritized[key] = recency[key] = [key]
        prioritized.prioritize([key], [held[key]])
        if len(held) > 3 and rng.random() < 0.8:
            gone = list(held)[rng.integers(len(held))]
            del held[gone], prioritized[gone], recency[gone]
        weights = np.array(list(held.values()))
        if not 0 < weights.max() < np.inf:
            weights = 1.0 * (weights == weights.max())
        assert prioritized() == list(held)[twin.choice(len(held), p=weights / weights.sum())]
        assert recency() == list(held)[-min(3, len(held))]


@both_ways
def test_threads_add_sample_save_and_load(uniform, tmp_path):
    replay, stop = (
        Replay(4, 100, tmp_path, 8, selector=uniform(), save_wait=True),
        threading.Event(),
    )

    def act(worker):
        for number in range(worker * 10**7, (worker + 1) * 10**7):
            replay.add({"id": number}, worker)
            time.sleep(0)
            if stop.is_set():
                return

    actors = [threading.Thread(target=act, args=[worker]) for worker in range(3)]
    for actor in actors:
        actor.start()
    try:
        for _ in range(20):
            assert (np.diff(replay.sample(16)["id"]) == 1).all()
            replay.load(replay.save())
    finally:
        stop.set()
    other = Replay(4)
    other.load(directory=tmp_path)
    assert (np.diff(other.sample(1000)["id"]) == 1).all()


def test_install_reaches_a_spawned_child(tmp_path):
    files = {
        "embodied/__init__.py": "from .core import *\n"
        "import stepwell.embodied; stepwell.embodied.install()",
        "embodied/core/__init__.py": "from . import limiters, replay, streams\nReplay = None",
        **{f"embodied/core/{name}.py": "" for name in ("limiters", "replay", "streams")},
        "job.py": "import embodied\nfrom embodied.core.replay import Replay\n"
        "def names():\n"
        "    found = [embodied.replay.Replay, embodied.Replay, Replay, embodied.streams.Consec]\n"
        "    found += [embodied.replay.selectors.Mixture, embodied.limiters.wait]\n"
        "    return {own.__module__.split('.')[0] for own in found}",
    }
    (tmp_path / "embodied/core").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    source = """
        import multiprocessing, job
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(job.names(), pool.apply(job.names))
    """
    assert run(source, cwd=tmp_path) == "{'stepwell'} {'stepwell'}\n"
