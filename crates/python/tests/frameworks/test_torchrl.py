"""Ours and TorchRL's own buffers get the same tensordicts, and must be able to sample the same."""

import copy
import io
import threading

import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from tensordict.nn import TensorDictSequential
from torchrl.checkpoint import Checkpoint
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import (
    LazyTensorStorage,
    SliceSampler,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
)
from torchrl.envs import Compose, GymEnv, InitTracker, SerialEnv, StepCounter, TransformedEnv
from torchrl.modules import EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate
from torchrl.trainers import ReplayBufferTrainer, Trainer
from torchrl.trainers.algorithms import DQNTrainer

from stepwell import Prioritized
from stepwell.torchrl import ReplayBuffer

pytestmark = pytest.mark.filterwarnings("ignore::Warning:torchrl", "ignore:.*(experimental|legacy)")

PRIORITIZED = Prioritized(0.7, beta=0.5, epsilon=1e-8)


def cartpole():
    return TransformedEnv(GymEnv("CartPole-v1"), Compose(StepCounter(14), InitTracker()))


def collect(env, frames, batches):
    """A collector's batches, with a number for each step under `id`."""
    torch.manual_seed(0)
    env.set_seed(0)
    collector = Collector(env, None, frames_per_batch=frames, total_frames=frames * batches)
    collected = [batch.clone() for batch in collector]
    for number, batch in enumerate(collected):
        batch["id"] = (number * frames + torch.arange(frames)).reshape(batch.shape)
    return collected


@pytest.fixture(scope="module")
def single():
    return collect(cartpole(), 20, 4)


@pytest.fixture(scope="module")
def several():
    return collect(SerialEnv(3, cartpole), 30, 3)


def fill(buffer, batches):
    for batch in batches:
        buffer.extend(batch.clone())
    return buffer


def everything(buffer, length=1, draws=1500):
    """Each distinct step or slice of a large sample, in the order of the ids."""
    rows = buffer.sample(draws * length).exclude("index").reshape(-1, length)
    first = {id: row for row, id in enumerate(rows["id"][:, 0].tolist())}
    return rows[[first[id] for id in sorted(first)]]


