"""Every test runs on each backend that is here. CPU tensors stand in for those of a device that
has no kernel of ours, and, if `STEPWELL_EMULATED_CUDA` says that the driver is the emulator, whose
memory is the host's, for CUDA ones.
"""

import functools
import inspect
import os

import numpy as np
import pytest

from stepwell import returns

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx

import stepwell.torch as ours
from stepwell.torch import _cuda, _operators

BACKENDS = ["cpu", "torch"]
BACKENDS += ["cuda"] * torch.cuda.is_available()
BACKENDS += ["emulated"] * ("STEPWELL_EMULATED_CUDA" in os.environ)
ESTIMATORS = [name for name in ours.__all__ if "cumsum" not in name]

both = pytest.mark.parametrize("name", ["discounted_cumsum_left", "discounted_cumsum_right"])
every = pytest.mark.parametrize("name", ESTIMATORS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# What torch makes of an operator does not depend on whose code runs in it.
on_real_devices = pytest.mark.parametrize(
    "device", [own for own in BACKENDS if own in ("cpu", "cuda")], indirect=True
)


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "torch":
        monkeypatch.setattr(_operators, "backend", lambda _: "torch")
    if request.param == "emulated":
        monkeypatch.setattr(_operators, "backend", lambda _: "cuda")
        monkeypatch.setattr(_cuda, "_kernels_and_stream", lambda _: (_cuda._kernels(0), 0))
    return "cuda" if request.param == "cuda" else "cpu"


def arguments(name, shape, device, dtype=torch.float32, **settings):
    """Random tensors in the order of the estimator's signature, and the settings that it takes."""
    parameters = inspect.signature(getattr(ours, name)).parameters

    def tensor(key):
        if key == "group":
            return torch.randint(-9, 9, shape, device=device) * 2**58
        if key in _operators.FLAGS:
            return torch.rand(shape, device=device) < (0.6 if key == "mask" else 0.1)
        return torch.randn(shape, dtype=dtype, device=device)

    keys = [key for key, own in parameters.items() if own.kind != own.KEYWORD_ONLY]
    settings = {"gamma": 0.9, "lam": 0.8, "n": 6} | settings
    return [*map(tensor, keys)], {key: own for key, own in settings.items() if key in parameters}


def assert_as_numpy(name, tensors, settings, got=None):
    def array(x):
        return x.numpy(force=True) if isinstance(x, torch.Tensor) else x

    expected = getattr(returns, name)(
        *map(array, tensors), **{k: array(v) for k, v in settings.items()}
    )
    got = getattr(ours, name)(*tensors, **settings) if got is None else got
    if not isinstance(got, tuple):
        got, expected = [got], [expected]
    for own, wanted in zip(got, expected, strict=True):
        assert not own.requires_grad
        wanted = torch.from_numpy(wanted).to(tensors[0].device)
        bound = 1e-5 if wanted.dtype == torch.float32 else 1e-11
        torch.testing.assert_close(own, wanted, atol=bound, rtol=bound, equal_nan=True)


@both
@pytest.mark.parametrize("gamma", [0.9, [0.9], [0.9, 0.2, 0.5]])
def test_gradients(name, gamma, device):
    options = {"dtype": torch.float64, "device": device, "requires_grad": True}
    x, gamma = torch.randn(3, 5, **options), torch.tensor(gamma, **options)
    assert torch.autograd.gradcheck(getattr(ours, name), (x, gamma))
    assert torch.autograd.gradgradcheck(getattr(ours, name), (x, gamma), fast_mode=True)
    assert torch.autograd.gradcheck(getattr(ours, name), (x, 0.7), fast_mode=True)


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1,), (8, 33), (2, 3, 700), (0, 4), (4, 0)])
def test_sums(name, dtype, shape, device):
    x = torch.randn(shape[::-1], dtype=dtype, device=device).permute(*reversed(range(len(shape))))
    expected = getattr(returns, name)(x.double().cpu().numpy(), 0.99)
    y = getattr(ours, name)(x.requires_grad_(), 0.99)
    torch.testing.assert_close(y, torch.from_numpy(expected).to(device, dtype))
    y.add_(1).sum().backward()
    assert x.grad.shape == shape


def test_a_negative_view_is_summed_as_it_reads(device):
    x = torch.complex(*torch.ones(2, 1, device=device)).conj().imag
    assert x.is_neg() and ours.discounted_cumsum_left(x, 0.5).tolist() == [-1]


@every
@pytest.mark.parametrize(
    ("shape", "axis"), [((6, 7, 8), 0), ((6, 7, 8), 1), ((6, 7, 8), -1), ((300, 3), 0), ((0, 2), 0)]
)
def test_estimators_agree_with_numpy(name, shape, axis, device):
    tensors, settings = arguments(name, shape, device, axis=axis)
    tensors[0].requires_grad_()
    assert_as_numpy(name, tensors, settings)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if "masked" not in name])
