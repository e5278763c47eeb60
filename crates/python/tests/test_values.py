"""What goes into a replay, and what comes out."""

import gc

import gymnasium
import numpy as np
import pytest
from support import same

from stepwell import Prioritized, Replay, StepPriorities, Windows

BOX = gymnasium.spaces.Box(0, 1, (2,), np.float32)


def stored(*steps, **settings):
    replay = Replay(**settings)
    writer = replay.writer()
    for step in steps:
        writer.add(step)
    batch = replay.positions()[:]
    del batch["step_id"]
    return batch


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("size", [0, 3, 300])
def test_every_dtype_and_layout_comes_back(dtype, size):
    plain = (np.arange(2 * size) % 7).astype(dtype).reshape(2, size)
    frozen = plain.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), dtype, offset=1).reshape(plain.shape)
    layouts = [
        plain,
        frozen,
        unaligned,
        np.asfortranarray(plain),
        plain[::-1].copy()[::-1],
        plain.astype(plain.dtype.newbyteorder()),
    ]
    same(stored(*({"x": x} for x in layouts)), {"x": np.stack([plain] * len(layouts))})


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
)
def test_numpys_scalars(dtype):
    values = np.array([0, 1, 100]).astype(dtype)
    same(stored(*({"x": scalar} for scalar in values)), {"x": values})


def test_python_values_and_nesting():
    step = {"a": {"b": 1, "c": {"d": 2.5}}, "a/e": True, "text": "naïve\0", "list": [[1, 2]]}
    expected = {
        "a": {"b": np.array([1]), "c": {"d": np.array([2.5])}, "e": np.array([True])},
        "text": np.array(["naïve\0"], object),
        "list": np.array([[[1, 2]]]),
    }
    same(stored(step), expected)


@pytest.mark.parametrize(
    ("dtype", "value"), [("f4", 0.1), ("f2", 0.1), ("u1", 255), ("f4", 3), ("f8", np.float32(0.5))]
)
def test_a_value_goes_where_it_fits(dtype, value):
    same(stored({"x": np.zeros((), dtype)}, {"x": value}), {"x": np.array([0, value], dtype)})


@pytest.mark.parametrize(
    ("dtype", "value", "error"),
    [
        ("u1", 256, ValueError),
        ("u1", -1, ValueError),
        ("i8", 2**70, ValueError),
        ("f4", 1e300, ValueError),
        ("i4", 0.5, TypeError),
        ("f4", np.float64(0.1), TypeError),
        ("i4", np.int64(1), TypeError),
        ("f4", "1", TypeError),
        ("f4", None, TypeError),
        ("f4", 1j, TypeError),
        ("f4", [1.0], ValueError),
    ],
)
def test_a_lossy_value_is_refused_by_name(dtype, value, error):
    replay = Replay()
    writer = replay.writer()
    writer.add({"obs": {"x": np.zeros((), dtype)}})
    with pytest.raises(error, match="obs/x"):
        writer.add({"obs": {"x": value}})
    assert len(replay) == 1


@pytest.mark.parametrize(
    "declared", ["f4", np.float32, ((2,), "f4"), ((2,), np.float32), (2, "f4"), BOX]
)
def test_a_spec_asks_for_the_cast(declared):
    step = {"obs": np.array([0.1, 0.2]), "next": {"obs": np.array([0.3, 0.4])}}
    expected = {"obs": np.array([[0.1, 0.2]], "f4"), "next": {"obs": np.array([[0.3, 0.4]], "f4")}}
    same(stored(step, spec={"obs": declared}), expected)


def test_a_spec_is_checked():
    with pytest.raises(KeyError, match="rewrad"):
        stored({"reward": 1.0}, spec={"rewrad": "f4"})
    with pytest.raises(ValueError, match=r"`x`.*\[2\].*\[3\]"):
        stored({"x": np.zeros(3)}, spec={"x": ((2,), "f4")})
    with pytest.raises(ValueError, match="0.5"):
        stored({"x": np.float64(0.5)}, spec={"x": "u1"})
    with pytest.raises(TypeError, match="`x` in `spec`"):
        Replay(spec={"x": "colour"})


def test_missing_and_extra_keys_are_key_errors():
    with pytest.raises(KeyError, match="`y`"):
        stored({"x": 1, "y": 2}, {"x": 1})
    with pytest.raises(KeyError, match="`y`"):
        stored({"x": 1}, {"x": 1, "y": 2})


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    expected = {"x": x.detach().numpy()[None], "y": np.array([[1.5]], "f4")}
    same(stored({"x": x, "y": torch.tensor([1.5], dtype=torch.bfloat16)}), expected)


