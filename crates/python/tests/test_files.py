"""One file, pickles, and looking inside."""

import copy
import multiprocessing.reduction
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import same

import stepwell as sw


def reached(batch):
    return 1 * (batch["next"]["at"] == batch["goal"])


def steps(start, count):
    time = np.arange(start, start + count)
    return {
        "at": time,
        "goal": 0 * time,
        "frame": np.broadcast_to(time[:, None, None], (count, 9, 10)).astype(np.uint8),
        "text": [f"step {own}" for own in time],
        "rew": time / 4,
        "terminated": time % 7 == 6,
        "next": {"at": time + 1},
    }


def filled(items=None, **settings):
    replay = sw.Replay(items, spec={"rew": "f4"}, roles={"reward": "rew"}, seed=5, **settings)
    replay.writer().add_many(steps(0, 70))
    replay.sample(3)
    return replay


def through_a_file(replay, folder):
    replay.save(folder / "replay")
    return sw.Replay.load(folder / "replay")


def through_a_checkpoint(replay, folder):
    with sw.Checkpoints(folder) as checkpoints:
        checkpoints.save(1, {"mine": replay}).wait()
        return sw.Replay.load((checkpoints.latest(), "mine"))


WAYS = [
    through_a_file,
    through_a_checkpoint,
    lambda replay, _: pickle.loads(pickle.dumps(replay)),
    lambda replay, _: copy.deepcopy(replay),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "settings",
    [
        {"items": sw.Transitions(n_step=3, gamma=0.5), "selector": sw.Prioritized(0.5, beta=1)},
        {"items": sw.Windows(3), "compress": "frame", "stack": {"frame": sw.Stack(2, pad="zeros")}},
        {"items": sw.Offsets({"at": [-1, 2]}), "selector": sw.Shuffled()},
        {"items": sw.Episodes()},
    ],
)
def test_a_copy_goes_on_as_the_original_does(settings, way, tmp_path):
    replay = filled(capacity=50, **settings)
    copied = way(replay, tmp_path)
    for start in (70, 91):
        same(copied.sample(20), replay.sample(20))
        for own in (replay, copied):
            own.writer().add_many(steps(start, 21))  # `rew` is cast, as `spec` asked.
    same(copied.positions()[:], replay.positions()[:])


def test_an_empty_replay_keeps_its_settings(tmp_path):
    copied = through_a_file(sw.Replay(sw.Windows(2), spec={"x": ((), "u1")}), tmp_path)
    copied.writer().add_many({"x": [1.0, 2.0]})
    same(copied.sample(1)["x"], np.array([[1, 2]], np.uint8))


def test_a_named_writer_goes_on_with_its_episode(tmp_path):
    replay = sw.Replay(stack={"at": 2})
    writer = replay.writer("actor")
    writer.add_many(steps(0, 3))
    replay.save(tmp_path / "replay")
    copied = sw.Replay.load(tmp_path / "replay", resume_writers="actor", capacity=3)
    copied.writer("actor").add_many(steps(3, 1))
    assert copied.positions()[-1]["at"].tolist() == [2, 3] and len(copied) == 3


def test_a_hindsight_function_is_given_again_or_pickled(tmp_path):
    replay = filled(sw.Transitions(hindsight=sw.Hindsight("at", "goal", reached)))
    with pytest.raises(ValueError, match="hindsight_reward"):
        through_a_file(replay, tmp_path)
    loaded = sw.Replay.load(tmp_path / "replay", hindsight_reward=reached)
    copies = [loaded, pickle.loads(pickle.dumps(loaded)), copy.deepcopy(replay)]
    expected = replay.sample(30)
    for copied in copies:
        same(copied.sample(30), expected)


class Agent(sw.Replay):
    pass


def test_what_pickles_and_what_does_not():
    agent = Agent()
    agent.me = agent
    for copied in (copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
        assert type(copied) is Agent and copied.me is copied
    for other in (agent.writer(), agent.vector_writer(2, "Disabled"), agent.sampler(1)):
        with pytest.raises(TypeError, match="cannot be pickled or copied"):
            copy.deepcopy(other)
    with pytest.warns(sw.UsageWarning, match="gets a copy"):
        sent = multiprocessing.reduction.ForkingPickler.dumps(filled())
    assert len(pickle.loads(sent)) == 70


def test_bad_files_are_named(tmp_path):
    filled().save(file := tmp_path / "replay")
    whole = file.read_bytes()
    for content in (
        b"",
        whole[:-9],
        whole[:200] + b"\xff" * 9 + whole[209:],
        pickle.dumps(filled()),
    ):
        file.write_bytes(content)
        with pytest.raises((OSError, ValueError), match=tmp_path.name):
            sw.Replay.load(file)
    with pytest.raises(FileNotFoundError, match="absent"):
        sw.Replay.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="local"):
        filled().save("gs://bucket/replay")


