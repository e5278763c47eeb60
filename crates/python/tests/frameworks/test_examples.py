import re
import subprocess
import sys

from support import ROOT

EXAMPLES = ROOT / "examples/python"


def output(name, *options):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *options], text=True)


def test_ppo_learns():
    lines = output("ppo.py", "--rollouts", "10").splitlines()
    assert float(lines[-1].split()[-1]) > 3 * float(lines[0].split()[-1])


def test_dqn_on_atari_takes_a_fraction_of_the_memory():
    printed = output("sb3_atari.py", "--steps", "1000", "--learning-starts", "980")
    ours, theirs = (int(size.replace(",", "")) for size in re.findall(r"([\d,]+) bytes", printed))
    assert theirs == 2 * 4 * 84 * 84 + 16 and ours < theirs / 5