def test_a_nan_stays_in_its_episode_or_group(name, device):
    tensors, settings = arguments(name, (40, 3), device, torch.float64)
    tensors[0][30, 1] = torch.nan
    assert_as_numpy(name, tensors, settings)


@pytest.mark.parametrize("name", ["gae", "lambda_returns", "n_step_returns", "vtrace", "retrace"])
def test_discounts_and_flags_as_numbers(name, device):
    discount = torch.rand(33, 4, device=device).round(decimals=1)
    tensors, settings = arguments(name, (33, 4), device, discount=discount, c_clip=1.5, n=100)
    terminated = next(i for i, own in enumerate(tensors) if own.dtype == torch.bool)
    tensors[terminated + 1] = tensors[terminated + 1].float()
    assert_as_numpy(name, tensors, settings)
    tensors[terminated] = None
    assert_as_numpy(name, tensors, settings)


@pytest.mark.parametrize("name", ["masked_gae", "masked_whiten"])
def test_nothing_masked_reaches_a_result(name, device):
    (*floats, mask), settings = arguments(name, (3, 50), device)
    clean = getattr(ours, name)(*floats, mask, **settings)
    poisoned = [own.masked_fill(~mask, torch.nan) for own in floats]
    assert torch.equal(getattr(ours, name)(*poisoned, mask.long(), **settings), clean)
    assert clean[mask].all() and not clean[~mask].any()


@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "rloo"])
def test_equal_rewards_and_groups_of_one_give_zero(method, device):
    reward = torch.tensor([0.1, 5, 0.1, 1, 0.1, 0], dtype=torch.float64, device=device)
    group = ["a", "alone", "a", "b", "a", "b"]
    advantage = ours.group_advantages(reward, group, method=method, epsilon=0)
    assert advantage.nonzero().flatten().tolist() == [3, 5]
    assert_as_numpy("group_advantages", [reward, group], {"method": method})
    right = torch.tensor([True, False], device=device)
    assert ours.group_advantages(right, np.zeros(2, int), method="rloo").tolist() == [1, -1]


