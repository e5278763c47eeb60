"""Runs each suite in a process of its own, and again without an entrant that brings it down."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import install
from .catalog import OURS, SUITES
from .harness import Reasons, describe

SUITE_SECONDS = 400
# Rows use one thread, and no accelerator.
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def execute(command: list[str]) -> str:
    """Runs a command and says how it ended. One that overruns is killed with its children."""
    env = os.environ | SETTINGS
    with subprocess.Popen(command, env=env, stdout=sys.stderr, start_new_session=True) as process:
        try:
            return f"its process ended with status {process.wait(SUITE_SECONDS)}"
        except subprocess.TimeoutExpired:
            return f"its process did not end in {SUITE_SECONDS} s"
        finally:
            if process.returncode is None and sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def attempt(suite: str, broken: dict[str, Reasons]) -> tuple[list[Any], str]:
    """Runs the rows that `broken` has as keys. Gives the events logged, and how that ended."""
    launcher = SUITES[suite].launcher
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        worker = [sys.executable, "-m", f"{__package__}.worker", suite, str(journal)]
        prefix = [sys.executable, *launcher] if launcher else []
        ending = execute([*prefix, *worker, json.dumps(broken)])
        return [json.loads(line) for line in journal.read_text("utf-8").splitlines()], ending


def run(suite: str, part: str) -> list[dict[str, Any]]:
    """Every row of `suite` whose name contains `part`."""
    wanted = SUITES[suite].matching(part)
    broken = {name: install.failures() for name in wanted}
    rows: dict[str, dict[str, Any]] = {}
    while missing := [name for name in wanted if name not in rows]:
        print(f"Timing in Python: {', '.join(missing)}", file=sys.stderr)
        events, ending = attempt(suite, {name: broken[name] for name in missing})
        rows |= {event["row"]["name"]: event["row"] for event in events if "row" in event}
        if events and (culprit := events[-1].get("busy")):
            for name in events[-1]["rows"]:
                broken[name][culprit] = ending
            continue
        for name in set(missing) - set(rows):
            reasons = dict.fromkeys(wanted[name].entrants(), ending) | broken[name]
            rows[name] = describe(name, wanted[name], {}, reasons)
    return [rows[name] for name in wanted]


def show(row: dict[str, Any]) -> None:
    print(row["name"], row["target"] or "", row.get("note", ""))
    if "value" in row:
        print(f"  {row['value']:.0f} {row['unit']}")
    ours = row["ns"]
    for name, ns in {OURS: ours, "limit": row["limit_ns"], **row["peers"]}.items():
        if ns:
            print(f"  {name:<24}{ns / 1e3:14.3f} us", f"{ns / ours:10.2f}x" if ours else "")
    for name, reason in row["failed"].items():
        print(f"  {name} failed: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m peers")
    parser.add_argument("filter", nargs="?", default="", help="a part of the rows' names")
    parser.add_argument("--suite", choices=SUITES, help="run only this suite")
    parser.add_argument("--json", action="store_true", help="print rows and versions as JSON")
    args = parser.parse_args()
    suites = [name for name in SUITES if args.suite in (None, name)]
    rows = [row for suite in suites for row in run(suite, args.filter)]
    if args.json:
        timed = {peer for row in rows for peer in row["peers"]}
        print(json.dumps({"rows": rows, "versions": install.versions(timed)}))
    else:
        for row in rows:
            show(row)


if __name__ == "__main__":
    main()
