"""One replay for several processes."""

import multiprocessing
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import command, run, same

import stepwell as sw

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
FORK = multiprocessing.get_context("fork") if sys.platform == "linux" else None


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def act_and_learn(shared):
    with shared.writer() as writer:
        for step in range(10):
            writer.add({"x": np.full(10_000, step), "state": 0})
        with pytest.raises(ValueError, match="`x`"):
            writer.add({"x": 1, "state": 0})
    batch = next(shared.sampler(4, ahead=1))
    assert batch["x"].dtype == np.uint8 and (np.diff(batch["x"], axis=1) == 1).all()
    shared.update(batch["step_id"], {"state": np.ones((4, 2), int)})
    shared.update_priorities(batch["step_id"], np.full(4, 9.0))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_handle_works_in_a_child_however_that_starts(method):
    replay = sw.Replay(
        sw.Windows(2), selector=sw.Prioritized(1.0), spec={"x": np.uint8}, updatable="state"
    )
    shared = replay.share()
    assert len(shared) == 0  # So a forked child inherits a connection.
    child = multiprocessing.get_context(method).Process(target=act_and_learn, args=[shared])
    child.start()
    child.join()
    assert child.exitcode == 0 and len(shared) == 9
    assert replay.positions()[:]["state"].any()
    assert replay.priorities(replay.sample(100)["step_id"]).max() == 9


def test_calls_give_what_local_ones_do():
    def drive(replay):
        results = [replay.spec, replay.identity]
        writer, vector = replay.writer("one"), replay.vector_writer(2, "SameStep")
        for step in [
            {"obs": 0, "next": {"obs": 1}, "end": False, "text": "a"},
            {"obs": 5, "next": {"obs": 6}, "end": False, "text": "jumps"},
            {"obs": 1.5, "next": {"obs": 2}, "end": False, "text": "no integer"},
            {"obs": 1, "next": {"obs": 2}, "end": False},
        ]:
            try:
                writer.add(step, priority=2)
            except (KeyError, TypeError, ValueError) as error:
                results.append((type(error), str(error)))
        rows = {"obs": [1, 2], "next": {"obs": [2, 3]}, "end": [False, True], "text": ["b", "c"]}
        writer.add_many(rows, priorities=[1, 3])
        vector.add(rows, final_obs=[None, 7], priorities=[1, 2])
        vector.end_episodes([True, False])
        writer.bind("text", "obs", "next/obs", "end")("d", 8, 9, True, priority=3)
        rollout = {"obs": [[4, 5]], "next/obs": [[5, 0]], "end": [[False, True]]}
        vector.end_episodes([True, True])
        rollout["text"] = np.array([["e", "f"]])
        vector.add_many(rollout, final_obs=np.array([[0, 6]]), priorities=[[2, 1]])
        writer.flush()
        results += [writer.in_episode, writer.number, len(replay), replay.spec]
        writer.close()
        with pytest.raises(sw.ClosedError):
            writer.add(step)
        replay.set_beta(1)
        zipped = sw.Zip([replay.sampler(3), replay.sampler(2, seed=1)], label=True)
        zipped.update_priorities(next(zipped), [1, 2, 3, 4, 5])
        return results, {"all": replay.sample(20), "some": replay.sample(2, keys="text")}

    def make():
        selector = sw.Prioritized(1.0, beta=0.5)
        return sw.Replay(selector=selector, roles={"terminated": "end"}, identity=7)

    (got, batches), (expected, local_batches) = drive(make().share()), drive(make())
    assert got == expected and len(got) == 9
    same(batches, local_batches)


@pytest.mark.parametrize("kind", ["Writer", "VectorWriter"])
def test_a_remote_writer_has_every_method_of_a_local_one(kind):
    assert dir(getattr(sw._native.share, kind)) == dir(getattr(sw._native.replay, kind))


def test_the_owner_sees_every_add_that_has_returned(tmp_path):
    replay = sw.Replay()
    writer = replay.share().writer()

    def add():
        for _ in range(20):
            writer.add({"x": 1})
        return replay

    assert len(add()) == 20 and add().stats()["steps"] == 40 and len(add().positions()) == 60
    assert len(pickle.loads(pickle.dumps(add()))) == 80
    with sw.Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(1, {"replay": add()}).wait()
        assert len(sw.Replay(restore=checkpoints.latest())) == 100
    add().close()
    assert len(replay) == 120


