"""Adding by position, and rollouts of a vector environment."""

import contextlib
import pickle
import sys
import threading

import numpy as np
import pytest
from support import same

import stepwell as sw

F32, FLAGS = np.zeros(2, np.float32), np.zeros(2, bool)
# A column's first value, and others that may or may not go into it.
VALUES = [
    (np.float32(0), [0.1, 1e300, float("nan"), 3, True, np.float64(1), np.array(2, np.float32)]),
    (0.0, [0.1, np.float64(2), np.float32(3), 4, "5", np.zeros(1)]),
    (np.int32(0), [-7, 2**31, np.int32(9), np.int64(9), np.float32(1), 1.0]),
    (0, [-(2**63), 2**63, 2**70, np.longlong(4), np.uint64(4), False]),
    (False, [True, np.True_, 1, 2, np.uint8(1)]),
    (np.float16(0), [np.float16(0.5), 0.25, np.int16(1)]),
    (F32, [F32 + 1, np.arange(4, dtype="f4")[::2], np.ones(2, ">f4"), np.ones(2, "i4"), [1.0, 2]]),
    (F32, [pickle.loads(pickle.dumps(F32 + 1)), F32[None], F32[:1], np.ma.array(F32, mask=[0, 1])]),
    (np.zeros((2, 3), "u1"), [np.arange(6, dtype="u1").reshape(3, 2).T, np.ones((3, 2), "u1")]),
    (FLAGS, [~FLAGS, np.array([0, 2], "u1").view(bool)]),
    (F32[:0], [F32[:0], F32]),
    ("a", ["b", 1]),
]


def stored(replay):
    return {key: own for key, own in replay.positions()[:].items() if key != "step_id"}


@pytest.mark.parametrize(("first", "others"), VALUES)
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_value_is_taken_as_it_is_beside_a_string(first, others, is_bound):
    """A step with a string always goes through tensors, and one without it may not."""

    def outcomes(add):
        for value in [first, first, *others]:
            try:
                yield add(value)
            except (TypeError, ValueError) as error:
                yield repr(error)

    replay, model = sw.Replay(), sw.Replay()
    writer, model_writer = replay.writer(), model.writer()
    add = writer.bind("x") if is_bound else lambda x: writer.add({"x": x})
    assert [*outcomes(add)] == [*outcomes(lambda x: model_writer.add({"x": x, "text": ""}))]
    same(stored(replay)["x"], stored(model)["x"])


def test_bound_keys_may_be_nested_and_in_any_order():
    replay = sw.Replay()
    add = replay.writer().bind("reward", "next/obs", "terminated", "obs")
    for time in range(4):
        obs, after = ({"z": float(own), "a": F32 + own} for own in (time, time + 1))
        add(-time, dict(reversed(after.items())) if time == 3 else after, time == 2, obs)
    got = stored(replay)
    assert got["reward"].tolist() == [0, -1, -2, -3]
    assert got["obs"]["z"].tolist() == [0, 1, 2, 3]
    assert got["next"]["obs"]["a"][:, 1].tolist() == [1, 2, 3, 4]


def test_a_bound_add_takes_a_priority_and_a_timeout():
    limit = sw.SamplesPerInsert(1, tolerance=4)
    replay = sw.Replay(selector=sw.Prioritized(1.0), rate_limit=limit)
    add = replay.writer().bind("x")
    with pytest.raises(TimeoutError):
        for x in range(100):
            add(x, priority=1e9 if x == 2 else 1e-9, timeout=0)
    assert replay.sample(1)["x"].tolist() == [2]


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_tiny_add_waits_for_the_rate_limit_and_goes_in_once(is_bound):
    replay = sw.Replay(rate_limit=sw.SamplesPerInsert(1, tolerance=4))
    writer = replay.writer()
    add = writer.bind("x") if is_bound else lambda x: writer.add(step={"x": x}, priority=None)
    actor = threading.Thread(target=lambda: [add(x) for x in range(50)])
    actor.start()
    while actor.is_alive():
        with contextlib.suppress(TimeoutError):
            replay.sample(1, timeout=0.01)
    assert stored(replay)["x"].tolist() == list(range(50))
    assert replay.stats()["samples"] >= 40