def assert_same(got, expected):
    assert got.shape == expected.shape
    torch.testing.assert_close(got.to_dict(), expected.to_dict(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("share_observations", [True, False])
@pytest.mark.parametrize("capacity", [50, 1000])
@pytest.mark.parametrize("order", ["single", "several", "shuffled"])
def test_uniform(order, capacity, share_observations, single, several):
    shuffled = [batch[torch.randperm(20)] for batch in single]
    batches = {"single": single, "several": several, "shuffled": shuffled}[order]
    ours = fill(ReplayBuffer(capacity, share_observations=share_observations), batches)
    theirs = TensorDictReplayBuffer(storage=LazyTensorStorage(capacity))
    fill(theirs, [batch.reshape(-1) for batch in batches])
    assert (len(ours), ours.write_count) == (len(theirs), theirs.write_count)
    assert_same(everything(ours), everything(theirs))


def test_prioritized(single):
    ours = ReplayBuffer(1000, selector=PRIORITIZED, seed=0)
    theirs = TensorDictPrioritizedReplayBuffer(alpha=0.7, beta=0.5, storage=LazyTensorStorage(1000))
    for buffer in (ours, theirs):
        sample = fill(buffer, single[:2]).sample(1000)
        sample["td_error"] = (sample["id"] % 5 + 1.0)[:, None]
        buffer.update_tensordict_priority(sample)
        fill(buffer, single[2:])  # These enter at the largest so far.
    assert_same(everything(ours, draws=4000), everything(theirs, draws=4000))
    shares = [(buffer.sample(20_000)["id"] < 40).float().mean().item() for buffer in (ours, theirs)]
    assert shares[0] == pytest.approx(shares[1], abs=0.025) and shares[0] < 0.45


def test_priorities_that_come_with_the_steps(single):
    batches = [batch.clone().set("td_error", batch["id"] % 3 + 0.5) for batch in single]
    ours = fill(ReplayBuffer(1000, selector=PRIORITIZED, seed=0), batches)
    theirs = TensorDictPrioritizedReplayBuffer(alpha=0.7, beta=0.5, storage=LazyTensorStorage(1000))
    assert_same(everything(ours, draws=4000), everything(fill(theirs, batches), draws=4000))


@pytest.mark.parametrize("share_observations", [True, False])
@pytest.mark.parametrize("calls", ["single", "several", "add", "no_ids"])
def test_slices(calls, share_observations, single, several):
    no_ids = [batch.exclude("collector") for batch in single]
    batches = {"single": single, "no_ids": no_ids}.get(calls, several)
    ours = ReplayBuffer(900, slice_len=4, share_observations=share_observations)
    if calls == "add":
        for step in torch.cat(batches, dim=1).unbind(1):
            ours.add(step)
    else:
        fill(ours, batches)
    storage = LazyTensorStorage(900, ndim=batches[0].ndim)
    theirs = TensorDictReplayBuffer(storage=storage, sampler=SliceSampler(slice_len=4))
    assert_same(everything(ours, 4), everything(fill(theirs, batches), 4))


def test_a_slice_gets_the_largest_priority_of_its_steps(single):
    buffer = fill(ReplayBuffer(1000, slice_len=4, selector=Prioritized(1.0), seed=0), single)
    sample = buffer.sample(4000)
    sample["td_error"] = (sample["id"] == 5).float()
    buffer.update_tensordict_priority(sample)
    assert everything(buffer, 4)["id"][:, 0].tolist() == [2, 3, 4, 5]


def test_strings_bfloat16_nan_and_groups_of_agents():
    def observation(first):
        times = torch.arange(first, first + 6.0)
        agents = TensorDict(position=times.view(6, 1, 1).expand(6, 2, 3), batch_size=[6, 2])
        return TensorDict(
            latent=times.bfloat16(),
            blind=torch.full((6,), torch.nan),
            room=NonTensorStack(*(f"room {time:.0f}" for time in times)),
            agents=agents,
            batch_size=[6],
        )

    steps = observation(0).update({"next": observation(1), "id": torch.arange(6)})
    steps["task"] = NonTensorData("stack the cups", batch_size=[6])
    for name in ("weight", "mask", "is_first", "step_id"):  # The replay's own names are not taken.
        steps[name] = torch.arange(6)
    buffer = fill(ReplayBuffer(10, slice_len=6, compress="agents"), [steps])
    sample = buffer.sample(6)
    assert sample["agents"].shape == sample["next", "agents"].shape == (6, 2)
    for key in steps.keys(True, True):
        torch.testing.assert_close(sample[key], steps[key], rtol=0, atol=0, equal_nan=True)
    assert list(sample["task"]) == ["stack the cups"] * 6
    assert list(sample["next", "room"]) == [f"room {time}" for time in range(1, 7)]


def test_an_observation_is_stored_once():
    frames = torch.randint(256, (201, 32, 32), dtype=torch.uint8)
    steps = TensorDict({"pixels": frames[:-1], ("next", "pixels"): frames[1:]}, [200])
    buffer = fill(ReplayBuffer(200), steps.split(10))
    assert buffer.state_dict()["replay"].nbytes < 1.2 * frames.nbytes


def test_mistakes(single):
    buffer = ReplayBuffer(100, slice_len=30)
    with pytest.raises(RuntimeError, match="batch_size"):
        buffer.sample()
    with pytest.raises(RuntimeError, match="no trajectory of 30"):
        fill(buffer, single).sample(30)
    with pytest.raises(ValueError, match="multiple of 30"):
        buffer.sample(31)
    with pytest.raises(ValueError, match="use `add`"):
        buffer.extend(single[0][0])
    with pytest.raises(TypeError, match="TensorDictBase"):
        buffer.extend({"observation": torch.zeros(3)})
    with pytest.raises(KeyError, match="action"):
        buffer.extend(single[0].exclude("action"))
    with pytest.raises(ValueError, match="slice_len"):
        ReplayBuffer(100).load_state_dict(buffer.state_dict())
    assert len(buffer) == buffer.write_count == 80
    buffer.empty()
    assert len(buffer) == buffer.write_count == 0
    assert len(fill(buffer, single[1:2])) == 20


def test_waiting_for_another_thread(single):
    buffer = ReplayBuffer(100, batch_size=5)
    with pytest.raises(TimeoutError):
        buffer.sample(wait=True, timeout=0.01)
    threading.Timer(0.05, fill, [buffer, single]).start()
    assert len(buffer.sample(wait=True)) == 5


@pytest.mark.parametrize("way", ["deepcopy", "state_dict", "dumps"])
def test_a_copy_gives_the_same_batches(way, single, tmp_path):
    buffer = fill(ReplayBuffer(50, batch_size=8, selector=PRIORITIZED), single[:3])
    buffer.update_priority(buffer.sample()["index"], 3.0)
    copied = ReplayBuffer(50, batch_size=8, selector=PRIORITIZED)
    if way == "deepcopy":
        copied = copy.deepcopy(buffer)
    elif way == "dumps":
        buffer.dumps(tmp_path / "saved")
        copied.loads(tmp_path / "saved")
    else:
        torch.save(buffer.state_dict(), file := io.BytesIO())
        copied.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_same(copied.sample(), buffer.sample())
    assert_same(everything(fill(copied, single[3:])), everything(fill(buffer, single[3:])))
    assert copied.write_count == 80


@pytest.mark.parametrize("extend_buffer", [True, False])
def test_a_collector_fills_it(extend_buffer):
    buffer = ReplayBuffer(100, slice_len=3)
    options = {"frames_per_batch": 20, "total_frames": 40, "extend_buffer": extend_buffer}
    list(Collector(SerialEnv(2, cartpole), None, replay_buffer=buffer, **options))
    counts = buffer.sample(300)["step_count"].reshape(100, 3)
    assert len(buffer) == 40 and (counts.diff() == 1).all()


def test_a_collector_with_worker_processes_is_refused():
    with pytest.raises(NotImplementedError, match="extend"):
        MultiSyncCollector([cartpole], None, frames_per_batch=10, replay_buffer=ReplayBuffer(10))


def dqn(frames):
    """What both kinds of trainer take."""
    torch.manual_seed(0)
    env = cartpole()
    actor = QValueActor(torch.nn.Linear(4, 2), in_keys=["observation"], spec=env.action_spec)
    policy = TensorDictSequential(actor, EGreedyModule(env.action_spec))
    loss = DQNLoss(actor, action_space=env.action_spec, delay_value=True)
    return {
        "collector": Collector(env, policy, frames_per_batch=20, total_frames=frames),
        "total_frames": frames,
        "frame_skip": 1,
        "optim_steps_per_batch": 4,
        "loss_module": loss,
        "optimizer": torch.optim.Adam(loss.parameters(), 0.01),
        "progress_bar": False,
    }


def test_the_trainer_and_its_hook():
    buffer, trainer = ReplayBuffer(1000, selector=PRIORITIZED), Trainer(**dqn(60))
    ReplayBufferTrainer(buffer, batch_size=16).register(trainer)
    before = [own.clone() for own in trainer.loss_module.value_network_params.values(True, True)]
    trainer.train()
    after = trainer.loss_module.value_network_params.values(True, True)
    assert not any(map(torch.equal, before, after))
    assert len(buffer) == 60 and len(buffer.sample(200)["priority_weight"].unique()) > 10


def test_the_dqn_trainer_and_its_checkpoint(tmp_path):
    def trainer():
        options = dqn(60)
        return DQNTrainer(
            **options,
            replay_buffer=ReplayBuffer(1000, batch_size=16, selector=PRIORITIZED),
            target_net_updater=SoftUpdate(options["loss_module"], eps=0.9),
            greedy_module=options["collector"].policy[1],
            enable_logging=False,
            checkpoint=Checkpoint(),
            save_trainer_file=tmp_path / "run",
        )

    first = trainer()
    first.train()
    second = trainer().load_from_file(tmp_path / "run")
    assert len(second.replay_buffer) == 60
    assert_same(second.replay_buffer.sample(), first.replay_buffer.sample())
