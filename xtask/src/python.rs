//! Python tools, in virtual environments under `target/`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell;

/// The requirements file of maturin and the checkers.
pub(crate) const TOOLS: &str = "xtask/requirements.txt";

pub(crate) struct Environment(PathBuf);

impl Environment {
    /// Makes an environment in `folder`, with only pip.
    pub(crate) fn create(folder: PathBuf) -> Result<Self> {
        let system = if cfg!(windows) { "python" } else { "python3" };
        shell::run(Command::new(system).args(["-m", "venv"]).arg(&folder))?;
        Ok(Self(folder))
    }

    /// The environment `name`, with the packages that the files `requirements` pin.
    pub(crate) fn with(requirements: &[&str], name: &str) -> Result<Self> {
        let environment = Self(shell::target().join(format!("venv-{name}")));
        let files = requirements.iter().map(|file| fs::read(shell::root().join(file)));
        let wanted = files.collect::<Result<Vec<_>, _>>()?.concat();
        let stamp = environment.0.join("installed.txt");
        if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
            let mut install = Self::create(environment.0.clone())?.python();
            install.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
            shell::run(install.args(requirements.iter().flat_map(|file| ["-r", file])))?;
            fs::write(stamp, wanted)?;
        }
        Ok(environment)
    }

    /// A call of its interpreter, in the workspace's root.
    pub(crate) fn python(&self) -> Command {
        let mut python =
            Command::new(self.0.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" }));
        python.current_dir(shell::root()).env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        // It could put another copy of the package before the installed one.
        python.env_remove("PYTHONPATH");
        python
    }
}
