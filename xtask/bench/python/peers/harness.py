"""Timing several entrants in alternation, so that one's failure costs only its own figure.

An entrant is `stepwell`, `limit` or a peer. One that has several ways to do the work enters each
as `name:way`, and is given the time of its fastest.
"""

import itertools
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any, Generic, NamedTuple, TextIO, TypeVar

from .catalog import LIMIT, OURS, Row

T = TypeVar("T")
R = TypeVar("R")
# Why each of some entrants has no time.
Reasons = dict[str, str]

ROUND_NS = 5e6
ROW_NS = 1.5e9


class Job(NamedTuple):
    """A call to time, which does `operations` of the row, and a test of what it returns."""

    call: Callable[[], Any]
    check: Callable[[Any], object]
    operations: int = 1


def require(holds: object) -> None:
    if not holds:
        raise ValueError("wrong answer")


def timed(call: Callable[[], object], calls: int = 1) -> float:
    """The nanoseconds of one of `calls` calls."""
    start = time.perf_counter_ns()
    for _ in itertools.repeat(None, calls):
        call()
    return (time.perf_counter_ns() - start) / calls


def library(entrant: str) -> str:
    return entrant.partition(":")[0]


class Bench:
    """One suite's process: the rows wanted of it, and the journal that it reports to."""

    def __init__(self, rows: dict[str, Row], broken: dict[str, Reasons], journal: TextIO) -> None:
        self.rows, self.broken, self._journal = rows, broken, journal

    def wants(self, *names: str) -> bool:
        """Whether any of these rows is to run. Ask before any costly set-up."""
        return any(name in self.rows for name in names)

    def enter(self, names: Sequence[str], makers: Mapping[str, Callable[[], T]]) -> "Field[T]":
        """Sets up those entrants that the wanted rows among `names` have."""
        rows = {name: self.rows[name] for name in names if name in self.rows}
        return Field(self, rows, makers)

    def race(
        self, names: Sequence[str], makers: Mapping[str, Callable[[], Job]], note: str = ""
    ) -> None:
        """Checks and warms up each job, alternates short rounds of them, and reports `names`."""
        field = self.enter(names, {name: _calibrated(make) for name, make in makers.items()})
        round_ns = sum(side.round_ns for side in field.sides.values())
        rounds = min(max(int(ROW_NS / max(round_ns, 1)), 3), 51) | 1
        times = field.alternate(rounds, _Rounds.time)
        field.each(_Rounds.check_again)
        field.report(names, times, note)

    def log(self, **event: object) -> None:
        print(json.dumps(event), file=self._journal, flush=True)


class Field(Generic[T]):
    """The entrants of one workload. One that raises leaves, and is reported with the reason."""

    def __init__(
        self, bench: Bench, rows: dict[str, Row], makers: Mapping[str, Callable[[], T]]
    ) -> None:
        self._bench, self._rows = bench, rows
        wanted = {entrant for row in rows.values() for entrant in row.entrants()}
        self._failed = {name: why for row in rows for name, why in bench.broken[row].items()}
        self.sides: dict[str, T] = {}
        names = [name for name in makers if library(name) in wanted - set(self._failed)]
        self.sides = self._attempt(names, lambda name: makers[name]())

    def each(self, work: Callable[[T], R], backwards: bool = False) -> dict[str, R]:
        names = list(self.sides)[:: -1 if backwards else 1]
        return self._attempt(names, lambda name: work(self.sides[name]))

    def alternate(self, rounds: int, work: Callable[[T], R]) -> dict[str, list[R]]:
        """What `work` gives for each entrant in each round. The order changes every round."""
        results = [self.each(work, backwards=turn % 2 == 1) for turn in range(rounds)]
        return {name: [result[name] for result in results] for name in self.sides}

    def report(
        self,
        names: Sequence[str],
        times: Mapping[str, Sequence[float]],
        note: str = "",
        threads: int = 1,
    ) -> None:
        """Reports rows from each round's nanoseconds for one operation."""
        best = _summarize({name: times[name] for name in self.sides})
        for name in names:
            if name in self._rows:
                row = describe(name, self._rows[name], best, self._failed)
                self._bench.log(row=row | {"note": note, "threads": threads})

    def report_value(self, name: str, value: float | None, note: str) -> None:
        """Reports a row that is a plain number, or with `None` why there is none."""
        row = describe(name, self._rows[name], {}, self._failed) | {"note": note}
        if value is not None:
            row |= {"value": value, "unit": self._rows[name].unit, "failed": {}}
        self._bench.log(row=row)

    def _attempt(self, names: Iterable[str], work: Callable[[str], R]) -> dict[str, R]:
        results = {}
        for name in names:
            self._bench.log(busy=library(name), rows=list(self._rows))
            try:
                results[name] = work(name)
            except Exception as error:  # noqa: BLE001 (It is reported.)
                print(f"{name} failed in {', '.join(self._rows)}:", file=sys.stderr)
                traceback.print_exc()
                self._failed[library(name)] = f"{type(error).__name__}: {error}"
                self.sides.pop(name, None)
        self._bench.log(busy=None)
        return results


def describe(
    name: str, row: Row, times: Mapping[str, float], failed: Mapping[str, str]
) -> dict[str, Any]:
    """A row as the Rust side reads it. Each entrant has a time or a reason, or both if only one
    of its ways failed."""
    peers = {entrant: times[entrant] for entrant in row.entrants() if entrant in times}
    reasons = {
        entrant: failed.get(entrant, "the suite did not time it")
        for entrant in row.entrants()
        if entrant in failed or entrant not in times
    }
    targets = {"times_peer": row.times_peer, "at_most": row.at_most}
    return {
        "name": name,
        "ns": peers.pop(OURS, None),
        "limit_ns": peers.pop(LIMIT, None),
        "peers": peers,
        "beside": row.beside,
        "failed": reasons,
        "target": {kind: bound for kind, bound in targets.items() if bound} or None,
    }


def _summarize(times: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """One time for each library. Beside ours, it is the one that gives the median ratio."""
    ours, best = times.get(OURS), dict[str, float]()
    for name, rounds in times.items():
        ns = median(rounds)
        if ours:
            ns = median(ours) * median(a / b for a, b in zip(rounds, ours, strict=True))
        best[library(name)] = min(ns, best.get(library(name), ns))
    return best


class _Rounds:
    """A job, and how many calls of it make a round."""

    def __init__(self, job: Job) -> None:
        self._job, self._calls = job, 1
        require(job.check(job.call()))
        while (ns := timed(job.call, self._calls) * self._calls) < ROUND_NS:
            self._calls *= 2
        self.round_ns = ns

    def time(self) -> float:
        if self._calls > 1:
            # The entrant before this one has had the caches.
            self._job.call()
        return timed(self._job.call, self._calls) / self._job.operations

    def check_again(self) -> None:
        if self.round_ns < ROW_NS / 10:
            require(self._job.check(self._job.call()))


def _calibrated(make: Callable[[], Job]) -> Callable[[], _Rounds]:
    return lambda: _Rounds(make())
