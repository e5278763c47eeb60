//! The Python package, in new environments.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Site, url};
use crate::python::{Environment, TOOLS};

/// On Linux the wheel is for glibc 2.28, as NumPy's is. Maturin fails if it needs a later one.
const PLATFORM: &[&str] =
    if cfg!(target_os = "linux") { &["--zig", "--compatibility=manylinux_2_28"] } else { &[] };

pub(super) fn from_wheel(site: &Site) -> Result<()> {
    let tools = Environment::with(&[TOOLS, "xtask/src/package/requirements.txt"], "package")?;
    let maturin = |folder: &Path, args: &[&str]| -> Result<PathBuf> {
        let (out, mut python) = (site.folder("dist")?, tools.python());
        python.env("CARGO_ZIGBUILD_PYTHON_PATH", tools.python().get_program());
        site.run(folder, python.args(["-m", "maturin"]).args(args).arg("--out").arg(&out))?;
        Ok(fs::read_dir(out)?.next().context("maturin wrote nothing")??.path())
    };
    let sdist = maturin(&site.clone.join("crates/python"), &["sdist"])?;
    let wheel = maturin(&site.unpack(&sdist)?, &[&["build"], PLATFORM].concat())?;
    site.keep(&wheel)?;
    run_job(site, &wheel.to_string_lossy())
}

pub(super) fn from_git(site: &Site) -> Result<()> {
    run_job(site, &format!("git+{}@{}#subdirectory=crates/python", url(), site.commit))
}

fn run_job(site: &Site, requirement: &str) -> Result<()> {
    let project = site.folder("job")?;
    let environment = Environment::create(project.join("venv"))?;
    // Isolated, Python ignores PYTHONPATH and the script's folder.
    let mut install = environment.python();
    install.args(["-I", "-m", "pip", "install", "--quiet", "--no-cache-dir", requirement]);
    // The wheel is the optimized build. A second one would only take time.
    site.run(&project, install.env("MATURIN_PEP517_ARGS", "--profile dev"))?;
    let mut job = environment.python();
    job.arg("-I").arg(site.clone.join("xtask/src/package/job.py"));
    site.run(&project, job.arg(site.clone.join("crates/python/python")))
}
