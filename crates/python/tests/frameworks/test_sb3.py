"""Ours and SB3's own buffers get the same calls and the same seed, and must give the same bits."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from stepwell import Spill
from stepwell.sb3 import ReplayBuffer

VECTOR = spaces.Box(-9, 9, (3,), np.float32)
OBSERVATIONS = {
    "box": VECTOR,
    "float64": spaces.Box(-9, 9, (2, 2), np.float64),
    "discrete": spaces.Discrete(1000),
    "multi_discrete": spaces.MultiDiscrete([7, 9]),
    "multi_binary": spaces.MultiBinary(5),
    "dict": spaces.Dict({"arm/joints": VECTOR, "next": spaces.Discrete(9), "reward": VECTOR}),
}
ACTIONS = {"discrete": spaces.Discrete(3), "float64": spaces.Box(-1, 1, (2,), np.float64)}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Noise(gymnasium.Env):
    """Random observations. Episodes terminate at random, or are cut after 7 steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy([observation_space, action_space])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward, terminated = self.np_random.normal(0, 3), self.np_random.random() < 0.15
        return self.observation_space.sample(), reward, terminated, self.steps == 7, {}


def noise(observations=VECTOR, actions=ACTIONS["discrete"], count=3, wrap=lambda env: env):
    env = DummyVecEnv([lambda: wrap(Noise(observations, actions))] * count)
    env.seed(0)
    env.action_space.seed(0)
    return env


def pair(env, size=60, *, theirs=None, **ours):
    """Our buffer, and the one that SB3 would choose."""
    theirs = theirs or {}
    kind = buffers.NStepReplayBuffer if "n_steps" in theirs else buffers.ReplayBuffer
    if isinstance(env.observation_space, spaces.Dict):
        kind = buffers.DictReplayBuffer
    arguments = (size, env.observation_space, env.action_space, "cpu", env.num_envs)
    return ReplayBuffer(*arguments, **theirs, **ours), kind(*arguments, **theirs)


def play(env, targets, steps, obs=None):
    """Adds as SB3 does. Unless given `obs`, it first resets, as a second `learn` does."""
    obs = env.reset() if obs is None else obs
    for _ in range(steps):
        action = np.array([env.action_space.sample() for _ in range(env.num_envs)])
        returned, reward, done, infos = env.step(action)
        after = copy.deepcopy(returned)
        for row in np.flatnonzero(done):
            final = infos[row]["terminal_observation"]
            for key in final if isinstance(final, dict) else [...]:
                after[key][row] = final[key]
        for buffer in targets:
            buffer.add(obs, after, action, reward, done, infos)
        obs = returned
    return obs


def assert_same(ours, theirs, env=None):
    """The batch is large enough to have every transition."""
    samples = []
    for buffer in (ours, theirs):
        np.random.seed(1)
        samples.append(buffer.sample(600, env))
    assert type(samples[0]) is type(samples[1])
    torch.testing.assert_close(samples[0]._asdict(), samples[1]._asdict(), rtol=0, atol=0)
    assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())


def assert_same_throughout(env, ours, theirs, normalizer=None):
    """While they fill, after they wrap, after a reset of the environments, and one of their own."""
    obs = None
    for steps in (1, 1, 9, 9, 1, 30):
        obs = play(env, [ours, theirs], steps, obs)
        assert_same(ours, theirs, normalizer)
    obs = play(env, [ours, theirs], 4)
    assert_same(ours, theirs, normalizer)
    np.testing.assert_array_equal(ours.dones, theirs.dones, strict=True)
    ours.reset()
    theirs.reset()
    play(env, [ours, theirs], 5, obs)
    assert_same(ours, theirs, normalizer)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_every_kind_of_space(observations, actions, count):
    env = noise(OBSERVATIONS[observations], ACTIONS[actions], count)
    assert_same_throughout(env, *pair(env, 20 * count + 1))


@pytest.mark.parametrize("normalizes", [False, True])
@pytest.mark.parametrize("handles_timeouts", [False, True])
@pytest.mark.parametrize("look_ahead", [{}, {"n_steps": 3, "gamma": 0.9}, {"n_steps": 25}])
def test_time_limits_n_step_returns_and_normalizing(look_ahead, handles_timeouts, normalizes):
    env, normalizer = noise(), None
    if normalizes:
        normalizer = VecNormalize(noise(), clip_reward=0.5)
        play(normalizer, [], 20)
    options = {"handle_timeout_termination": handles_timeouts, **look_ahead}
    assert_same_throughout(env, *pair(env, theirs=options), normalizer)


def test_normalizing_some_keys_of_a_dict():
    env = noise(OBSERVATIONS["dict"])
    normalizer = VecNormalize(noise(OBSERVATIONS["dict"]), norm_obs_keys=["arm/joints"])
    play(normalizer, [], 20)
    assert_same_throughout(env, *pair(env), normalizer)


def test_unrelated_transitions_and_a_buffer_of_one_slot():
    env = noise()
    for size in (2, 60):
        ours, theirs = pair(env, size, theirs={"n_steps": 2})
        for _ in range(30):
            play(env, [ours, theirs], 1)
            assert_same(ours, theirs)


