"""The calls that TorchRL makes of a replay buffer."""

import functools
import json
import pathlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import NestedKey

from stepwell._options import Capacity, Mixture, Prioritized, Selector, Spill, Windows
from stepwell._replay import Replay
from stepwell._types import Array, Keys, Path, key_list, local_path, require_type, whole
from stepwell._writers import Writer
from stepwell.torchrl._columns import GroupShapes, column, links, to_columns, to_tensordict


class ReplayBuffer:
    """In place of TorchRL's `TensorDictReplayBuffer` and `TensorDictPrioritizedReplayBuffer`.

    Args:
        capacity: A number of steps, or a `Capacity`.
        batch_size: The steps in a sample, unless `sample` is given another number.
        selector: What chooses the steps or slices, such as `Prioritized(0.7, beta=0.5,
            epsilon=1e-8)`. Default: `Uniform`.
        slice_len: Samples runs of this many steps of one trajectory, end to end, as TorchRL's
            `SliceSampler` does.
        priority_key: Where a loss leaves each step's priority.
        device: Where samples go. Steps are stored on the CPU.
        share_observations: Stores `k` and `("next", k)` once wherever a step starts where the one
            before led. A slice then never crosses a step that does not.
        compress: The keys to compress without loss, such as `"pixels"` or `"agents/pixels"`.
        spill: Moves old steps to disk, to keep memory within a budget.
        seed: The seed of all sampling. Default: one from torch's global generator.

    Attributes:
        replay: The `stepwell.Replay` that holds the steps, for its `usage`, `stats` and `set_beta`.
        write_count: The steps that have been added.
    """

    def __init__(
        self,
        capacity: float | Capacity,
        *,
        batch_size: int | None = None,
        selector: Selector | None = None,
        slice_len: int | None = None,
        priority_key: NestedKey = "td_error",
        device: torch.device | str = "cpu",
        share_observations: bool = True,
        compress: Keys = (),
        spill: Spill | None = None,
        seed: int | None = None,
    ) -> None:
        self.batch_size, self.slice_len, self.priority_key = batch_size, slice_len, priority_key
        self.device, self.write_count = torch.device(device), 0
        self._has_priorities = _has_priorities(selector)
        self._shares_observations = share_observations
        self._new_replay = functools.partial(
            Replay,
            None if slice_len is None else Windows(slice_len, within_episodes=True),
            capacity=capacity,
            selector=selector,
            share_observations=share_observations,
            compress=[column(key) for key in key_list(compress, "compress")],
            spill=spill,
            seed=int(torch.randint(2**62, ())) if seed is None else seed,
        )
        self._groups = GroupShapes()
        self._use(self._new_replay())

    def _use(self, replay: Replay) -> None:
        self.replay = replay
        self._writers: list[Writer] = []
        #: Where each writer's last step led: a `[writer, bytes]` for each pair of `links`.
        self._reached: list[Array] = []

    def __len__(self) -> int:
        """The steps that it holds."""
        return self.replay.stats()["steps"]

    def __repr__(self) -> str:
        return f"<stepwell.torchrl.ReplayBuffer of {len(self)} steps>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_writers": [], "_reached": []}

    @property
    def storage(self) -> Any:
        """Only its `device`, to which TorchRL's trainers move each sample."""
        return SimpleNamespace(device=self.device)

    @property
    def _storage(self) -> Any:
        """What collectors look at. One with worker processes then calls `share`."""
        return SimpleNamespace(device="cpu")

    @property
    def shared(self) -> bool:
        """Whether other processes can add to it: never."""
        return False

    def share(self) -> NoReturn:
        """Refuses a collector whose workers would each fill a copy."""
        raise NotImplementedError(
            "this buffer cannot be shared with a collector's worker processes: make the collector "
            "without `replay_buffer=`, and `extend` the buffer with each batch that it yields"
        )

    def add(self, data: TensorDictBase) -> None:
        """Adds one step, of one environment or of several."""
        require_type(data, TensorDictBase, "data")
        self.extend(data.unsqueeze(-1))

    def extend(self, data: TensorDictBase) -> None:
        """Adds the steps of a `[T]` or `[environments, T]` tensordict, as a collector yields.

        If it has `priority_key`, those are the steps' priorities.
        """
        require_type(data, TensorDictBase, "data")
        if not data.ndim:
            raise ValueError("expected steps along a batch axis, got a single one: use `add`")
        if not (count := data.shape.numel()):
            return
        steps = data if data.ndim == 1 else data.reshape(-1)
        columns, groups = to_columns(steps)
        if not self.replay.stats()["inserts"]:
            halves = [name for name, own in columns.items() if own.dtype is torch.bfloat16]
            if halves:  # Undeclared, they would be stored as float32.
                self._use(self._new_replay(spec=dict.fromkeys(halves, torch.bfloat16)))
            self._groups = groups

        # Only slices need each environment's steps to stay together from one call to the next.
        length = count if self.slice_len is None else data.shape[-1]
        pairs = [
            (start.reshape(count // length, length, -1), end.reshape(count // length, length, -1))
            for start, end in links(columns, self._shares_observations)
        ]
        columns["is_first"] = self._starts(pairs, count // length, length).ravel()
        priorities = self._priorities(steps, count)
        self._reached = []  # In case an add fails.
        for number in range(count // length):
            if number == len(self._writers):
                self._writers.append(self.replay.writer())
            rows = slice(number * length, (number + 1) * length)
            self._writers[number].add_many(
                {name: values[rows] for name, values in columns.items()},
                priorities=None if priorities is None else priorities[rows],
            )
            self.write_count += length
        self._reached = [end[:, -1].copy() for _, end in pairs]

    def _starts(self, pairs: list[tuple[Array, Array]], writers: int, length: int) -> Array:
        """`[writer, step]`: the steps that do not go on from the one before."""
        starts = np.zeros((writers, length), bool)
        for start, end in pairs:
            starts[:, 1:] |= (start[:, 1:] != end[:, :-1]).any(axis=-1)
        if [reached.shape for reached in self._reached] != [end[:, 0].shape for _, end in pairs]:
            starts[:, 0] = True
            return starts
        for (start, _), reached in zip(pairs, self._reached, strict=True):
            starts[:, 0] |= (start[:, 0] != reached).any(axis=-1)
        return starts

    def _priorities(self, data: TensorDictBase, count: int) -> Array | None:
        """The largest under `priority_key` for each of `count` rows, if they are needed."""
        given = data.get(self.priority_key, None) if self._has_priorities else None
        return None if given is None else _largest(given, count)

    def sample(
        self, batch_size: int | None = None, *, wait: bool = False, timeout: float | None = None
    ) -> TensorDict:
        """Draws `batch_size` steps, with their `index` and any `priority_weight`.

        If there is nothing to draw it raises `RuntimeError`, or with `wait` it waits for another
        thread's steps, for at most `timeout` seconds.
        """
        batch_size = self.batch_size if batch_size is None else batch_size
        if batch_size is None:
            raise RuntimeError("expected a `batch_size`, for the buffer or for `sample`")
        length = self.slice_len or 1
        items, rest = divmod(whole(batch_size, "batch_size"), length)
        if rest:
            raise ValueError(f"`batch_size`: expected a multiple of {length}, got {batch_size}")
        if not (wait or len(self.replay)):
            missing = "step" if self.slice_len is None else f"trajectory of {length} steps"
            raise RuntimeError(f"cannot sample: the buffer holds no {missing}")

        batch = self.replay.sample(items, timeout=timeout, to="torch")
        steps = to_tensordict(batch, batch["is_first"].ndim, self._groups)
        steps["index"] = batch["step_id"].reshape(-1, 2)
        if "weight" in batch:
            steps["priority_weight"] = batch["weight"].repeat_interleave(length)
        if self.slice_len is not None:
            _mark_slices(steps, length)
        return steps.to(self.device)

    def __iter__(self) -> Iterator[TensorDict]:
        """Samples without end."""
        while True:
            yield self.sample()

    def update_priority(self, index: torch.Tensor, priority: torch.Tensor | float) -> None:
        """Sets the priorities of a sample's `index`. A slice gets the largest of its steps'."""
        if not self._has_priorities:
            return
        ids = index.cpu().reshape(-1, self.slice_len or 1, 2)[:, 0]
        priority = torch.as_tensor(priority)
        rows = priority if priority.ndim else priority.expand(len(ids))
        self.replay.update_priorities(ids, _largest(rows, len(ids)))

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Sets the priorities that a loss has left under `priority_key` in a sample."""
        if self._has_priorities:
            self.update_priority(data["index"], data[self.priority_key])

    def empty(self, empty_write_count: bool = True) -> None:
        """Evicts every step."""
        self.replay.clear()
        self._reached = []
        if empty_write_count:
            self.write_count = 0

    def dumps(self, path: Path) -> None:
        """Saves into the directory `path`, without a second copy in memory."""
        directory = pathlib.Path(local_path(path, "path"))
        directory.mkdir(parents=True, exist_ok=True)
        self.replay.save(directory / "replay")
        (directory / "buffer.json").write_text(json.dumps(self._description()), "utf-8")

    def loads(self, path: Path) -> None:
        """Takes the steps, priorities and random state that `dumps` saved."""
        directory = pathlib.Path(local_path(path, "path"))
        description = json.loads((directory / "buffer.json").read_text("utf-8"))
        self._take(description, Replay.load(directory / "replay"))

    # TorchRL's `Checkpoint` looks for these names.
    dump, load = dumps, loads

    def state_dict(self) -> dict[str, Any]:
        """What `dumps` saves, as a tensor of bytes and plain values."""
        return self._description() | {"replay": torch.from_numpy(self.replay._to_bytes())}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The reverse of `state_dict`."""
        self._take(state_dict, Replay._from_bytes(state_dict["replay"]))

    def _kind(self) -> dict[str, Any]:
        """The settings that this class and its replay must agree on."""
        return {
            "slice_len": self.slice_len,
            "prioritized": self._has_priorities,
            "share_observations": self._shares_observations,
        }

    def _description(self) -> dict[str, Any]:
        return self._kind() | {"write_count": self.write_count, "groups": self._groups}

    def _take(self, description: dict[str, Any], replay: Replay) -> None:
        for name, own in self._kind().items():
            if description[name] != own:
                raise ValueError(f"`{name}` is {own}, but it was saved as {description[name]}")
        self._use(replay)
        self.write_count, self._groups = description["write_count"], description["groups"]


def _has_priorities(selector: Selector | None) -> bool:
    if isinstance(selector, Mixture):
        return any(_has_priorities(member) for _, member in selector.members)
    return isinstance(selector, Prioritized)


def _largest(priorities: torch.Tensor, count: int) -> Array:
    return priorities.detach().reshape(count, -1).amax(dim=1).cpu().double().numpy()


def _mark_slices(steps: TensorDict, length: int) -> None:
    """As `SliceSampler` does, so that value estimators and recurrent modules see each slice end."""
    place = torch.arange(len(steps))[:, None] % length
    is_last, never = place == length - 1, torch.zeros_like(place, dtype=torch.bool)
    steps["next", "truncated"] = is_last
    steps["next", "done"] = steps.get(("next", "done"), never) | is_last
    steps["next", "terminated"] = steps.get(("next", "terminated"), never)
    if "is_init" in steps:
        steps["is_init"][::length] = True
