//! Checks that the replay's modules are a stack: each imports only from those that `lib.rs` lists before it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::shell;

pub(crate) fn check() -> Result<()> {
    let source = shell::root().join("crates/replay/src");
    let root = fs::read_to_string(source.join("lib.rs"))?;
    let stack: Vec<&str> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let mut faults = Vec::new();
    for (level, module) in stack.iter().enumerate() {
        let files = files_of(&source.join(module))?;
        ensure!(!files.is_empty(), "the replay's module `{module}` has no files");
        for file in files {
            let text = fs::read_to_string(&file)?;
            let others = imported_modules(&text).filter(|name| !stack[..=level].contains(name));
            faults.extend(others.map(|name| format!("{} names `crate::{name}`", file.display())));
        }
    }
    ensure!(
        faults.is_empty(),
        "a module of the replay may name only itself and those before it in {stack:?}:\n{}",
        faults.join("\n"),
    );
    Ok(())
}

/// The file `module.rs`, or all files under the folder `module`.
fn files_of(module: &Path) -> Result<Vec<PathBuf>> {
    if module.is_dir() { shell::rust_files(module) } else { Ok(vec![module.with_extension("rs")]) }
}

/// The word after each `crate::` outside comments. It is empty for a group in braces, which is thus refused.
fn imported_modules(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.filter_map(|path| {
        path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
    })
}

#[test]
fn imports_are_found_in_code_and_not_in_docs() {
    let text = "/// [`crate::Replay`]\nuse crate::mem::Pool;\nuse crate::{a, b};\nf(crate::id::X)";
    assert_eq!(Vec::from_iter(imported_modules(text)), ["mem", "", "id"]);
}