@pytest.mark.parametrize("mask", [[1, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
def test_whitening_equal_entries_gives_zero(mask, device):
    x = torch.tensor([0.1, 0.1, 0.1, 7], dtype=torch.float64, device=device)
    assert not ours.masked_whiten(x, torch.tensor(mask, device=device), epsilon=0).any()


def traced(function, tensors):
    """The function as each of torch's tracers records it."""

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    torch.compiler.reset()
    yield make_fx(lambda *own: function(*own))(*tensors)
    yield torch.export.export(Module(), tuple(tensors)).module()
    yield torch.compile(lambda *own: function(*own), fullgraph=True, backend="aot_eager")


@on_real_devices
@every
def test_traced_estimators_work_on_other_inputs(name, device):
    (examples, settings), (tensors, _) = (arguments(name, (9, 4), device) for _ in range(2))
    for function in traced(functools.partial(getattr(ours, name), **settings), examples):
        assert_as_numpy(name, tensors, settings, function(*tensors))


@on_real_devices
@both
def test_traced_sums_have_gradients(name, device):
    def inputs():
        return [torch.rand(shape, device=device, requires_grad=True) for shape in ((3, 9), (3,))]

    def with_gradients(y):
        return y, torch.autograd.grad(y.square().sum(), tensors)

    tensors = inputs()
    expected = with_gradients(getattr(ours, name)(*tensors))
    for function in traced(getattr(ours, name), inputs()):
        torch.testing.assert_close(with_gradients(function(*tensors)), expected)


@on_real_devices
@every
def test_vmap_of_an_estimator_is_a_loop(name, device):
    (first, *others), settings = arguments(name, (9, 3, 4), device)
    others = [own[:, 0] for own in others]
    function = functools.partial(getattr(ours, name), **settings)
    got = torch.vmap(function, in_dims=(1, *[None] * len(others)))(first, *others)
    for i in range(3):
        member = tuple(own[i] for own in got) if isinstance(got, tuple) else got[i]
        assert_as_numpy(name, [first[:, i], *others], settings, member)


@on_real_devices
@both
def test_function_transforms_of_the_sums(name, device):
    def loss(x, gamma):
        return getattr(ours, name)(x, gamma).square().sum()

    x, gamma = (torch.rand(shape, device=device, requires_grad=True) for shape in ((3, 9), (3,)))
    expected = torch.autograd.grad(loss(x, gamma), (x, gamma))
    grad = functools.partial(torch.func.grad, argnums=(0, 1))
    torch.compiler.reset()
    for function in [
        grad(loss),
        torch.vmap(grad(loss)),
        grad(lambda *own: torch.vmap(loss)(*own).sum()),
        lambda *own: torch.autograd.grad(torch.vmap(loss)(*own).sum(), own),
        torch.compile(grad(loss), fullgraph=True, backend="aot_eager"),
    ]:
        torch.testing.assert_close(function(x, gamma), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("is_grad_enabled", [True, False])
def test_forward_mode_is_refused(is_grad_enabled):
    x = torch.ones(3)
    with torch.set_grad_enabled(is_grad_enabled), pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda x: ours.discounted_cumsum_left(x, 0.5), (x,), (x,))


@on_real_devices
@pytest.mark.parametrize("name", _operators.ESTIMATORS)
def test_opcheck_of_the_estimators(name, device):
    calls = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if getattr(function, "namespace", None) == "stepwell":
                calls.append((function, args, kwargs))
            return function(*args, **kwargs or {})

    tensors, settings = arguments(name, (9, 4), device)
    with Recorder():
        getattr(ours, name)(*(own.T for own in tensors), **settings)
    [call] = calls
    torch.library.opcheck(*call)


@on_real_devices
def test_opcheck_of_the_sums(device):
    x = torch.randn(9, 3, device=device).T.requires_grad_()
    gammas = torch.rand(3, dtype=torch.float64, device=device, requires_grad=True)
    torch.library.opcheck(torch.ops.stepwell.discounted_cumsum, (x, None, 0.5, True))
    torch.library.opcheck(torch.ops.stepwell.discounted_cumsum, (x, gammas, 0.0, False))
    constants = (x.detach(), x.detach() + 1, gammas.detach(), True)
    torch.library.opcheck(torch.ops.stepwell.discounted_cumsum_grad, constants)


@needs_gpu
@every
def test_a_cuda_graph_replays_on_new_values(name):
    """Both layouts need scratch memory, and the later, larger call must not free the graph's."""
    (tensors, settings), (fresh, _) = (arguments(name, (5000, 8), "cuda", axis=0) for _ in range(2))
    getattr(ours, name)(*tensors, **settings)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = getattr(ours, name)(*tensors, **settings)
        sums = ours.discounted_cumsum_left(tensors[0].flatten(), 0.9)
    ours.discounted_cumsum_left(torch.ones(10**6, device="cuda"), 0.9)
    graph.replay()
    for tensor, values in zip(tensors, fresh, strict=True):
        tensor.copy_(values)
    graph.replay()
    assert_as_numpy(name, fresh, settings, got)
    assert_as_numpy("discounted_cumsum_left", [fresh[0].flatten(), 0.9], {}, sums)


def test_the_meta_device_gives_shapes():
    x = torch.ones(2, 3, device="meta")
    for y in ours.discounted_cumsum_left(x, 0.5), ours.gae(x, x, x, x > 1, x > 1, gamma=1, lam=1):
        assert y.is_meta and y.shape == x.shape


def test_bad_arguments_are_named(device):
    x = torch.ones(2, 3, device=device)
    steps, never = (x, x, x > 1, x > 1), x > 1
    for call, error, word in [
        (lambda: ours.discounted_cumsum_left([1.0], 0.5), TypeError, "input"),
        (lambda: ours.discounted_cumsum_left(x.long(), 0.5), TypeError, "input"),
        (lambda: ours.discounted_cumsum_left(x, 1.5), ValueError, "gamma"),
        (lambda: ours.discounted_cumsum_left(x, torch.ones(3)), ValueError, "gamma"),
        (lambda: ours.gae(x, x, x[0], never, never, gamma=1, lam=1), ValueError, "next_value"),
        (lambda: ours.gae(x, x, x, None, never, gamma=1, lam=1), TypeError, "discount"),
        (lambda: ours.gae(x, *steps, gamma=1, lam=1, axis=2), ValueError, "axis"),
        (lambda: ours.lambda_returns(*steps, gamma=1, lam=2), ValueError, "lam"),
        (lambda: ours.n_step_returns(*steps, gamma=1, n=0), ValueError, "`n`"),
        (lambda: ours.vtrace(x, *steps, x, gamma=1, c_clip=-1), ValueError, "c_clip"),
        (lambda: ours.masked_gae(x, x, 2 * x, gamma=1, lam=1), ValueError, "mask"),
        (lambda: ours.group_advantages(x, x), TypeError, "group"),
        (lambda: ours.group_advantages(x, x.long(), method="ppo"), ValueError, "method"),
        (lambda: ours.masked_whiten(x, never, epsilon=-1), ValueError, "epsilon"),
    ]:
        with pytest.raises(error, match=word):
            call()
