//! How an option gets from rustc to lld.

use std::path::Path;

use anyhow::{Result, bail};

/// What rustc calls to link.
#[derive(Debug, PartialEq)]
pub(super) enum Driver {
    /// lld itself, as for firmware and WebAssembly.
    Lld,
    /// A C compiler, with the arguments that it still needs to call the toolchain's lld.
    CCompiler { choose_lld: Vec<String> },
}

impl Driver {
    /// Reads the command that `rustc --print link-args` gave: variables, and then words in quotes.
    pub(super) fn of(link_command: &str, lld_wrappers: &Path) -> Result<Self> {
        let words = shell_words::split(link_command)?;
        if words.iter().any(|word| word == "-flavor") {
            return Ok(Self::Lld);
        }
        if !words.iter().any(|word| word.starts_with("-Wl,")) {
            let linker = link_command.split_whitespace().find(|word| word.starts_with('"'));
            let linker = linker.unwrap_or("in use");
            bail!("the linker {linker} cannot be driven: use rust-lld, or a C compiler");
        }
        let chosen = words.iter().rev().find_map(|word| word.strip_prefix("-fuse-ld="));
        if let Some(other) = chosen.filter(|linker| *linker != "lld") {
            // Cargo puts the project's flags after ours, so they would win.
            bail!(
                "the linker {other} cannot be driven: take -fuse-ld={other} out of the rustflags"
            );
        }
        let mut choose_lld = vec![format!("-B{}", lld_wrappers.display()), "-fuse-ld=lld".into()];
        choose_lld.retain(|word| !words.contains(word));
        Ok(Self::CCompiler { choose_lld })
    }

    /// The arguments by which rustc links with the toolchain's lld, and gives it `options`.
    pub(super) fn rustc_args(&self, options: &[String]) -> Vec<String> {
        let words = match self {
            Self::Lld => options.to_vec(),
            Self::CCompiler { choose_lld } => {
                let forward = |option: &String| match option.contains(',') {
                    true => vec!["-Xlinker".into(), option.clone()],
                    false => vec![format!("-Wl,{option}")],
                };
                choose_lld.iter().cloned().chain(options.iter().flat_map(forward)).collect()
            }
        };
        words.iter().map(|word| format!("-Clink-arg={word}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args(link_command: &str, option: &str) -> Result<String> {
        let driver = Driver::of(link_command, Path::new("/rust/gcc-ld"))?;
        Ok(driver.rustc_args(&[option.into()]).join(" ").replace("-Clink-arg=", ""))
    }

    #[test]
    fn each_driver_gets_options_in_its_own_spelling() -> Result<()> {
        let with_lld = r#"LC_ALL="C" "cc" "-Wl,--gc-sections" "-B/rust/gcc-ld" "-fuse-ld=lld""#;
        assert_eq!(args(with_lld, "-O2")?, "-Wl,-O2");
        assert_eq!(args(with_lld, "--passes=a,b")?, "-Xlinker --passes=a,b");
        assert_eq!(args(r#"LC_ALL="C" "rust-lld" "-flavor" "gnu""#, "-O2")?, "-O2");
        let with_gnu_ld = r#"LC_ALL="C" "cc" "-Wl,--gc-sections""#;
        assert_eq!(args(with_gnu_ld, "-O2")?, "-B/rust/gcc-ld -fuse-ld=lld -Wl,-O2");
        Ok(())
    }

    #[test]
    fn another_linker_is_named() {
        for (link_command, linker) in [
            (r#"LC_ALL="C" "arm-none-eabi-ld" "main.o""#, r#""arm-none-eabi-ld""#),
            (r#""cc" "-Wl,--gc-sections" "-fuse-ld=lld" "-fuse-ld=mold""#, "mold"),
        ] {
            let error = args(link_command, "-O2").unwrap_err().to_string();
            assert!(error.starts_with(&format!("the linker {linker} cannot")), "{error}");
        }
    }
}
