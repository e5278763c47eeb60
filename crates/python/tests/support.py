"""What several test modules need."""

import pathlib
import subprocess
import sys
import textwrap

import numpy as np

ROOT = pathlib.Path(__file__).parents[3]


def same(got, expected):
    """Nested dicts are equal in keys, dtypes, shapes and values."""
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            same(got[key], expected[key])
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def command(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def run(source, *arguments, **options):
    """Runs a program in a new interpreter, which must end well and quietly. Returns its output."""
    result = subprocess.run(
        command(source, *arguments),
        check=False,
        capture_output=True,
        text=True,
        timeout=60,
        **options,
    )
    assert (result.returncode, result.stderr) == (0, ""), f"{result.returncode}: {result.stderr}"
    return result.stdout
