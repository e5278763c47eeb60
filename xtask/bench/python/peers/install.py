"""`python -m peers.install FILTER`: installs what those rows need beside this interpreter.

Each peer is installed alone, and one that fails is noted for the report. The wheel is built anew.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from .catalog import LIMIT, OURS, ROOT, SUITES

PINS = Path(__file__).parent.parent / "pins.txt"
STATE = Path(sys.prefix, "peers.json")
# The rows that replay recorded frames, and what records them.
RECORDERS = {
    "memory/atari_sample": "ale-py",
    "memory/atari_other_sample": "ale-py",
    "memory/crafter_sample": "crafter",
}

# What each name needs, in order, at the versions of pins.txt.
PACKAGES = {
    "ale-py": ["ale-py", "opencv-python-headless"],
    "cpprb": ["cpprb"],
    "crafter": ["crafter"],
    "embodied": ["elements", "zerofun", "cloudpickle", "embodied"],
    "flashbax": ["flashbax", "jax"],
    "numba": ["numba"],
    "ray": ["ray"],
    "rlax": ["rlax", "jax"],
    "rlox": ["rlox"],
    "sb3": ["stable-baselines3", "torch"],
    "scipy": ["scipy"],
    "tensordict": ["tensordict", "torch"],
    "tianshou": ["tianshou", "torch"],
    "torch": ["torch"],
    "torch-discounted-cumsum": ["torch", "ninja", "torch-discounted-cumsum"],
    "torchrl": ["torchrl", "tensordict", "torch"],
}


def failures() -> dict[str, str]:
    """Why each peer that could not be installed is missing."""
    state = json.loads(STATE.read_text("utf-8")) if STATE.exists() else {}
    return dict(state)


def versions(peers: Iterable[str]) -> dict[str, str]:
    """The versions of these peers and of what they run on."""
    names = {name for peer in peers for name in [*PACKAGES[peer], "numpy"]}
    shown = sorted(names & {*PACKAGES, "jax", "numpy", "stable-baselines3"})
    found = {name: version for name in shown if (version := _installed(name))}
    return {"python": platform.python_version(), **found} if found else {}


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _python(*args: str, scratch: str | None = None) -> subprocess.CompletedProcess[str]:
    # A build must find this environment's ninja.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    env = os.environ | {"PATH": path} | ({"TMPDIR": scratch} if scratch else {})
    return subprocess.run(
        [sys.executable, *args], env=env, check=False, capture_output=True, text=True
    )


def _uv_install(*args: str) -> None:
    # uv splits the value of -c at spaces, and a URL has none.
    options = ["--python", sys.executable, "-c", PINS.resolve().as_uri()]
    _python("-m", "uv", "pip", "install", *options, *args).check_returncode()


def _install_embodied(pin: str) -> None:
    """Its source archive lacks three empty files, so no installer takes it as it is. A download
    fails for that reason, and leaves the source unpacked."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--no-deps", "--no-clean", "--no-build-isolation", "--dest", scratch]
        download = _python("-m", "pip", "download", *options, pin, scratch=scratch)
        source = next(Path(scratch).glob("pip-download-*/embodied_*/embodied"), None)
        if source is None:
            raise subprocess.CalledProcessError(1, download.args, stderr=download.stderr)
        for name in ["requirements.txt", "agents/dreamerv3/requirements.txt", "envs/__init__.py"]:
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).touch()
        _uv_install("--no-deps", "--no-build-isolation", str(source.parent))


def _install(peer: str, pins: dict[str, str]) -> None:
    if peer == OURS:
        print("Building the wheel", file=sys.stderr)
        _python("-m", "pip", "install", "--no-deps", str(ROOT / "crates/python")).check_returncode()
        return
    missing = [name for name in PACKAGES[peer] if _installed(name) != pins[name]]
    if missing:
        print(f"Installing {peer}", file=sys.stderr)
    if plain := [name for name in missing if name not in ("embodied", "torch-discounted-cumsum")]:
        _uv_install(*plain)
    if "embodied" in missing:
        _install_embodied(f"embodied=={pins['embodied']}")
    if "torch-discounted-cumsum" in missing:
        # Its C++ must be compiled against the torch that will load it.
        _uv_install("--no-deps", "--no-build-isolation", "torch-discounted-cumsum")


def main(part: str) -> None:
    needed = {recorder for row, recorder in RECORDERS.items() if part in row}
    for suite in SUITES.values():
        for row in suite.matching(part).values():
            needed |= {*row.entrants(), *suite.needs}
    lines = [line for line in PINS.read_text("utf-8").splitlines() if "==" in line]
    pins = {name: version for name, version in (line.split("==") for line in lines)}
    failed = {}
    for peer in sorted(needed - {LIMIT}):
        try:
            _install(peer, pins)
        except subprocess.CalledProcessError as error:
            print(f"Cannot install {peer}:\n{error.stderr}", file=sys.stderr)
            lines = error.stderr.strip().splitlines()
            first = next((line for line in lines if "error" in line.lower() or "×" in line), "")
            failed[peer] = f"cannot be installed: {first.strip() or error}"
    STATE.write_text(json.dumps(failed), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
