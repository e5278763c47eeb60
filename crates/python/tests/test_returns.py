import json
import pathlib

import numpy as np
import pytest

from stepwell import returns

CASES = pathlib.Path(__file__).parents[2] / "returns/tests/data/golden.json"
FUNCTIONS = {
    "discounted_return": (returns.discounted_returns, ["return"]),
    "lambda_return": (returns.lambda_returns, ["return"]),
    "n_step": (returns.n_step_returns, ["return"]),
    "gae": (returns.gae_and_returns, ["advantage", "return"]),
    "vtrace": (returns.vtrace, ["vs", "pg_advantage"]),
    "retrace": (returns.retrace, ["return"]),
}


@pytest.mark.parametrize(("dtype", "bound"), [("f4", 1e-5), ("f8", 1e-11)])
def test_recorded_cases(dtype, bound):
    cases = json.loads(CASES.read_text())["cases"]
    assert {case["op"] for case in cases} == {*FUNCTIONS, "cumsum"}
    for case in cases:
        inputs = {"lam" if key == "lambda" else key: value for key, value in case["inputs"].items()}
        for key in inputs.keys() & {"x", "reward", "value", "next_value", "log_rho", "discount"}:
            inputs[key] = np.array(inputs[key], dtype)
        if case["op"] == "cumsum":
            function = getattr(returns, f"discounted_cumsum_{inputs['direction']}")
            results = {"y": function(inputs["x"], inputs["gamma"])}
        else:
            function, names = FUNCTIONS[case["op"]]
            result = function(**{"gamma": 1, "terminated": None, **inputs})
            results = dict(zip(names, result if len(names) > 1 else [result], strict=True))
        for name, got in results.items():
            assert got.dtype == dtype
            np.testing.assert_allclose(
                got, case["outputs"][name], bound, bound, err_msg=case["name"]
            )


def test_any_layout_and_dtype():
    rng = np.random.default_rng(0)
    floats, ends = rng.normal(size=(3, 20, 4, 3)).astype("f4"), rng.random((2, 20, 4, 3)) < 0.1
    expected = returns.gae(*floats, *ends, gamma=0.9, lam=0.8)
    unaligned = np.frombuffer(b"\0" + floats[0].tobytes(), "f4", offset=1).reshape(20, 4, 3)
    odd = [unaligned, floats[1].astype(">f8"), floats[2, ::-1].copy()[::-1], *ends.astype("f4")]
    got = returns.gae(*(np.moveaxis(own, 0, 1) for own in odd), gamma=0.9, lam=0.8, axis=-2)
    assert (expected.dtype, got.dtype) == ("f4", "f8")
    np.testing.assert_allclose(np.moveaxis(got, 1, 0), expected, atol=1e-5)
    assert returns.discounted_cumsum_right([1, 0, 4], 0.5).tolist() == [2, 2, 4]
    assert returns.discounted_cumsum_left(np.broadcast_to(1.0, (2, 2)), [0, 1]).tolist() == [
        [1, 1],
        [1, 2],
    ]
    assert returns.discounted_cumsum_left(np.zeros((3, 0)), 1).shape == (3, 0)


@pytest.mark.parametrize(
    ("change", "error", "word"),
    [
        ({"lam": 1.5}, ValueError, "`lam`"),
        ({"gamma": np.nan}, ValueError, "`gamma`"),
        ({"axis": 1}, ValueError, "`axis`"),
        ({"value": [1.0]}, ValueError, "`value`"),
        ({"value": [[1.0, 2.0]]}, ValueError, "`value`"),
        ({"reward": [1j, 0]}, TypeError, "`reward`"),
        ({"truncated": [0.5, 0]}, ValueError, "`truncated`"),
        ({"terminated": None}, TypeError, "`terminated`"),
        ({"terminated": ["0", "1"]}, ValueError, "`terminated`.*'0'"),
        ({"reward": ["1", "2"]}, TypeError, "`reward`"),
        ({"reward": [None, 1]}, TypeError, "`reward`"),
        ({"reward": [[1], [1, 2]]}, ValueError, "`reward`"),
        ({"reward": np.zeros(2, "m8[s]")}, TypeError, "`reward`"),
        ({"value": np.ma.masked_equal([1.0, -999.0], -999)}, ValueError, "`value`.*filled"),
        ({"truncated": np.ma.masked_equal([False, True], True)}, ValueError, "`truncated`.*filled"),
        ({"gamma": "0.9"}, TypeError, "`gamma`"),
        ({"gamma": [0.9, 0.8]}, TypeError, "`gamma`"),
        ({"lam": None}, TypeError, "`lam`"),
        ({"axis": 0.0}, TypeError, "`axis`"),
    ],
)
def test_bad_arguments_are_named(change, error, word):
    arrays = dict.fromkeys(["reward", "value", "next_value", "terminated", "truncated"], (0, 1))
    with pytest.raises(error, match=word):
        returns.gae(**{**arrays, "gamma": 1, "lam": 1, **change})


