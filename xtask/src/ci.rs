//! `cargo xtask ci`: everything that a change must pass.

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::{api, book, cuda, modules, wheel};

pub(crate) fn run() -> Result<()> {
    shell::run(&mut cargo(["fmt", "--all", "--check"]))?;
    modules::check()?;
    book::check()?;
    let python = wheel::environment()?;
    wheel::lint(&python)?;
    api::ci(&python)?;
    let everything = ["--workspace", "--all-features", "--locked"];
    shell::run(cargo(["clippy", "--all-targets"]).args(everything).args(["--", "-D", "warnings"]))?;
    shell::run(cargo(["test"]).args(everything))?;
    shell::run(cargo(["doc", "--no-deps"]).args(everything).env("RUSTDOCFLAGS", "-D warnings"))?;
    let emulator = cuda::ci()?;
    wheel::test(&python, emulator.as_deref())
}
