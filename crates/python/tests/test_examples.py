import subprocess
import sys

from support import ROOT


def test_dqn_learns_and_goes_on_exactly_after_a_kill(tmp_path):
    def command(name):
        options = ["--steps", "3000", "--directory", tmp_path / name]
        return [sys.executable, ROOT / "examples/python/dqn.py", *options]

    whole = subprocess.check_output(command("whole"), text=True).splitlines()
    with subprocess.Popen(command("cut"), stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline().strip() for _ in range(3)] == whole[:3]
        process.kill()
    first, *rest = subprocess.check_output(command("cut"), text=True).splitlines()
    assert first.startswith("Going on") and rest and rest == whole[-len(rest) :]
    assert float(whole[-1].split()[-1]) > 2 * float(whole[0].split()[-1])
