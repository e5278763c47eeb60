"""Replay and compile workers on a Ray cluster. Needs the extra `ray`.

Nothing here starts Ray: call `ray.init()` first.
"""

from importlib.util import find_spec as _find_spec

if _find_spec("ray") is None:
    raise ModuleNotFoundError("stepwell.ray needs Ray: pip install 'stepwell[ray]'", name="ray")

from stepwell._types import publish as _publish
from stepwell.ray._compile import CompilePool
from stepwell.ray._ledger import Restart
from stepwell.ray._replay import ShardedReplay, ShardSettings
from stepwell.ray._sampler import Sampler
from stepwell.ray._writers import VectorWriter, Writer

__all__ = [
    "CompilePool",
    "Restart",
    "Sampler",
    "ShardSettings",
    "ShardedReplay",
    "VectorWriter",
    "Writer",
]
_publish(globals())