def test_steps_and_priorities_by_id():
    replay = filled(sw.Windows(2), selector=sw.Prioritized(0.5))
    batch = replay.sample(5)
    same(replay.positions().by_id(batch["step_id"]), batch)
    same(replay.positions("at").by_id(batch["step_id"][3, 1]), {"at": batch["at"][3, 1]})
    replay.update_priorities(batch["step_id"], batch["at"][:, 0] + 2)
    assert replay.priorities(batch["step_id"]) == pytest.approx(batch["at"][:, 0] + 2)
    for dtype in (np.uint64, np.int64, np.uint32):
        listed = batch["step_id"].view(dtype).tolist()
        same(replay.priorities(listed), replay.priorities(batch["step_id"]))
    with pytest.raises(TypeError, match=r'expected `batch\["step_id"\]`'):
        replay.update_priorities(batch, np.ones(5))
    assert replay.positions().episodes().tolist() == [[at, at + 7] for at in range(0, 70, 7)]
    replay.clear()
    assert np.isnan(replay.priorities(batch["step_id"])).all()


def test_repr_says_what_it_holds():
    assert repr(sw.Replay()) == "<stepwell.Replay of 0 items from 0 steps in 0 episodes>"
    text = repr(filled(sw.Windows(2)))
    assert "69 items from 70 steps in 10 episodes" in text and "frame u8[9, 10]" in text
    single = sw.Replay()
    single.writer().add({"x": 1.0})
    assert "1 item from 1 step in 1 episode:" in repr(single)


def test_describe_says_where_a_shared_observation_is():
    for shares in (True, False):
        replay = sw.Replay(share_observations=shares)
        replay.writer().add({"obs": 1.0, "next/obs": 2.0})
        assert ("stored with obs" in replay.describe()) == shares


def inspect(*arguments):
    command = [sys.executable, "-m", "stepwell", "inspect", *map(str, arguments)]
    return subprocess.run(command, check=False, capture_output=True, text=True, timeout=60)


class Trap:
    def __reduce__(self):
        return sys.exit, ("it was unpickled",)


def test_inspect_describes_a_file_and_a_directory(tmp_path):
    replay = filled(capacity=12345)
    replay.save(tmp_path / "replay")
    described = inspect(tmp_path / "replay").stdout
    assert all(word in described for word in ("frame", "u8", "9, 10", "70", "12345"))

    with sw.Checkpoints(tmp_path / "run") as checkpoints:
        checkpoints.save(7, {"old": replay})
        checkpoints.save(8, {"replay": replay, "batches": replay.sampler(1), "agent": Trap()})
    (tmp_path / "run/0000000009.manifest").write_bytes(b"damaged")
    result = inspect(tmp_path / "run")
    assert result.returncode == 0 and "unreadable" in result.stdout and "12345" in result.stdout
    assert "step 8: agent, batches, replay" in result.stdout
    assert "`old` at step 7" in inspect(tmp_path / "run", "--step", 7).stdout

    for arguments in ([tmp_path], [tmp_path / "absent"], [tmp_path / "run", "--name", "agent"]):
        result = inspect(*arguments)
        assert result.returncode == 1 and result.stderr.startswith("error: ")


def test_inspect_draws_returns_and_frames(tmp_path):
    pytest.importorskip("matplotlib")
    filled(sw.Transitions(hindsight=sw.Hindsight("at", "goal", reached))).save(tmp_path / "replay")
    result = inspect(tmp_path / "replay", "--picture", tmp_path / "picture.svg")
    picture = (tmp_path / "picture.svg").read_text("utf-8")
    assert result.returncode == 0 and picture.count("<image") == 8
    assert "10 episodes" in picture and "return" in picture


@pytest.mark.parametrize("share_of_ends", [0.001, 0.05, 0.5, 1.0])
def test_positions_are_found_among_episodes_of_any_length(share_of_ends):
    rng, time = np.random.default_rng(0), np.arange(5000)
    ends = rng.random(len(time)) < share_of_ends
    replay = sw.Replay(capacity=3333)
    replay.writer().add_many({"obs": time, "next/obs": time + 1, "terminated": ends})
    positions = rng.permutation(3333)
    for own in (replay, pickle.loads(pickle.dumps(replay))):
        same(own.positions("obs")[positions], {"obs": time[-3333:][positions]})
        stacked = own.positions("obs", stack={"obs": 2})[positions]
        same(stacked["obs"][:, 1], time[-3333:][positions])
