import itertools
import os
import pathlib
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import stepwell as sw
from stepwell.ray import Restart, ShardedReplay


def on(node):
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def fill(replay, nodes, *parts):
    """Adds each part, a pair of steps and priorities, from a task on one node after another."""

    @ray.remote
    def act(writer, steps, priorities):
        with writer:
            writer.add_many(steps, priorities=priorities)
            return writer.shard

    calls = zip(nodes, parts, strict=False)
    return ray.get(
        [act.options(**on(node)).remote(replay.writer(block_steps=7), *own) for node, own in calls]
    )


def eventually(holds):
    end = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.05)


@pytest.mark.parametrize("selector", [sw.Uniform(), sw.Prioritized(0.7, beta=0.5)])
def test_unequal_shards_are_sampled_as_one_replay(cluster, selector):
    x, draws = np.arange(23), 40_000
    priorities, one = np.where(x < 20, x % 3 + 1, 30.0), sw.Replay(selector=selector)
    one.writer().add_many({"x": x}, priorities=priorities)
    with ShardedReplay(2, selector=selector) as replay:
        parts = [({"x": x[rows]}, priorities[rows]) for rows in (slice(20), slice(20, None))]
        assert sorted(fill(replay, cluster.nodes, *parts)) == [0, 1] and len(replay) == 23
        for _ in range(2):
            sampler, expected = replay.sampler(draws // 20), one.sample(10 * draws)
            batches = [next(sampler) for _ in range(20)]
            got = {key: np.concatenate([batch[key] for batch in batches]) for key in expected}
            means = np.bincount(expected["x"]) / 10
            # The 99.99th percentile of chi-square with 22 degrees of freedom is 56.
            assert ((np.bincount(got["x"]) - means) ** 2 / means).sum() / 1.1 < 56
            assert abs(got["x"][:1000].mean() - got["x"][1000:2000].mean()) < 2
            if "weight" in got:
                weights = np.zeros(23)
                weights[expected["x"]] = expected["weight"]
                np.testing.assert_allclose(got["weight"], weights[got["x"]], rtol=1e-5)
                for own, batch in [(one, expected), (replay, got)]:
                    assert own.update_priorities(batch["step_id"], 0.1 + (22 - batch["x"]) % 7) == 0
                    own.set_beta(1)


def test_episodes_vector_writers_and_updates(cluster):
    with ShardedReplay(2, sw.Episodes(), updatable="h", spec={"h": "f4"}, min_items=3) as replay:
        with pytest.raises(TimeoutError):
            replay.sample(1, timeout=0.1)
        with pytest.raises(ValueError, match="`ahead`: expected at most"):
            replay.sampler(1, ahead=10**9)

        def step(obs, after, ends):
            return {
                "obs": obs,
                "next": {"obs": after},
                "h": np.zeros(np.shape(obs)),
                "truncated": ends,
            }

        fill(replay, cluster.nodes[1:], (step([20, 21, 22], [21, 22, 23], [False] * 3), None))
        with replay.vector_writer(2, "NextStep", block_steps=4) as writer:
            writer.add(step([0, 10], [1, 11], [True, False]))
            writer.add(step([1, 11], [5, 12], [False, False]))
            writer.end_episodes([False, True])
            with pytest.raises(KeyError, match="truncated"):
                writer.add({"obs": [5, 30], "next/obs": [6, 31], "h": [0, 0]})
        with pytest.raises(ValueError, match="other writers"):
            replay.writer().add({"h": 0.0})

        batch = replay.sample(100)
        assert {tuple(row) for row in batch["next"]["obs"].tolist()} == {
            (1, 0, 0),
            (11, 12, 0),
            (21, 22, 23),
        }
        assert (batch["mask"] == (batch["next"]["obs"] > 0)).all() and batch["obs"].flags.writeable
        assert replay.update(batch["step_id"], {"h": batch["obs"] / 2}) == 0
        batch, sampler = replay.sample(100), replay.sampler(1)
        assert (batch["h"] == batch["obs"] / 2).all() and replay.stats()["steps"] == 6
    eventually(lambda: next(sampler, None) is None)
    with pytest.raises(sw.ClosedError):
        replay.writer().add(step(0, 1, False))


def test_a_busy_shard_holds_its_writer_back(cluster):
    with ShardedReplay(1) as replay:
        writer = replay.writer(block_steps=2, in_flight=2)
        writer.add({"x": 0})
        writer.flush()
        replay._handles.shards[0].__ray_call__.remote(lambda _: time.sleep(2))
        with pytest.raises(TimeoutError) as raised:
            writer.add_many({"x": np.arange(1, 10)}, timeout=0.1)
        assert raised.value.added == 4
        writer.add_many({"x": np.arange(5, 10)})
        writer.close()
        assert set(replay.sample(500)["x"]) == set(range(10)) and len(replay) == 10


def test_checkpoints_and_a_restart(cluster, tmp_path):
    settings = {"directory": tmp_path, "selector": sw.Prioritized(1, beta=0.5)}
    with ShardedReplay(2, **settings) as replay, replay.writer() as writer:
        writer.add_many({"x": np.ones((100, 10_000), "u1")})
        writer.flush()
        first = replay.save(1)
        writer.add({"x": np.ones(10_000, "u1")})
        writer.flush()
        second = replay.save(2, {"epsilon": 0.5})
        assert second.bytes_written < first.bytes_written / 10 < second.bytes_shared

        writer.add_many({"x": np.zeros((30, 10_000), "u1")})
        writer.flush()
        old = replay.sample(8)["step_id"]
        ray.kill(replay._handles.shards[writer.shard], no_restart=False)
        eventually(replay.restarts)
        writer.add({"x": np.ones(10_000, "u1")})
        writer.flush()
        assert replay.restarts() == [Restart(shard=writer.shard, step=2, lost_steps=30)]
        assert len(replay) == 102 and replay.sample(500)["x"].all()
        assert replay.update_priorities(old, np.ones(8)) == 8

        # The shards have written a set that no manifest commits.
        number = ray.get(replay._handles.ledger.begin.remote())
        replay._until("save", number)
        replay._until("saved", number)
    with pytest.raises(ValueError, match="the 2 saved"):
        ShardedReplay(3, **settings)
    with ShardedReplay(2, **settings) as replay:
        assert (len(replay), replay.latest().step, replay.latest()["epsilon"]) == (101, 2, 0.5)


def test_passing_faults_lose_nothing(cluster, tmp_path, monkeypatch):
    get = ray.get

    def unreliable(*arguments, **options):
        answer = get(*arguments, **options)
        if next(faults):
            raise ray.exceptions.ActorUnavailableError("the network is down", None)
        return answer

    with ShardedReplay(1, directory=tmp_path, selector=sw.Prioritized(1)) as replay:
        writer = replay.writer(block_steps=2)
        faults = iter([True, True, False, True, False, False, True] + [False] * 1000)
        monkeypatch.setattr(ray, "get", unreliable)
        with writer:
            writer.add_many({"x": np.arange(5)})
        faults = iter([True] * 4 + [False] * 1000)
        batch = next(replay.sampler(200))
        faults = itertools.cycle([True, True, False])
        assert replay.update_priorities(batch["step_id"], batch["x"] == 3) == 0
        assert (len(replay), replay.save(1).step) == (5, 1)
        monkeypatch.undo()
        assert (replay.sample(20)["x"] == 3).all()


def test_a_lost_replay_is_no_end_of_the_data(cluster):
    with ShardedReplay(1) as replay:
        replay._handles.ledger.__ray_call__.remote(lambda _: os._exit(1))
        with pytest.raises(sw.ClosedError, match="lost"):
            next(replay.sampler(1))


def test_a_shard_waits_for_the_lock_of_its_last_process(cluster, tmp_path):
    with sw.Checkpoints(tmp_path / "shard-0") as last, ThreadPoolExecutor(1) as pool:
        starting = pool.submit(ShardedReplay, 1, directory=tmp_path)
        eventually((tmp_path / "manifests").exists)
        assert not wait([starting], timeout=3).done
        last.close()
        with starting.result() as replay:
            assert replay.save(1).step == 1


def test_format_1_still_opens(cluster, tmp_path):
    stored = pathlib.Path(__file__).parents[1] / "data/sharded-v1"
    directory = shutil.copytree(stored, tmp_path / "copy")
    with ShardedReplay(2, directory=directory, selector=sw.Prioritized(1, beta=0.5)) as replay:
        batch, saved = replay.sample(200), replay.latest()
    assert (saved.step, saved["items"], set(batch["x"])) == (7, sw.Windows(3), {1, 2, 4})
    assert (batch["weight"] == 1 / batch["x"]).all()


def test_a_node_lost_under_load_tears_and_repeats_nothing(cluster, tmp_path):
    @ray.remote(num_cpus=0)
    class Flag:
        def __init__(self):
            self.is_set = False

        def ask(self, set_it=False):
            self.is_set |= set_it
            return self.is_set

    @ray.remote
    def act(writer, number, stop):
        with writer:
            for t in range(10**9):
                writer.add({"id": number * 10**9 + t, "image": np.full(500, t % 251, "u1")})
                if t % 50 == 49 and (time.sleep(0.01) or ray.get(stop.ask.remote())):
                    return t + 1

    head, doomed = cluster.nodes
    with ShardedReplay(2, sw.Windows(5), directory=tmp_path) as replay:
        stop, shards = Flag.options(**on(head)).remote(), replay._handles.shards
        # With no shard on their own node, writers use both, and outlive the loss.
        third = cluster.add_node()
        actors = [
            act.options(**on(third)).remote(replay.writer(block_steps=20), n, stop)
            for n in range(2)
        ]
        sampler, batches = replay.sampler(32), []

        def learn():
            for batch in sampler:
                batches.append((batch["id"], batch["image"][..., ::499]))

        def items():
            return min(ray.get(shard.status.remote()).items for shard in shards)

        learner = threading.Thread(target=learn)
        learner.start()
        eventually(lambda: items() > 200)
        replay.save(1)
        saved = items()
        eventually(lambda: items() > saved + 300)
        cluster.lose_node(doomed)
        eventually(lambda: replay.restarts() and replay.stats()["shards_up"] == 2)
        served, restored = len(batches), items()
        eventually(lambda: items() > restored + 100 and len(batches) > served)
        stop.ask.remote(True)
        added, [restart] = sum(ray.get(actors)), replay.restarts()
        read = [
            own.__ray_call__.remote(lambda shard: shard._replay.positions()[:]["id"])
            for own in shards
        ]
        stored = np.concatenate(ray.get(read))
    learner.join()

    assert restart.step == 1 and restart.lost_steps > 0
    assert len(set(stored.tolist())) == len(stored) == added - restart.lost_steps
    for ids, images in batches:
        assert (np.diff(ids) == 1).all() and (images == (ids % 10**9 % 251)[..., None]).all()


@pytest.mark.parametrize(
    "settings",
    [{"selector": sw.Fifo()}, {"remove_on_sample": True}, {"capacity": 0}, {"colour": 1}],
)
def test_unfit_settings_are_refused_before_any_actor_starts(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        ShardedReplay(2, **settings)