STACKED = {
    "last": lambda: VecFrameStack(noise(image(8, 8, 1)), 4),
    "first": lambda: VecFrameStack(noise(image(3, 8, 8)), 4),
    "long_axis": lambda: VecFrameStack(noise(image(4, 5)), 4, "last"),
    "vector": lambda: VecFrameStack(noise(), 4),
    "dict": lambda: VecFrameStack(noise(spaces.Dict(eye=image(1, 8, 8), arm=VECTOR)), 4),
    "gymnasium": lambda: noise(
        image(8, 8), wrap=lambda env: gymnasium.wrappers.FrameStackObservation(env, 4)
    ),
}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", STACKED)
def test_frame_stacks(kind, compress):
    env = STACKED[kind]()
    look_ahead = {} if kind == "dict" else {"n_steps": 3}
    assert_same_throughout(env, *pair(env, theirs=look_ahead, frame_stack=4, compress=compress))


def test_a_frame_is_stored_once(tmp_path):
    env = VecFrameStack(noise(image(1, 32, 32)), 4)
    ours, theirs = pair(env, 900, frame_stack=4, spill=Spill(tmp_path, 1e8))
    play(env, [ours, theirs], 300)
    assert_same(ours, theirs)
    assert ours.replay.spec["obs"][0] == (1, 32, 32)
    assert len(pickle.dumps(ours)) < len(pickle.dumps(theirs)) / 5


def test_what_is_not_a_stack_is_refused_and_changes_nothing():
    with pytest.raises(ValueError, match=r"`obs` has shape \[3\]"):
        pair(noise(), frame_stack=4)
    for env in (noise(image(4, 8, 8)), VecFrameStack(noise(image(1, 8, 8)), 8)):
        ours, _ = pair(env, frame_stack=4)
        with pytest.raises(ValueError, match="not such a stack"):
            play(env, [ours], 1)
        assert ours.size() == len(ours.replay) == 0

    env = STACKED["first"]()
    ours, theirs = pair(env, frame_stack=4)
    obs = play(env, [ours, theirs], 2)
    other = STACKED["first"]()
    with pytest.raises(ValueError, match="neither goes on"):
        play(other, [ours], 1, play(other, [], 3))
    play(env, [ours, theirs], 5, obs)
    assert_same(ours, theirs)


def test_hindsight_and_bad_arguments_are_refused():
    def make(**options):
        DQN("MlpPolicy", noise(), replay_buffer_class=ReplayBuffer, replay_buffer_kwargs=options)

    with pytest.raises(NotImplementedError, match="HER"):
        make(n_sampled_goal=4, goal_selection_strategy="future")
    with pytest.raises(TypeError, match="framestack"):
        make(framestack=4)
    for name in ("n_steps", "frame_stack"):
        with pytest.raises(ValueError, match=name):
            make(**{name: 0})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
@pytest.mark.parametrize("steps", [0, 5, 33])
def test_a_copy_goes_on_in_the_middle_of_episodes(steps, duplicate):
    env = STACKED["last"]()
    ours, theirs = pair(env, theirs={"n_steps": 3}, frame_stack=4, compress=True)
    obs = play(env, [ours, theirs], steps)
    copied = duplicate(ours)
    play(env, [ours, copied, theirs], 6, obs)
    assert_same(copied, theirs)
    assert_same(ours, theirs)


def train(algorithm, make_env, path, policy="MlpPolicy", **options):
    """Learns, and learns again after a load, and again without a reset. Returns the weights."""
    small = {"buffer_size": 50, "learning_starts": 10, "batch_size": 8, "train_freq": 4}
    model = algorithm(
        policy, make_env(), seed=3, policy_kwargs={"net_arch": [8]}, **small, **options
    )
    model.learn(40)
    model.save_replay_buffer(path)
    model.replay_buffer = None
    model.load_replay_buffer(path)
    model.learn(40).learn(20, reset_num_timesteps=False)
    return model.policy.state_dict()


@pytest.mark.parametrize(
    ("algorithm", "make_env", "theirs", "ours"),
    [
        (DQN, lambda: "CartPole-v1", {}, {}),
        (DQN, lambda: noise(OBSERVATIONS["discrete"]), {"n_steps": 3}, {"n_steps": 3}),
        (SAC, lambda: VecNormalize(noise(VECTOR, ACTIONS["float64"])), {}, {}),
        (TD3, lambda: "Pendulum-v1", {"n_steps": 2}, {"n_steps": 2, "gamma": 0.99}),
        (DDPG, lambda: noise(OBSERVATIONS["dict"], VECTOR), {}, {"compress": True}),
        (DQN, lambda: VecFrameStack(noise(image(36, 36, 1)), 4), {}, {"frame_stack": 4}),
    ],
)
def test_training_gives_the_same_weights(algorithm, make_env, theirs, ours, tmp_path):
    is_dict = isinstance(getattr(make_env(), "observation_space", None), spaces.Dict)
    policy = (
        "MultiInputPolicy" if is_dict else "CnnPolicy" if "frame_stack" in ours else "MlpPolicy"
    )
    expected = train(algorithm, make_env, tmp_path / "theirs", policy, **theirs)
    options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": ours}
    got = train(algorithm, make_env, tmp_path / "ours", policy, **options)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_optimizing_memory_changes_nothing(tmp_path):
    expected = train(DQN, noise, tmp_path / "theirs")
    options = {"replay_buffer_class": ReplayBuffer, "optimize_memory_usage": True}
    got = train(DQN, noise, tmp_path / "ours", **options)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_saved_model_makes_this_buffer_again(tmp_path):
    options = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": {"n_steps": 2}}
    DQN("MlpPolicy", noise(), buffer_size=30, **options).learn(9).save(tmp_path / "model")
    buffer = DQN.load(tmp_path / "model", noise()).replay_buffer
    assert (type(buffer), buffer.n_steps, buffer.size()) == (ReplayBuffer, 2, 0)
