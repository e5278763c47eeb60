"""What every use of Ray here needs."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from stepwell._native import ClosedError

#: Ray's handles to an actor and to a result.
Actor: TypeAlias = Any
Ref: TypeAlias = Any

#: How long to leave between two tries of something that cannot be waited for.
POLL = 0.02
#: How long a shard or a worker that cannot be reached is tried again before it counts as down.
PATIENCE = 3.0

#: Faults of the network, the object store or a restart. The call may or may not have run.
PASSING = (
    exceptions.ActorUnavailableError,
    exceptions.ObjectLostError,
    exceptions.ObjectStoreFullError,
    exceptions.OutOfDiskError,
    exceptions.RpcError,
)
#: Any way in which a call does not get its actor's answer. Besides those that pass, the actor's
#: process has ended, perhaps killed by Ray's memory monitor.
UNAVAILABLE = (
    *PASSING,
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
    exceptions.WorkerCrashedError,
)


@dataclass(frozen=True)
class Handles:
    """A sharded replay, as it is sent to other processes."""

    ledger: Actor
    shards: Sequence[Actor]
    #: The arguments of each shard's `Replay`.
    settings: Mapping[str, Any]


def require_cluster() -> None:
    """Ray would otherwise start a cluster unasked."""
    if not ray.is_initialized():
        raise RuntimeError(
            "stepwell.ray uses the cluster that you have joined: call ray.init() first"
        )


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def start(kind: type, options: Mapping[str, Any], *arguments: object, node: str = "") -> Actor:
    """A new actor, on `node` for as long as that lives."""
    place = NodeAffinitySchedulingStrategy(node, soft=True) if node else "SPREAD"
    remote: Any = ray.remote(kind)
    # Ray puts an actor that needs nothing on a random node, so each needs a byte at least.
    return remote.options(**{"scheduling_strategy": place, "memory": 1, **options}).remote(
        *arguments
    )


class Deadline:
    """One call's allowance for waiting."""

    def __init__(self, timeout: float | None, waiting_for: str) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"`timeout`: expected 0 or more seconds, got {timeout}")
        self._end = None if timeout in (None, float("inf")) else time.monotonic() + (timeout or 0)
        self._complaint = f"timed out while waiting for {waiting_for}"

    def get(self, ref: Ref) -> Any:
        """The result, or the exception that the actor's code raised, as itself."""
        try:
            return ray.get(
                ref, timeout=None if self._end is None else max(0, self._end - time.monotonic())
            )
        except exceptions.RayTaskError as error:
            raise error.cause from None
        except exceptions.GetTimeoutError:
            raise TimeoutError(self._complaint) from None

    def call(self, method: Any, *arguments: object, patience: float = math.inf) -> Any:
        """Calls an actor's `method`, and after a passing fault again, for up to `patience` seconds.

        So the method must be safe to run twice.
        """
        start = time.monotonic()
        while True:
            try:
                return self.get(method.remote(*arguments))
            except PASSING:
                if time.monotonic() - start > patience:
                    raise
                self.pause()

    def pause(self) -> None:
        """Sleeps between two tries."""
        if self._end is not None and time.monotonic() >= self._end:
            raise TimeoutError(self._complaint)
        time.sleep(POLL)


FOREVER = Deadline(None, "")


class LostError(ClosedError):
    """The replay is gone although nobody closed it. That is no end of the data."""


def ask(deadline: Deadline, method: Any, *arguments: object) -> Any:
    """The answer of one of the ledger's methods. It lives for as long as the replay does."""
    try:
        return deadline.call(method, *arguments)
    except UNAVAILABLE as error:
        # Only its message says why an actor has died.
        if "`ray.kill`" in str(error):
            raise ClosedError("the replay is closed") from None
        raise LostError(
            "the replay was lost with its ledger, or with the process that made it: make a new "
            "one, which starts from the checkpoint in `directory`"
        ) from error
