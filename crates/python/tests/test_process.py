"""Threads, signals, forks and the interpreter's exit."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run

import stepwell as sw


def test_a_wait_releases_the_gil():
    replay = sw.Replay()
    threading.Timer(0.05, replay.writer().add, [{"x": 5}]).start()
    assert replay.sample(1)["x"] == 5


def test_threads_share_a_replay():
    replay = sw.Replay(sw.Windows(4), capacity=200, rate_limit=sw.SamplesPerInsert(1, 20))

    def act(number):
        writer = replay.writer()
        with pytest.raises(sw.ClosedError):
            for step in range(10**9):
                writer.add({"x": np.full(100_000, number, "f4"), "t": step})

    actors = [threading.Thread(target=act, args=[number]) for number in range(4)]
    for actor in actors:
        actor.start()
    for batch, _ in zip(replay.sampler(4, ahead=2), range(100), strict=False):
        assert (np.diff(batch["t"]) == 1).all() and (batch["x"] == batch["x"][:, :1, :1]).all()
    replay.close()
    for actor in actors:
        actor.join()


@pytest.mark.parametrize(
    "wait",
    [
        "replay.sample(1)",
        "next(sw.Zip([replay.sampler(1, ahead=2)]))",
        "[writer.add({'x': 1}) for _ in range(9)]",
    ],
)
def test_a_wait_answers_ctrl_c(wait):
    source = f"""
        import signal, threading, stepwell as sw
        signal.signal(signal.SIGINT, signal.default_int_handler)
        replay = sw.Replay(rate_limit=sw.SamplesPerInsert(1, 1))
        writer = replay.writer()
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            {wait}
        except KeyboardInterrupt:
            if not len(replay):
                writer.add({{'x': 1}})
            print(replay.sample(1)['x'])
    """
    assert run(source) == "[1]\n"


def test_the_exit_is_clean_with_threads_alive():
    source = """
        import threading, time, numpy as np, stepwell as sw
        from stepwell.embodied import streams

        hindsight = sw.Hindsight("obs", "goal", lambda batch: time.sleep(0.01) or batch["reward"])
        busy, empty = sw.Replay(sw.Transitions(hindsight=hindsight)), sw.Replay()
        busy.writer().add({"obs": 0, "next/obs": 1, "goal": 2, "reward": 0.0, "x": np.ones(10**5)})
        ahead = busy.sampler(8, ahead=4)
        next(ahead)
        threading.Thread(target=lambda: all(busy.sampler(8, ahead=2)), daemon=True).start()
        threading.Thread(target=empty.sample, args=[1], daemon=True).start()
        prefetch = iter(streams.Prefetch(streams.Stateless(empty.sample, 1)))
        time.sleep(0.05)
        print("done")
    """
    for _ in range(3):
        assert run(source) == "done\n"


def test_the_exit_is_clean_with_threads_inside_numpy():
    source = """
        import threading, time, numpy as np, stepwell as sw
        def act():
            writer, strided = sw.Replay(capacity=2).writer(), np.ones((1000, 1000)).T
            while True:
                writer.add({"x": strided})
        for _ in range(2):
            threading.Thread(target=act, daemon=True).start()
        time.sleep(0.05)
    """
    for _ in range(3):
        run(source)


def test_the_exit_ends_a_prefetch_that_is_under_way():
    source = """
        import threading, stepwell as sw
        from stepwell.embodied import streams

        def fetch(work, started):
            try:
                started.set()
                work()
            finally:
                print("ended\\n", end="")

        def spin():
            while True:
                pass

        for work in (spin, lambda: sw.Replay().sample(1)):
            started = threading.Event()
            prefetch = iter(streams.Prefetch(streams.Stateless(fetch, work, started)))
            started.wait()
    """
    assert run(source) == "ended\n" * 2


def test_a_writer_that_waits_can_be_closed():
    writer = sw.Replay(rate_limit=sw.SamplesPerInsert(1, 1)).writer()
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [writer.add({"x": 1}) for _ in range(9)])
        time.sleep(0.05)
        writer.close()
        assert isinstance(adding.exception(), sw.ClosedError)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_raises_for_old_objects_and_works_with_new_ones(tmp_path):
    source = """
        import os, sys, warnings, numpy as np, stepwell as sw
        warnings.simplefilter("ignore", DeprecationWarning)
        replay, checkpoints = sw.Replay(), sw.Checkpoints(sys.argv[1])
        writer, sampler = replay.writer(), replay.sampler(4, ahead=2)
        writer.add({"x": np.ones(1000)})
        batch = next(sampler)
        if os.fork() == 0:
            for use in [sampler.next, replay.stats, writer.end_episode, checkpoints.latest]:
                try:
                    use()
                except RuntimeError as error:
                    print("fork" in str(error))
            fresh = sw.Replay()
            fresh.writer().add({"x": batch["x"]})
            print(next(fresh.sampler(1, ahead=1))["x"].sum())
            sys.exit()
        assert os.wait()[1] == 0
        checkpoints.save(1, {"replay": replay, "batches": sampler}).wait()
    """
    assert run(source, tmp_path).split() == ["True"] * 4 + ["4000.0"]


def test_the_package_imports_only_numpy_until_more_is_used():
    source = """
        import sys, stepwell
        stepwell.returns.gae, stepwell.embodied.Replay, stepwell.minari.fill
        print({"gymnasium", "h5py", "pyarrow", "ray", "torch"} & set(sys.modules))
    """
    assert run(source) == "set()\n"
