"""SB3's ring of slots, over a replay.

SB3's own `sample` draws the slots, from NumPy's global generator. A slot's distance behind `pos` is
its step's age, and an environment and an age make a position in the replay. So with the same seed,
this buffer and SB3's give the same batches.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from stepwell._native import DiscontinuityError
from stepwell._options import Capacity, Spill
from stepwell._positions import Positions
from stepwell._replay import Replay
from stepwell._types import Array, Batch, whole
from stepwell._writers import VectorWriter
from stepwell.sb3._stacks import differs, fitting_stacks, newest_frame, possible_stacks

_HER_ARGUMENTS = {"env", "n_sampled_goal", "goal_selection_strategy", "copy_info_dict"}
_WRITER = "environments"
_TIMEOUT = "TimeLimit.truncated"
_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(bool)


class ReplayBuffer(buffers.ReplayBuffer):
    """In place of SB3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    SB3 passes the arguments up to `optimize_memory_usage`, which changes nothing here. Give the
    others in `replay_buffer_kwargs`.

    Args:
        handle_timeout_termination: Whether to bootstrap after a time limit.
        n_steps: The steps of an n-step return. SB3 does not pass on the model's own.
        gamma: The discount of those returns. SB3 does not pass that on either.
        frame_stack: The `n_stack` of your `VecFrameStack`. Each frame is then stored once, and
            an add fails unless the observations really are such stacks.
        compress: Compresses observations without loss.
        spill: Moves old steps to disk, to keep memory within a budget.

    Attributes:
        replay: The `stepwell.Replay` that holds the steps, for its `usage` and `stats`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        frame_stack: int = 1,
        compress: bool = False,
        spill: Spill | None = None,
        **unsupported: object,
    ) -> None:
        _refuse(unsupported)
        slots = max(whole(buffer_size, "buffer_size") // n_envs, 1)
        # The constructor in between would allocate SB3's arrays.
        buffers.BaseBuffer.__init__(self, slots, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = _positive(n_steps, "n_steps"), gamma
        self.frame_stack = _positive(frame_stack, "frame_stack")

        self._action_dtype = np.dtype(self._maybe_cast_dtype(action_space.dtype))
        self._action_shape, self._scalar_shape = (n_envs, self.action_dim), (n_envs,)
        self._observations = _observation_columns(observation_space, self.obs_shape)
        #: The same as `add` needs them, with the next observation's column and the environments.
        self._inputs = [
            (key, column, f"next/{column}", (n_envs, *shape), dtype)
            for key, column, shape, dtype in self._observations
        ]
        self._no_timeouts = np.zeros(n_envs, bool)
        #: For each column of stacks, the ways to stack its frames that fit all steps so far.
        self._stacks = {
            column: possible_stacks(column, shape, self.frame_stack)
            for _, column, shape, _ in self._observations
            if self.frame_stack > 1
        }
        #: The last add's `done`, and the stacks that it led to.
        self._ended, self._reached = np.ones(n_envs, bool), dict[str, Array]()
        self._adds = 0
        self.replay = Replay(
            capacity=Capacity(steps_per_writer=self._most_steps),
            roles={"terminated": "done"},
            compress=[column for _, column, _, _ in self._observations if compress],
            spill=spill,
        )
        self._open()

    @property
    def _most_steps(self) -> int:
        """Of each environment. The oldest stack needs the frames of steps before it."""
        return self.buffer_size + self.frame_stack - 1

    def _open(self) -> None:
        """Makes what a pickle cannot hold."""
        self._writer = self.replay.vector_writer(self.n_envs, "Disabled", _WRITER)
        self._make_readers()

    def _make_readers(self) -> None:
        stacks = {column: own[0] for column, own in self._stacks.items()}
        columns = [column for _, column, _, _ in self._observations]
        outcome = ["next", "done", "timeout"]
        self._transitions, self._outcomes, self._rewards = (
            self.replay.positions(keys, stack=stacks)
            for keys in (
                [*columns, "action", "reward", *outcome],
                outcome,
                ["reward", "done", "timeout"],
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"replay": self.replay._to_bytes()}
        return {
            name: own
            for name, own in state.items()
            if not isinstance(own, VectorWriter | Positions)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The next stacks still show the frames of the episodes in progress.
        self.replay = Replay._from_bytes(state["replay"], resume_writers=[_WRITER])
        self._open()

    @property
    def dones(self) -> Array:  # type: ignore[override]
        """A copy of the flags, as `[slot, environment]`.

        Under `optimize_memory_usage`, SB3 marks a step here before it overwrites that step's next
        observation. This buffer overwrites none, and so needs no mark.
        """
        dones = np.zeros((self.buffer_size, self.n_envs), np.float32)
        if filled := self.size():
            _, positions = self._locate(np.arange(filled)[:, None], np.arange(self.n_envs))
            dones[:filled] = self.replay.positions("done")[positions]["done"]
        return dones

    def add(
        self,
        obs: Array | dict[str, Array],
        next_obs: Array | dict[str, Array],
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        """Adds one step of every environment."""
        steps = {
            "action": _shaped(action, self._action_dtype, self._action_shape),
            "reward": _shaped(reward, _FLOAT, self._scalar_shape),
            "done": _shaped(done, _BOOL, self._scalar_shape),
            "timeout": self._no_timeouts,
        }
        for info in infos if self.handle_timeout_termination else ():
            if info.get(_TIMEOUT):
                steps["timeout"] = np.array([own.get(_TIMEOUT, False) for own in infos], bool)
                break
        for key, column, next_column, shape, dtype in self._inputs:
            steps[column] = _shaped(obs if key is None else obs[key], dtype, shape)
            steps[next_column] = _shaped(next_obs if key is None else next_obs[key], dtype, shape)

        if self._stacks:
            self._add_frames(steps)
        else:
            try:
                self._writer.add(steps)
            except DiscontinuityError:  # A second `learn` resets the environments without a word.
                self._writer.end_episodes(np.ones(self.n_envs, bool))
                self._writer.add(steps)
        self._adds += 1
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True

    def _add_frames(self, steps: dict[str, Array]) -> None:
        starts = self._ended.copy()
        for column, reached in self._reached.items():
            starts |= differs(steps[column], reached)
        stacks = {
            column: fitting_stacks(column, own, steps[column], steps[f"next/{column}"], starts)
            for column, own in self._stacks.items()
        }
        frames = {
            name: newest_frame(steps[name], own[0])
            for column, own in stacks.items()
            for name in (column, f"next/{column}")
        }
        self._writer.end_episodes(starts)
        self._writer.add(steps | frames)
        if stacks != self._stacks:
            self._stacks = stacks
            self._make_readers()
        self._ended = steps["done"].copy()
        self._reached = {column: steps[f"next/{column}"].copy() for column in stacks}

    def _locate(self, slots: Array, environments: Array) -> tuple[Array, Array]:
        """How many steps came after each, and its position in the replay."""
        held = min(self._adds, self._most_steps)
        ages = (self.pos - 1 - slots) % self.buffer_size
        return ages, environments * held + (held - 1) - ages

    def _get_samples(
        self, batch_inds: Array, env: VecNormalize | None = None
    ) -> ReplayBufferSamples:
        environments = np.random.randint(0, self.n_envs, len(batch_inds))
        ages, positions = self._locate(batch_inds, environments)
        first = last = self._transitions[positions]
        tensor = torch.from_numpy if self.device.type == "cpu" else self._on_device
        if self.n_steps == 1:
            rewards, discounts = self._normalize_reward(first["reward"][:, None], env), None
        else:
            rewards, lengths = self._look_ahead(positions, ages, env)
            discounts = tensor(self.gamma ** lengths[:, None].astype(np.float32))
            last = self._outcomes[positions + lengths - 1]
        terminated = last["done"] > last["timeout"]
        is_dict = isinstance(self.obs_shape, dict)
        samples: Any = DictReplayBufferSamples if is_dict else ReplayBufferSamples
        return samples(  # type: ignore[no-any-return]
            self._observation(first, env, tensor),
            tensor(first["action"]),
            self._observation(last["next"], env, tensor),
            tensor(terminated.astype(np.float32)[:, None]),
            tensor(rewards),
            discounts,
        )

    def _look_ahead(
        self, positions: Array, ages: Array, env: VecNormalize | None
    ) -> tuple[Array, Array]:
        """Each n-step return, and its number of steps.

        The replay's own sums will not do: `VecNormalize` scales and clips each reward first.
        """
        offsets = np.arange(self.n_steps)
        ahead = positions[:, None] + np.minimum(offsets, ages[:, None])
        steps = self._rewards[ahead]
        stops = steps["done"] | steps["timeout"] | (offsets >= ages[:, None])
        stops[:, -1] = True
        lengths = stops.argmax(axis=1) + 1
        powers = self.gamma ** offsets.astype(np.float32)
        terms = self._normalize_reward(steps["reward"], env) * powers
        return np.where(offsets < lengths[:, None], terms, 0).sum(axis=1, keepdims=True), lengths

    def _observation(
        self, steps: Batch, env: VecNormalize | None, tensor: Callable[[Any], torch.Tensor]
    ) -> Any:
        if not isinstance(self.obs_shape, dict):
            return tensor(self._normalize_obs(steps["obs"], env))
        members: Any = {key: steps[column] for key, column, _, _ in self._observations}
        members = self._normalize_obs(members, env)
        return {key: tensor(member) for key, member in members.items()}

    def _on_device(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


def _observation_columns(
    space: spaces.Space[Any], shapes: Any
) -> list[tuple[str | None, str, tuple[int, ...], Any]]:
    """For each array of an observation: its key in a `Dict`, its column, its shape and dtype."""
    if not isinstance(space, spaces.Dict):
        return [(None, "obs", shapes, space.dtype)]
    if any(isinstance(shape, dict) for shape in shapes.values()):
        raise ValueError(f"expected a Dict of arrays, as SB3 does, got the nested {space}")
    return [(key, f"obs.{quote(key, safe='')}", shapes[key], space[key].dtype) for key in shapes]


def _positive(number: int, name: str) -> int:
    if whole(number, name) == 0:
        raise ValueError(f"`{name}`: expected 1 or more, got {number!r}")
    return int(number)


def _refuse(arguments: dict[str, object]) -> None:
    if her := sorted(_HER_ARGUMENTS & arguments.keys()):
        raise NotImplementedError(
            f"`{her[0]}` is for hindsight experience replay (HER), which this buffer cannot do: "
            "use SB3's `HerReplayBuffer`, or `stepwell.Hindsight` in a loop of your own"
        )
    if arguments:
        raise TypeError(f"`stepwell.sb3.ReplayBuffer` has no argument `{min(arguments)}`")


def _shaped(values: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    """`values` as a contiguous array. Most have the shape already, and a `reshape` is not free."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.shape == shape else array.reshape(shape)