def test_a_bound_add_keeps_its_writer_open_and_no_value_alive():
    replay, value = sw.Replay(), np.zeros(100, np.float64)
    add, references = replay.writer("actor").bind("x"), sys.getrefcount(value)
    for _ in range(5):
        add(value, priority=None, timeout=None)
    assert (len(replay), sys.getrefcount(value)) == (5, references)
    with pytest.raises(ValueError, match="in use"):
        replay.writer("actor")
    del add
    replay.writer("actor").close()


def test_bad_bindings_are_named():
    replay = sw.Replay()
    writer = replay.writer()
    add = writer.bind("a", "b")
    for _ in range(3):
        add(1, 2)
    for call, error, word in [
        (lambda: writer.bind("a", "a"), ValueError, "different"),
        (lambda: writer.bind(["a", "b"]), TypeError, "strings"),
        (lambda: add(1), TypeError, r"\['a', 'b'\], got 1"),
        (lambda: add(1, 2, 3), TypeError, "got 3"),
        (lambda: add(), TypeError, "got 0"),
        (lambda: add(1, 2, weight=3), TypeError, "`weight`"),
        (lambda: add(1, 2, priority="high"), TypeError, "`priority`"),
        (lambda: add(1, 2, timeout=-1), ValueError, "`timeout`"),
        (lambda: add(1, 0.5), TypeError, "`b`"),
        (lambda: writer.bind("a", "c")(1, 2), KeyError, "`[bc]`"),
        (lambda: writer.close() or add(1, 2), sw.ClosedError, "writer"),
    ]:
        with pytest.raises(error, match=word):
            call()
    assert len(replay) == 3


def rollout(times, environments):
    """Under `SameStep`, with what else belongs to each step."""
    rng = np.random.default_rng(0)
    obs, shape = rng.random((times + 1, environments, 2)), (times, environments)
    steps = {"obs": obs[:-1], "next": {"obs": obs[1:]}, "terminated": rng.random(shape) < 0.3}
    mask = np.arange(times)[:, None] >= np.arange(environments) % 3
    return steps, {"mask": mask, "final_obs": -obs[1:], "priorities": rng.random(shape) + 0.1}


def at(tree, index):
    return {k: at(v, index) for k, v in tree.items()} if isinstance(tree, dict) else tree[index]


@pytest.mark.parametrize("environments", [3, 20])
def test_a_rollout_is_an_add_for_each_time_step(environments):
    steps, extras = rollout(9, environments)
    replay, model = (sw.Replay(selector=sw.Prioritized(1.0), identity=1) for _ in range(2))
    writer, model_writer = (own.vector_writer(environments, "SameStep") for own in (replay, model))
    writer.add_many(steps, **extras)
    for time in range(9):
        model_writer.add(at(steps, time), **at(extras, time))
    assert len(replay) == extras["mask"].sum()
    same(stored(replay), stored(model))
    same(replay.sample(50), model.sample(50))


def test_a_rollout_at_fault_adds_nothing():
    steps, extras = rollout(4, 3)
    writer = (replay := sw.Replay()).vector_writer(3, "SameStep")
    with pytest.raises(ValueError, match=r"`mask`: expected shape \[4, 3\], got \[3, 4\]"):
        writer.add_many(steps, mask=extras["mask"].T, final_obs=extras["final_obs"])
    with pytest.raises(ValueError, match="3 environments"):
        writer.add_many(at(steps, 0))
    with pytest.raises(ValueError, match="final") as caught:
        writer.add_many(steps)
    assert (caught.value.added, len(replay)) == (0, 0)
