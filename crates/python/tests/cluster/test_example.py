import pathlib
import subprocess
import sys

EXAMPLE = pathlib.Path(__file__).parents[4] / "examples/python/sharded.py"


def test_the_example_learns_and_resumes(cluster, tmp_path):
    command = [
        sys.executable,
        EXAMPLE,
        "--steps",
        "3000",
        "--updates",
        "100",
        "--directory",
        tmp_path,
    ]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert "update 100: error 0." in first and "6000 steps in all, and 0 lost" in first
    assert "update 200: error 0.0" in second
    # The checkpoint has the steps that had come by then: 1,000 at least, and perhaps all.
    assert 7000 <= int(second.splitlines()[-1].split()[0]) <= 12000
