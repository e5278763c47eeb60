"""Which rows there are, and who takes part in each. Reading this imports no peer."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
OURS = "stepwell"
LIMIT = "limit"


@dataclass(frozen=True)
class Row:
    """A row of the wheel if it has a target here. Otherwise it adds peers to a Rust row."""

    # The peers that a target is judged against, and those that are only shown.
    peers: tuple[str, ...]
    beside: tuple[str, ...] = ()
    # How many times as fast as the fastest of `peers`, or how many times the limit's time.
    times_peer: float | None = None
    at_most: float | None = None
    # Whether the limit comes from a Rust row, because no loop in Python is as fast.
    has_rust_limit: bool = False
    # The unit of a row that is a plain number. `at_most` is then in that unit.
    unit: str | None = None

    def entrants(self) -> tuple[str, ...]:
        ours = (OURS,) if self.times_peer or self.at_most else ()
        times_limit = self.at_most and not (self.has_rust_limit or self.unit)
        return ours + ((LIMIT,) if times_limit else ()) + self.peers + self.beside


@dataclass(frozen=True)
class Suite:
    """Rows that share a process."""

    rows: dict[str, Row]
    # Entries of `install.PACKAGES` that it needs beside its peers.
    needs: tuple[str, ...] = ()
    # Arguments for Python that start a program which is given the suite's command line to run.
    launcher: tuple[str, ...] = ()

    def matching(self, part: str) -> dict[str, Row]:
        return {name: row for name, row in self.rows.items() if part in name}


_BATCH = "init get_item set_item set_item_stacked get_attr set_attr convert serialize cat stack"
_PROFILE = "add update slice getitem get sample"
_CUMSUM = ("torch-discounted-cumsum", "scipy", "numba", "rlax", "torchrl", "rlox", "tianshou")
_GAE = ("numba", "rlax", "torchrl", "rlox", "tianshou")
_DQN = ("cpprb", "tianshou", "torchrl")
_VECTOR = ("sb3", "flashbax")

SUITES = {
    "batch": Suite({f"batch/{name}": Row(("tianshou", "tensordict")) for name in _BATCH.split()}),
    "returns": Suite(
        {
            "returns/cumsum_1x100000": Row(_CUMSUM),
            "returns/cumsum_256x1024": Row(_CUMSUM),
            "returns/cumsum_4096x4096": Row(_CUMSUM),
            "returns/gae_2048x64": Row(_GAE),
            "returns/gae_128x4096": Row(_GAE),
            "returns/gae_32768": Row(_GAE),
            "returns/vtrace_80x256": Row(("numba", "rlax", "torchrl", "rlox")),
            "returns/masked_gae_512x8192": Row(("numba", "torch")),
            "python/cumsum_1x100000": Row(_CUMSUM[:-1], ("tianshou",), times_peer=5),
            "python/gae_2048x64": Row(_GAE[:-1], ("tianshou",), times_peer=4),
        }
    ),
    "windows": Suite(
        {
            "replay/insert": Row(("embodied", "cpprb")),
            "replay/sample_1x32": Row(("embodied", "cpprb", "torchrl")),
            "replay/sample_16x64": Row(("embodied", "cpprb", "torchrl")),
            "replay/update": Row(("embodied",)),
            "python/insert": Row(("embodied",), ("cpprb",), times_peer=8),
            "python/sample_1x32": Row(("embodied",), ("cpprb", "torchrl"), times_peer=3.5),
            "python/sample_16x64": Row(("embodied",), ("cpprb", "torchrl"), times_peer=1.8),
            "python/update": Row(("embodied",), times_peer=2),
        }
    ),
    "outputs": Suite(
        {"python/sample_16x64_out": Row((), at_most=1.1, has_rust_limit=True)}, needs=("torch",)
    ),
    "sb3": Suite(
        {
            "memory/sb3_atari": Row((), at_most=350, unit="bytes per transition"),
            "python/sb3_add": Row(("sb3",), times_peer=1),
            "python/sb3_sample": Row(("sb3",), times_peer=2),
        },
        needs=("sb3", "ale-py"),
    ),
    "transitions": Suite(
        {
            "replay/dqn_add": Row(_DQN, ("rlox",)),
            "replay/dqn_sample": Row(_DQN, ("rlox",)),
            "replay/dqn_prioritized": Row(_DQN, ("rlox",)),
            "python/dqn_add": Row(_DQN, ("rlox",), times_peer=30),
            "python/dqn_add_bound": Row(("rlox",), times_peer=1),
            "python/dqn_sample": Row(_DQN, ("rlox",), times_peer=5),
            "python/dqn_prioritized": Row(_DQN, ("rlox",), times_peer=5),
        }
    ),
    "vectors": Suite(
        {
            "python/vector_add_1024x4": Row(_VECTOR, times_peer=1),
            "python/vector_add_4096x48": Row(_VECTOR, times_peer=1),
            "python/sample_32768x4": Row(_VECTOR, times_peer=2),
            "python/sample_32768x48": Row(_VECTOR, times_peer=2),
        }
    ),
    "stacks": Suite(
        {
            "replay/atari_sample": Row(("cpprb",)),
            **{f"replay/profile_{name}": Row(("tianshou",)) for name in _PROFILE.split()},
        }
    ),
    "parallel": Suite(
        {
            "replay/parallel_add": Row(("embodied",)),
            "replay/parallel_sample": Row(("embodied",)),
            "python/parallel_add": Row(("embodied",), times_peer=10),
            "python/parallel_sample": Row(("embodied",), times_peer=2),
        }
    ),
    "processes": Suite(
        {f"process/{name}": Row(("cpprb", "torchrl")) for name in ("insert", "sample_16x64")}
    ),
    "cluster": Suite(
        {f"ray/{name}": Row(("torchrl",), at_most=1.3) for name in ("insert", "sample_16x64")},
        needs=("ray",),
        launcher=(str(ROOT / "crates/python/tests/ray_sandbox.py"),),
    ),
}
