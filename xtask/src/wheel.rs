//! Checking the Python package: its source, and a wheel built from it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::python::{Environment, TOOLS};
use crate::shell;

const TESTS: &str = "crates/python/tests";

/// The tools, and everything that the package can work with.
pub(crate) fn environment() -> Result<Environment> {
    Environment::with(&[TOOLS, "crates/python/tests/requirements.txt"], "python")
}

/// Runs ruff on all Python, and mypy on the source that pyproject.toml lists.
pub(crate) fn lint(tools: &Environment) -> Result<()> {
    shell::run(tools.python().args(["-m", "ruff", "format", "--check"]))?;
    shell::run(tools.python().args(["-m", "ruff", "check"]))?;
    shell::run(tools.python().args(["-m", "mypy"]))
}

/// Builds a wheel with debug assertions, installs it, and returns its path.
fn install(tools: &Environment) -> Result<PathBuf> {
    let folder = shell::target().join("tested-wheel");
    _ = fs::remove_dir_all(&folder);
    let mut build = tools.python();
    build.args(["-m", "maturin", "build", "--profile=dev", "--locked", "--out"]).arg(&folder);
    shell::run(build.current_dir(shell::root().join("crates/python")))?;
    let wheel = fs::read_dir(folder)?.next().context("maturin wrote nothing")??.path();
    put(tools, &wheel).map(|()| wheel)
}

fn put(environment: &Environment, wheel: &Path) -> Result<()> {
    let install = ["-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall"];
    shell::run(environment.python().args(install).arg(wheel))
}

/// Runs every test, with the CUDA `emulator` if there is one, and then those that need only NumPy
/// with its oldest version.
pub(crate) fn test(tools: &Environment, emulator: Option<&Path>) -> Result<()> {
    let wheel = install(tools)?;
    let mut pytest = tools.python();
    if let Some(emulator) = emulator {
        pytest.env("LD_LIBRARY_PATH", emulator).env("STEPWELL_EMULATED_CUDA", "1");
    }
    shell::run(pytest.args(["-m", "pytest", TESTS]))?;

    let oldest = Environment::with(&["crates/python/tests/requirements-oldest.txt"], "oldest")?;
    put(&oldest, &wheel)?;
    let extras =
        ["minari", "ray_cluster", "torch"].map(|name| format!("--ignore={TESTS}/test_{name}.py"));
    shell::run(
        oldest
            .python()
            // Those that need torch skip themselves here, and have run above.
            .env_remove("STEPWELL_NO_SKIPS")
            .args(["-m", "pytest", TESTS])
            .args(extras)
            .args(["cluster", "frameworks"].map(|folder| format!("--ignore={TESTS}/{folder}"))),
    )
}