def test_limits_timeouts_and_endings(tmp_path):
    replay = sw.Replay(rate_limit=sw.SamplesPerInsert(1, 1))
    with replay.share(tmp_path) as shared:
        assert replay.share().path == shared.path
        with sw.SharedReplay(pathlib.Path(shared)) as other, pytest.raises(TimeoutError):
            other.sample(1, timeout=0.05)
        writer, batches = shared.writer(), shared.sampler(1)
        writer.add({"x": 1})
        with pytest.raises(TimeoutError):
            writer.add({"x": 2}, timeout=0.05)
        assert next(batches)["x"] == [1] and len(replay) == 1
    unpickled = pickle.loads(pickle.dumps(shared))
    for call in [lambda: writer.add({"x": 2}), batches.next, shared.writer, unpickled.stats]:
        with pytest.raises(sw.ClosedError, match="owner"):
            call()
    writer.close()
    assert not list(tmp_path.iterdir())

    batches = replay.share().sampler(1)
    replay.close()
    assert not list(batches)


def test_advice_about_an_actors_steps_reaches_the_owner():
    replay = sw.Replay(sw.Episodes())
    actor = FORK.Process(target=lambda h: h.writer().add({"done": True}), args=[replay.share()])
    actor.start()
    actor.join()
    with pytest.warns(sw.UsageWarning, match="done"):
        replay.sample(1, timeout=10)


def add_and_leave_a_child(shared, pipe):
    writer = shared.writer()
    for step in range(50):
        writer.add({"x": step, "truncated": False})
    if os.fork() == 0:  # It holds the socket open.
        pipe.recv()
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_actor_is_noticed_though_its_child_lives():
    replay, (ours, theirs) = sw.Replay(), multiprocessing.Pipe()
    actor = FORK.Process(target=add_and_leave_a_child, args=[replay.share(), theirs])
    actor.start()
    try:
        eventually(lambda: len(replay) == 50 and replay.positions()[-1:]["truncated"].all())
    finally:
        ours.send(None)
        actor.join()
    assert replay.positions()[:]["x"].tolist() == list(range(50))


def test_a_killed_owner_is_noticed_though_its_child_lives(tmp_path):
    source = """
        import os, sys, stepwell
        shared = stepwell.Replay().share(sys.argv[1])
        print(shared.path, flush=True)
        sys.stdin.readline()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        os.kill(os.getpid(), 9)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(source, tmp_path), **pipes) as owner:
        shared = sw.SharedReplay(owner.stdout.readline().strip())
        batches = shared.sampler(1, ahead=2)
        print(file=owner.stdin, flush=True)
        for call in [batches.next, shared.writer]:
            with pytest.raises(sw.ClosedError):
                call()


def keeps_its_value(batch, value, pipe):
    pipe.recv()
    assert (batch["x"] == value).all()


def test_a_forked_child_keeps_a_batch_that_its_parent_drops():
    replay, (ours, theirs) = sw.Replay(selector=sw.Fifo(), remove_on_sample=True), FORK.Pipe()
    replay.writer().add_many({"x": np.arange(5).repeat(10_000).reshape(5, -1)})
    batches = replay.share().sampler(1)
    child = FORK.Process(target=keeps_its_value, args=[next(batches), 0, theirs])
    child.start()  # This lets go of its arguments.
    assert [next(batches)["x"][0, 0] for _ in range(4)] == [1, 2, 3, 4]
    ours.send(None)
    child.join()
    assert child.exitcode == 0


def test_ctrl_c_ends_a_wait_and_the_exit_leaves_nothing(tmp_path):
    source = """
        import signal, sys, stepwell
        shared = stepwell.Replay().share(sys.argv[1])
        writer, batches = shared.writer(), shared.sampler(1, ahead=2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in [batches.next, lambda: shared.sample(1)]:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run(source, tmp_path).split() == ["interrupted"] * 2
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs a second user")
def test_another_user_is_refused_even_if_the_folder_is_opened_up():
    def connect(path):
        os.setuid(65534)
        with pytest.raises(PermissionError):
            sw.SharedReplay(path)

    with sw.Replay().share() as shared:
        for mode in [0o700, 0o777]:
            for path in [pathlib.Path(shared), pathlib.Path(shared, "socket")]:
                path.chmod(mode)
            child = FORK.Process(target=connect, args=[shared.path])
            child.start()
            child.join()
            assert child.exitcode == 0


def test_elsewhere_it_is_refused_with_the_reason(monkeypatch):
    monkeypatch.delattr(sw._native, "share")
    with pytest.raises(NotImplementedError, match="needs Linux"):
        sw.Replay().share()
