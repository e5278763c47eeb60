"""A job for a newly installed wheel: `job.py SOURCE`, where SOURCE holds the package's source."""

import pathlib
import sys

import numpy as np

import stepwell
import stepwell.embodied
import stepwell.minari
from stepwell import returns


def files(root: pathlib.Path) -> set[pathlib.Path]:
    found = root.glob("stepwell/**/*")
    return {path.relative_to(root) for path in found if path.suffix in (".py", ".pyi", ".typed")}


installed = pathlib.Path(stepwell.__file__).parent.parent
assert installed.is_relative_to(sys.prefix), installed
assert files(installed) == files(pathlib.Path(sys.argv[1]))

replay = stepwell.Replay(stepwell.Windows(4), capacity=100)
replay.writer().add_many({"reward": np.ones(50, np.float32)})
with stepwell.Checkpoints("checkpoints") as checkpoints:
    checkpoints.save(1, {"replay": replay}).wait()
    batch = next(
        stepwell.Replay(stepwell.Windows(4), restore=checkpoints.latest()).sampler(2, ahead=1)
    )
assert returns.discounted_cumsum_right(batch["reward"], 1.0).tolist() == [[4, 3, 2, 1]] * 2
if sys.platform != "win32":
    from stepwell.compile_runner import Supervisor

    assert Supervisor().run(["echo", "ran"]).stdout == b"ran\n"
print(f"The job ran on stepwell {stepwell.__version__}.")
