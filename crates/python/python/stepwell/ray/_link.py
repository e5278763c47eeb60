"""One writer's blocks on their way to its shard: each arrives once and in order, or is counted."""

import contextlib
import time
import uuid
from collections import deque
from typing import Any

from stepwell._native import warn
from stepwell.ray._cluster import UNAVAILABLE, Deadline, Handles, Ref, ask, this_node
from stepwell.ray._shard import Block

#: How often the ledger hears what has been confirmed, in seconds.
_REPORT_PERIOD = 1.0


class Link:
    def __init__(self, handles: Handles, spec: dict[str, Any], deadline: Deadline) -> None:
        self._ledger, self._name = handles.ledger, uuid.uuid4().hex
        self.shard: int = ask(deadline, self._ledger.admit, self._name, this_node(), spec)
        self._actor = handles.shards[self.shard]
        #: The life of the shard that blocks are addressed to, while it is known.
        self._life: int | None = None
        self._flight: deque[tuple[Block, Ref]] = deque()
        #: The last block that is done with, and the steps up to there.
        self._done = (0, 0)
        self._confirmed: dict[int, tuple[int, int]] = {}
        self._reported = time.monotonic()

    def send(self, block: Block) -> None:
        """It never waits. If Ray cannot take the block now, `drain` sends it."""
        life, self._life = self._life, None
        self._flight.append((block, None))
        if life is not None:
            with contextlib.suppress(*UNAVAILABLE):
                self._flight[-1], self._life = (block, self._submit(block, life)), life

    def _submit(self, block: Block, life: int) -> Ref:
        return self._actor.add.remote(self._name, life, self._done[0], block)

    def drain(self, leave: int, deadline: Deadline) -> None:
        """Waits until at most `leave` blocks are unconfirmed. After a timeout it may go on."""
        while len(self._flight) > leave or (self._flight and self._life is None):
            try:
                self._advance(deadline)
            except UNAVAILABLE:
                self._life = None
                ask(deadline, self._ledger.ping)
                deadline.pause()
        if time.monotonic() - self._reported > _REPORT_PERIOD:
            self._reported = time.monotonic()
            self._ledger.confirm.remote(self.shard, self._name, self._confirmed, False)

    def _advance(self, deadline: Deadline) -> None:
        if self._life is None:
            life = deadline.get(self._actor.status.remote()).life
            self._flight = deque((block, self._submit(block, life)) for block, _ in self._flight)
            self._life = life
            return
        block, ref = self._flight[0]
        try:
            advice = deadline.get(ref)
        except (TimeoutError, *UNAVAILABLE):
            raise
        except Exception:  # The shard refused it, and the user hears why.
            self._flight.popleft()
            self._done, self._life = (block.number, block.total), None
            raise
        if advice is None:
            self._life = None
            return
        start, _ = self._confirmed.get(self._life, (self._done[1], 0))
        self._confirmed[self._life], self._done = (start, block.total), (block.number, block.total)
        self._flight.popleft()
        for message in advice:
            warn(message)

    def report(self, is_last: bool, deadline: Deadline) -> None:
        """Tells the ledger what has been confirmed."""
        ask(deadline, self._ledger.confirm, self.shard, self._name, self._confirmed, is_last)