@pytest.mark.parametrize("ahead", [0, 2])
def test_sampled_arrays_are_the_users(ahead):
    replay = Replay(Windows(4), capacity=8)
    writer = replay.writer()
    writer.add_many({"x": np.full((8, 1000), 7, "u1")})
    sampler = replay.sampler(2, ahead=ahead)
    kept, scribbled = next(sampler)["x"][0], next(sampler)["x"]
    assert scribbled.flags.c_contiguous and not scribbled.flags.owndata
    scribbled[:] = 0
    assert (replay.positions()[:]["x"] == 7).all()
    writer.add_many({"x": np.full((8, 1000), 9, "u1")})
    for _ in range(20):
        next(sampler)
    del replay, writer, sampler
    gc.collect()
    assert (kept == 7).all()


def test_any_byte_but_zero_is_true():
    flags = np.array([0, 255, 2] * 30, "u1").view(bool)
    same(stored({"x": flags}, {"x": flags[::-1]}), {"x": np.array([flags != 0, flags[::-1] != 0])})


def test_masked_values_are_refused():
    whole, holed = np.ma.array([1.0, 2.0]), np.ma.masked_equal([1.0, -9.0], -9.0)
    same(stored({"x": whole}), {"x": np.array([[1.0, 2.0]])})
    for value in (holed, [whole, holed], np.ma.masked):
        with pytest.raises(ValueError, match="`x`.*masked"):
            stored({"x": value})


def test_large_integers_in_a_list_stay_integers():
    same(stored({"x": [[2**63 + 1], [1]]}), {"x": np.array([[[2**63 + 1], [1]]], "u8")})
    with pytest.raises(ValueError, match="`x`"):
        stored({"x": [2**63 + 1, -1]})


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Foreign:
    def __init__(self, array):
        self.ndim, self.__array__ = array.ndim, lambda dtype=None, copy=None: array


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, Foreign])
def test_a_tuple_of_any_librarys_arrays_is_a_tree(wrap):
    h, c = np.zeros((2, 4)), np.ones((2, 4))
    same(stored({"state": (wrap(h), wrap(c))}), {"state": {"0": h[None], "1": c[None]}})


def test_the_replays_keys_decide_what_a_tuple_is():
    space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(32), gymnasium.spaces.Discrete(11)])
    expected = {"obs": {"0": np.array([14, 20]), "1": np.array([3, 3])}}
    same(stored({"obs": (14, 3)}, {"obs": (20, 3)}, spec={"obs": space}), expected)
    rows = np.eye(2)
    same(stored({"x": rows}, {"x": tuple(rows)}), {"x": np.stack([rows, rows])})


def test_torchs_bfloat16_goes_into_a_column_of_its_own():
    torch = pytest.importorskip("torch")
    replay = Replay(spec={"x": torch.bfloat16})
    replay.writer().add({"x": torch.full([1000], 1.5, dtype=torch.bfloat16)})
    with pytest.raises(ValueError, match="dtype bf16"):
        replay.writer().add({"x": np.full(1000, 1e300)})
    assert len(replay) == 1


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (BOX, np.full(2, 0.1)),
        (gymnasium.spaces.Dict({"arm/pos": BOX}), {"arm/pos": np.full(2, 0.1)}),
        (gymnasium.spaces.Tuple([BOX, gymnasium.spaces.Discrete(3)]), (np.full(2, 0.1), 2)),
    ],
)
def test_final_observations_are_cast_like_gymnasiums_others(space, value):
    class Constant(gymnasium.Env):
        observation_space, action_space = space, gymnasium.spaces.Discrete(2)

        def reset(self, **_):
            return space.sample(), {}

        def step(self, action):
            return value, 0.0, bool(action), False, {}

    envs = gymnasium.vector.SyncVectorEnv([Constant] * 2, autoreset_mode="SameStep")
    replay, (obs, _) = Replay(spec={"obs": space}), envs.reset()
    after, _, terminated, _, info = envs.step(np.array([0, 1]))
    step = {"obs": obs, "terminated": terminated, "next": {"obs": after}}
    replay.vector_writer(2, "SameStep").add(step, final_obs=info["final_obs"])
    same(replay.positions()[1]["next"], replay.positions()[0]["next"])


def test_step_ids_and_priorities_are_not_reinterpreted():
    settings = {"selector": Prioritized(1), "step_priorities": StepPriorities(), "identity": 2**31}
    replay = Replay(Windows(3), **settings)
    replay.writer().add_many({"x": np.arange(4)})
    ids = replay.positions()[[[0, 1, 2], [1, 2, 3]]]["step_id"]
    with pytest.raises(ValueError, match="JAX"):
        replay.update_priorities(ids.astype("u4"), np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"`priorities`: expected shape \[2, 3\]"):
        replay.update_priorities(ids, np.ones((3, 2)))
    assert replay.update_priorities(ids.tolist(), [[0, 0, 0], [0, 0, 1]]) == 0
    assert (replay.sample(20)["x"] == [1, 2, 3]).all()
