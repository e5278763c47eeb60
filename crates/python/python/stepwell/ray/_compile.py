"""The compile runner's pool, with its compilers in actors.

The pool itself stays in the caller's process, with its baselines, rounds and deadlines. Each of its
threads hands one compile to an actor, and passes on any cancel or pause.
"""

import dataclasses
import itertools
import pickle
import queue
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

import ray
from ray import cloudpickle

from stepwell import compile_runner as runner
from stepwell.ray import _modules
from stepwell.ray._cluster import (
    FOREVER,
    PATIENCE,
    UNAVAILABLE,
    Actor,
    Ref,
    require_cluster,
    start,
)

#: How often a waiting thread looks for a cancel or a pause, in seconds.
_TICK = 0.05
#: How long a cancelled compiler, which may be in Python code, has before its actor is killed.
_CANCEL_PATIENCE = 10


class CompilePool(runner.Pool):
    """A `stepwell.compile_runner.Pool` whose `workers` are actors, spread over the nodes.

    The compiler and each policy must pickle. A module's `inputs` travel through the object store;
    its other paths must exist on every node. Work starts as soon as one actor does.

    Args:
        actor_options: Ray's options for each worker. Default: one CPU.
        attempts: How often a module is tried whose worker is lost, before it counts as failed.
    """

    def __init__(
        self,
        collector: runner.Collector,
        workers: int,
        *,
        actor_options: Mapping[str, Any] | None = None,
        attempts: int = 3,
    ) -> None:
        if attempts < 1:
            raise ValueError(f"`attempts`: expected at least 1, got {attempts}")
        require_cluster()
        self._options = {
            "num_cpus": 1,
            **(actor_options or {}),
            "max_concurrency": 2,
            "max_restarts": 0,
        }
        self._attempts = attempts
        super().__init__(collector, workers)
        for _ in range(workers):
            self._remote.hire()

    def close(self) -> None:
        """Kills the compilers, and ends the actors."""
        super().close()
        self._remote.dismiss()

    def _share(self, policy: Any) -> Any:
        return None if policy is None else ray.put(policy)

    def _compiler(self, collector: runner.Collector) -> runner.Compiler:
        self._remote = _Remote(collector, self._options, self._attempts)
        return self._remote


class _Remote:
    """A compiler that is a set of actors."""

    def __init__(
        self, collector: runner.Collector, options: Mapping[str, Any], attempts: int
    ) -> None:
        supervisor = dataclasses.replace(collector.supervisor, cancellation=None)
        self._setup = (cloudpickle.dumps(collector.compiler), supervisor)  # type: ignore[no-untyped-call, unused-ignore]
        self._options, self._attempts, self._jobs = options, attempts, itertools.count()
        self._actors: set[Actor] = set()
        self._idle: queue.SimpleQueue[Actor] = queue.SimpleQueue()

    def hire(self) -> None:
        """Starts an actor, which is given work only once it runs: the cluster may have no room."""
        actor = start(_Worker, self._options, *self._setup)
        self._actors.add(actor)
        idle = self._idle
        actor.control.remote(-1, False, False).future().add_done_callback(lambda _: idle.put(actor))

    def dismiss(self) -> None:
        while self._actors and ray.is_initialized():
            ray.kill(self._actors.pop())

    def compile(
        self, module: runner.Module, policy: Ref, context: runner.Context
    ) -> runner.Compiled:
        package, losses = ray.put(_modules.pack(module)), 0
        while True:
            actor, job, is_started = self._take(context), next(self._jobs), False
            try:
                # An actor that was lost while it was idle is not this module's fault.
                FOREVER.call(actor.control, job, False, context.is_paused, patience=PATIENCE)
                is_started = True
                result = self._follow(
                    actor,
                    job,
                    context,
                    actor.compile.remote(module, package, policy, context.reward_only),
                )
            except UNAVAILABLE as error:
                self._replace(actor)
                if (losses := losses + is_started) < self._attempts:
                    continue
                message = f"module `{module.name}`: its worker was lost {losses} times"
                raise runner.CompileError(message) from error
            except BaseException:
                self._idle.put(actor)
                raise
            self._idle.put(actor)
            if isinstance(result, runner.CompileError):
                raise result
            return result

    def _take(self, context: runner.Context) -> Actor:
        while not context.is_cancelled:
            try:
                return self._idle.get(timeout=_TICK)
            except queue.Empty:
                continue
        raise runner.CancelledError("cancelled")

    def _replace(self, actor: Actor) -> None:
        ray.kill(actor)
        self._actors.discard(actor)
        self.hire()

    def _follow(
        self, actor: Actor, job: int, context: runner.Context, result: Ref
    ) -> runner.Compiled | runner.CompileError:
        told = None
        while not ray.wait([result], timeout=_TICK)[0]:
            if told != (state := (context.is_cancelled, context.is_paused)):
                FOREVER.call(actor.control, job, *(told := state), patience=PATIENCE)
            if state[0] and not ray.wait([result], timeout=_CANCEL_PATIENCE)[0]:
                ray.kill(actor)
        outcome: runner.Compiled | runner.CompileError = FOREVER.get(result)
        return outcome


class _Worker:
    """Compiles one module at a time. Its second thread takes `control`."""

    def __init__(self, compiler: bytes, supervisor: runner.Supervisor) -> None:
        self._pickled, self._supervisor = compiler, supervisor
        self._compiler: runner.Compiler | None = None
        self._job, self._manager, self._lock = -1, runner.CancellationManager(), threading.Lock()

    def control(self, job: int, is_cancelled: bool, is_paused: bool) -> None:
        with self._lock:
            if job != self._job:
                self._job, self._manager = job, runner.CancellationManager()
            if is_cancelled:
                self._manager.cancel_all()
            elif is_paused != self._manager.is_paused:
                self._manager.pause() if is_paused else self._manager.resume()

    def compile(
        self,
        module: runner.Module,
        package: tuple[str, _modules.Files],
        policy: Any,
        reward_only: bool,
    ) -> runner.Compiled | runner.CompileError:
        """An error that a round skips is returned, since Ray has no need to log it."""
        supervisor = dataclasses.replace(self._supervisor, cancellation=self._manager)
        try:
            compiler = self._compiler = self._compiler or pickle.loads(self._pickled)
            with (
                tempfile.TemporaryDirectory(prefix="stepwell-") as root,
                runner.Context(supervisor, reward_only=reward_only) as context,
            ):
                return compiler.compile(_modules.unpack(module, *package, root), policy, context)
        except runner.CompileError as error:
            return error
