"""The manual's blocks of Python. Those marked `python` are run, and those marked `py` compiled."""

import subprocess
import sys

from support import ROOT


def program(page, language="python"):
    """A page with all else blanked out, so that a traceback has the page's line numbers."""
    lines, is_code = [], False
    for line in (ROOT / page).read_text("utf-8").splitlines():
        is_code = is_code and line != "```"
        lines.append(line if is_code else "")
        is_code = is_code or line == f"```{language}"
    return "\n".join(lines)


def pages(language="python", on_ray=None):
    """The pages that have such blocks: those that use Ray, those that do not, or by default all."""
    patterns = ["README.md", "docs/*.md", "examples/README.md", "crates/*/README.md"]
    found = [path.relative_to(ROOT).as_posix() for glob in patterns for path in ROOT.glob(glob)]
    programs = {page: program(page, language) for page in sorted(found)}
    return [
        page
        for page, code in programs.items()
        if code.strip() and on_ray in (None, "import ray" in code or "stepwell.ray" in code)
    ]


def run_page(page, folder):
    script = folder / "page.py"
    script.write_text(program(page), "utf-8")
    result = subprocess.run(
        [sys.executable, script],
        check=False,
        capture_output=True,
        text=True,
        cwd=folder,
        timeout=200,
    )
    assert result.returncode == 0 and "UsageWarning" not in result.stderr, result.stderr
