"""On datasets that Minari itself writes."""

import io
import json

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from PIL import Image
from support import same

import stepwell as sw
from stepwell.minari import episodes, fill

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
POSITION = spaces.Box(-np.inf, np.inf, (2,), np.float64)


@pytest.fixture(params=["hdf5", "arrow", "parquet"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(space, *observations, counts, infos=None, **options):
        buffers = [
            EpisodeBuffer(
                observations=obs,
                actions=np.arange(count) % 2,
                rewards=np.arange(count) / 10,
                terminations=np.arange(count) == count - 1
                if number == 0
                else np.zeros(count, bool),
                truncations=np.zeros(count, bool),
                infos=infos,
            )
            for number, (obs, count) in enumerate(zip(observations, counts, strict=True))
        ]
        settings = {"observation_space": space, "action_space": spaces.Discrete(2), **options}
        minari.create_dataset_from_buffers(
            "toy/a-v0", buffers, data_format=request.param, **settings
        )
        return "toy/a-v0"

    return write


def positions(count):
    return np.arange(2.0 * count + 2).reshape(-1, 2)


def test_every_step_of_a_long_episode(write, tmp_path):
    counts = [40_000, *[3] * 11]
    write(POSITION, *map(positions, counts), counts=counts)
    replay = sw.Replay()
    assert fill(replay, tmp_path / "toy/a-v0") == len(replay) == sum(counts)
    steps = replay.positions()[:]
    same(steps["obs"], np.concatenate([positions(count)[:-1] for count in counts]))
    same(steps["next"]["obs"], steps["obs"] + 2)
    same(steps["reward"], np.concatenate([np.arange(count) / 10 for count in counts]))
    assert np.flatnonzero(steps["terminated"]).tolist() == [39_999]
    assert np.flatnonzero(steps["truncated"]).tolist() == list(range(40_002, 40_033, 3))


@pytest.mark.parametrize("jpeg", [False, True])
def test_every_kind_of_space(write, jpeg):
    space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        grey=spaces.Box(0, 255, (32, 32), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(9), spaces.MultiDiscrete([5, 5])]),
        text=spaces.Text(9),
        bits=spaces.MultiBinary([2, 3]),
    )
    ramp = np.add.outer(np.arange(3) * 50, np.add.outer(np.arange(32), np.arange(32))).astype("u1")
    obs = {
        "image": np.stack([ramp] * 3, -1),
        "grey": ramp,
        "pair": (np.arange(3), np.arange(6).reshape(3, 2) % 5),
        "text": ["a", "bé", "c"],
        "bits": np.arange(18, dtype="i1").reshape(3, 2, 3) % 2,
    }
    infos = {"grid": np.arange(18).reshape(3, 2, 3), "lives": np.array([3, 2, 1])}
    dataset = write(space, obs, counts=[2], infos=infos, jpeg_encoding=jpeg)
    [episode] = episodes(dataset, keys=["obs", "info", "is_first"])
    got = episode["next"]["obs"]
    for key in ("image", "grey"):
        assert got[key].dtype == "u1"
        np.testing.assert_allclose(got[key].astype(int), obs[key][1:], atol=4 * jpeg)
    same(got["bits"], obs["bits"][1:])
    same(got["pair"], {"0": obs["pair"][0][1:], "1": obs["pair"][1][1:]})
    same(episode["info"], {key: rows[:-1] for key, rows in infos.items()})
    assert (got["text"].tolist(), episode["is_first"].tolist()) == (["bé", "c"], [True, False])


def test_half_offline_and_half_live(write):
    space = spaces.Dict(pos=POSITION, goal=spaces.Discrete(9))
    dataset = write(space, {"pos": positions(5), "goal": np.arange(6)}, counts=[5])
    live, offline = sw.Replay(), sw.Replay()
    state = np.full(2, -1, "f4")
    live.writer().add(
        {"state": state, "next/state": state, "act": np.uint8(9), "reward": np.float32(1)}
    )
    with pytest.raises(KeyError, match="`act`"):
        fill(offline, dataset, rename={"obs/pos": "state"}, like=live)
    fill(offline, dataset, rename={"obs/pos": "state", "action": "act"}, like=live)
    assert offline.spec == live.spec
    batch = next(sw.Zip([offline.sampler(8), live.sampler(8)]))
    same(batch["next"]["state"], batch["state"] + np.repeat(np.float32([2, 0]), 8)[:, None])
    assert (batch["act"][:8] < 2).all() and (batch["act"][8:] == 9).all()


def test_faults_are_named(write, tmp_path):
    dataset, whole = write(POSITION, positions(3), counts=[3]), sw.Replay()
    whole.writer().add({"reward": 1})
    with pytest.raises(ValueError, match="`reward`.*0.1"):
        fill(whole, dataset)
    with pytest.raises(KeyError, match="observation"):
        fill(sw.Replay(), dataset, keys="observation")
    with pytest.raises(FileNotFoundError, match="other-v0"):
        fill(sw.Replay(), "toy/other-v0")
    (tmp_path / dataset / "data/metadata.json").write_text("[]")
    with pytest.raises(ValueError, match="metadata.json"):
        fill(sw.Replay(), dataset)
    assert len(whole) == 1


def by_hand(folder, shape, dtype, **arrays):
    """An episode of two steps in HDF5, with what Minari's present version would not write."""
    space = json.dumps({"type": "Box", "shape": shape, "dtype": dtype})
    (folder / "metadata.json").write_text(
        json.dumps({"total_episodes": 1, "observation_space": space})
    )
    others = {"actions": [0, 1], "rewards": [1, 2], "terminations": [0, 1], "truncations": [0, 0]}
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        for key, rows in (others | arrays).items():
            file[f"episode_0/{key}"] = rows
    return folder


def test_the_declared_space_says_what_an_array_is(tmp_path):
    Image.fromarray(np.full(3, 8, "u1")).save(file := io.BytesIO(), "JPEG")
    files = np.stack([np.frombuffer(file.getvalue(), "u1")] * 3)
    [episode] = episodes(by_hand(tmp_path, [3], "uint8", observations=files))
    same(episode["obs"], np.full((2, 3), 8, "u1"))
    same(episode["terminated"], np.array([False, True]))
    [episode] = episodes(by_hand(tmp_path, [files.shape[1]], "uint8", observations=files))
    same(episode["obs"], files[:2])
    [episode] = episodes(by_hand(tmp_path, [1], "float32", observations=[4, 5, 6]))
    same(episode["obs"], np.float32([[4], [5]]))
    with pytest.raises(ValueError, match=r"episode 0, `observations`.*\[3, 2\], got \[2, 3\]"):
        list(episodes(by_hand(tmp_path, [3, 2], "float32", observations=np.zeros((3, 2, 3)))))


def test_infos_are_read_only_on_request(tmp_path):
    infos = {"infos/success": [False, True], "infos/raw": [b"\xff"] * 3, "infos/once": [1]}
    dataset = by_hand(tmp_path, [], "float64", observations=np.zeros(3), **infos)
    assert fill(sw.Replay(), dataset) == 2
    [episode] = episodes(dataset, keys="info/success")
    same(episode, {"next": {"info": {"success": np.array([False, True])}}})
    with (
        pytest.warns(sw.UsageWarning, match="info/once") as given,
        pytest.raises(ValueError, match="infos/raw"),
    ):
        list(episodes(dataset, keys="info"))
    assert given[0].filename == __file__
