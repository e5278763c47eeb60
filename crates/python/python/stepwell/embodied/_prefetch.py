"""A stream on a background thread."""

import atexit
import ctypes
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from stepwell._native import make_thread_stoppable
from stepwell.embodied._source import Source, Stream

#: How long the interpreter's exit waits for threads that are inside a call, in seconds.
_EXIT_PATIENCE = 3.0
#: The workers whose threads run, also of streams that have been dropped.
_running: "dict[threading.Thread, _Worker]" = {}


class Prefetch(Stream):
    """The items of `source` in order, fetched and transformed on a thread, up to `amount` ahead.

    The source's end or error comes in its turn. The thread stops when the stream is dropped.
    """

    def __init__(
        self, source: Any, transform: Callable[[Any], Any] | None = None, amount: int = 1
    ) -> None:
        if amount < 1:
            raise ValueError(f"`amount`: expected at least 1, got {amount}")
        self._worker = _Worker(Source(source), transform, amount)
        weakref.finalize(self, self._worker.stop).atexit = False

    def __iter__(self) -> Stream:
        self._worker.start()
        return self

    def __next__(self) -> Any:
        self._worker.start()
        return self._worker.take()

    def save(self) -> Any:
        return self._worker.save()

    def load(self, state: Any) -> None:
        self._worker.load(state)


class _Worker:
    """What the thread shares with the stream, of which it holds no reference."""

    def __init__(self, source: Source, transform: Callable[[Any], Any] | None, amount: int) -> None:
        self._source, self._transform, self._amount = source, transform, amount
        self._changed = threading.Condition()
        #: Each is an item or an error, and the source's state after it.
        self._ready: deque[tuple[Any, BaseException | None, Any]] = deque()
        self._started = self._stopped = self._fetching = self._failed = False
        #: Whether the thread is in the user's code, and so holds no lock of ours.
        self._in_source = False
        #: Whether the source must load `_state` before the next fetch, and the present one is void.
        self._rewinds = False
        self._state: Any = None

    def start(self) -> None:
        with self._changed:
            if not self._started:
                self._state, self._started = self._source.save(), True
                thread = threading.Thread(target=self._run, name="stepwell-prefetch", daemon=True)
                _running[thread] = self
                thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def abort(self, thread: threading.Thread) -> None:
        """Stops it, and has a fetch that is under way raise at its next line of Python."""
        self.stop()
        if self._in_source:
            ident, exception = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, exception)

    def take(self) -> Any:
        with self._changed:
            # After an error the source is asked again only when the user does ask.
            self._failed = self._failed and bool(self._ready)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._ready or self._stopped)
            if not self._ready:
                raise SystemExit  # Only the exit stops a stream that is still held.
            item, error, state = self._ready.popleft()
            self._changed.notify_all()
            if error is not None:
                raise error
            self._state = state
            return item

    def save(self) -> Any:
        with self._changed:
            return self._state if self._started else self._source.save()

    def load(self, state: Any) -> None:
        with self._changed:
            if not self._fetching:
                self._source.load(state)
            self._state, self._rewinds, self._failed = state, self._fetching, False
            self._ready.clear()
            self._changed.notify_all()

    def _run(self) -> None:
        make_thread_stoppable()
        try:
            while self._fetch():
                pass
        finally:
            del _running[threading.current_thread()]

    def _has_work(self) -> bool:
        return self._stopped or (len(self._ready) < self._amount and not self._failed)

    def _fetch(self) -> bool:
        with self._changed:
            self._changed.wait_for(self._has_work)
            if self._stopped:
                return False
            rewinds, state = self._rewinds, self._state
            self._fetching, self._rewinds = True, False
        item, failure = None, None
        try:
            self._in_source = True
            if self._stopped:
                return False
            if rewinds:
                self._source.load(state)
            item = self._source.next()
            state = self._source.save()
            item = item if self._transform is None else self._transform(item)
        except BaseException as error:  # noqa: BLE001 (The consumer raises it.)
            failure = error
        self._in_source = False
        with self._changed:
            self._fetching = False
            if not self._rewinds:
                self._ready.append((item, failure, state))
                self._failed = failure is not None
            self._changed.notify_all()
        return True


@atexit.register
def _end_threads() -> None:
    """A thread that comes out of torch or JAX while the interpreter exits aborts the process."""
    # After a fork, the parent's threads are not alive.
    threads = {thread: worker for thread, worker in _running.copy().items() if thread.is_alive()}
    for thread, worker in threads.items():
        worker.abort(thread)
    end = time.monotonic() + _EXIT_PATIENCE
    for thread in threads:
        thread.join(max(0, end - time.monotonic()))