@pytest.mark.parametrize("gamma", ["0.5", 0.5 + 1j, None, np.ma.masked])
def test_the_gamma_of_a_sum_is_not_reinterpreted(gamma):
    with pytest.raises((TypeError, ValueError), match="`gamma`"):
        returns.discounted_cumsum_right([1, 2], gamma)


def test_other_kinds_of_array():
    torch = pytest.importorskip("torch")
    x = np.array([1, 0, 4], "f4")
    tensor = torch.from_numpy(x)
    tensors = [tensor, tensor.bfloat16(), tensor.clone().requires_grad_()]
    for kind in [np.ma.masked_invalid(x), *tensors]:
        got = returns.discounted_cumsum_right(kind, torch.tensor(0.5))
        assert (got.tolist(), got.dtype, type(got)) == ([2, 2, 4], "f4", np.ndarray)


@pytest.mark.parametrize("byte", [2, 128, 255])
def test_any_byte_but_zero_is_true(byte):
    ones, zeros, flags = np.ones(16), np.zeros(16), np.zeros(16, "u1")
    flags[3] = byte
    odd, never = flags.view(bool), np.zeros(16, bool)
    for ends in [(odd, never), (never, odd)]:
        got = returns.gae(ones, zeros, zeros, *ends, gamma=1, lam=1)
        assert got[:5].tolist() == [4, 3, 2, 1, 12]
    assert returns.masked_gae(ones, zeros, odd, gamma=1, lam=1).tolist() == (flags > 0).tolist()
    arrays = np.ones((17, 1)), odd[:, None], never[:, None]
    _, mask = returns.bootstrap(*arrays, autoreset="NextStep", ended_before=[False])
    assert np.flatnonzero(mask.view("u1") != 1).tolist() == [4]


def test_a_result_too_large_for_memory_is_an_error():
    reward = np.broadcast_to(1.0, 2**56)
    with pytest.raises(MemoryError):
        returns.discounted_cumsum_right(reward, 0.5)
    with pytest.raises(MemoryError):
        returns.group_advantages(reward, np.broadcast_to(np.int64(0), 2**56))


def test_bootstrap():
    values, no, cut = np.array([[1], [2], [3], [4]], "f4"), [[0]] * 3, [[0], [1], [0]]
    value, mask = returns.bootstrap(values, no, cut, autoreset="NextStep", ended_before=[False])
    assert (value[:2, 0].tolist(), mask[:, 0].tolist()) == ([2, 3], [True, True, False])
    value, mask = returns.bootstrap(values, no, cut, autoreset="SameStep", final_values=[[9]] * 3)
    assert (value[:, 0].tolist(), value.dtype, mask.all()) == ([2, 9, 4], "f4", True)
    with pytest.raises(ValueError, match="final_values"):
        returns.bootstrap(values, no, cut, autoreset="Disabled")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_masked_gae_skips_holes(dtype):
    reward = np.array([[0, 9, 8, 9], [1, 1, 1, 1]], dtype)
    value = np.array([[1, np.nan, 4, np.inf], [0, 0, 0, 0]], dtype)
    mask = np.array([[1, 0, 1, 0], [0, 0, 0, 0]])
    got = returns.masked_gae(reward, value, mask, gamma=0.5, lam=0.5)
    assert (got.tolist(), got.dtype) == ([[2, 0, 4, 0], [0, 0, 0, 0]], dtype)
    across = returns.masked_gae(reward.T, value.T, mask.T, gamma=0.5, lam=0.5, axis=0)
    assert across.T.tolist() == got.tolist()


@pytest.mark.parametrize(
    "ids",
    [[7, -3], [2**63 + 1, 2**63], [2**63, -(2**63)], [2**70, 2**70 + 1], ["a", "b"], ["1", 1]],
)
def test_groups_have_any_ids(ids):
    got = returns.group_advantages([1, 10, 3, 30], ids * 2, method="Dr. GRPO")
    assert got.tolist() == [-1, -10, 1, 10]


def test_group_advantages():
    reward, group = np.array([1, 3, 5, *[0.1] * 7, 9], "f4"), [0] * 3 + [1] * 7 + [2]
    for method, far in [("grpo", 0.5), ("dr_grpo", 2), ("rloo", 3)]:
        got = returns.group_advantages(reward, group, method=method, epsilon=2)
        assert (got.tolist(), got.dtype) == ([-far, 0, far] + [0] * 8, "f4")
    assert returns.group_advantages([], []).shape == (0,)
    with pytest.raises(ValueError, match=r"`method`.*rloo"):
        returns.group_advantages(reward, group, method="ppo")
    with pytest.raises(TypeError, match="`group`"):
        returns.group_advantages(group, reward)
    with pytest.raises(ValueError, match="`group`"):
        returns.group_advantages(reward, group[1:])


def test_masked_whiten():
    got = returns.masked_whiten([[1, np.nan], [3, 5]], [[1, 0], [1, 1]], epsilon=12)
    assert got.tolist() == [[-0.5, 0], [0, 0.5]]
