//! An ordinary program: with std, a dependency, a feature, a build script and some C.

use std::process::Command;

use crate::support::{Project, assert_says, size_of, succeeds};

const APP_MANIFEST: &str = "
[package]
name = 'app'
edition = '2024'

[features]
loud = []

[dependencies]
words = { path = '../words' }
";

const BUILD_SCRIPT: &str = r#"
use std::process::Command;

fn main() {
    let out = std::env::var("OUT_DIR").unwrap();
    let (object, library) = (format!("{out}/twice.o"), format!("{out}/libtwice.a"));
    assert!(Command::new("cc").args(["-c", "twice.c", "-o", &object]).status().unwrap().success());
    assert!(Command::new("ar").args(["rcs", &library, &object]).status().unwrap().success());
    println!("cargo::rustc-link-search={out}\ncargo::rustc-link-lib=static=twice");
}
"#;

const APP: &str = r#"
unsafe extern "C" {
    safe fn twice(number: usize) -> usize;
}

fn main() {
    let text = std::env::args().nth(1).unwrap();
    let text = if cfg!(feature = "loud") { text.to_uppercase() } else { text };
    let caught = std::panic::catch_unwind(|| words::count("").len() - 1 + words::count("")["a"]);
    println!("{:?} {} {}", words::count(&text), twice(text.len()), caught.is_err());
}
"#;

const WORDS: &str = "
pub fn count(text: &str) -> std::collections::BTreeMap<&str, usize> {
    let mut counts = std::collections::BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}
";

#[test]
fn a_program_with_a_dependency_shrinks_and_still_runs() {
    let project = Project::new(&[
        ("Cargo.toml", "[workspace]\nmembers = ['app', 'words']\n[profile.release]\nstrip = true"),
        ("app/Cargo.toml", APP_MANIFEST),
        ("app/build.rs", BUILD_SCRIPT),
        ("app/twice.c", "unsigned long twice(unsigned long number) { return 2 * number; }"),
        ("app/src/main.rs", APP),
        ("words/Cargo.toml", "[package]\nname = 'words'\nedition = '2024'"),
        ("words/src/lib.rs", WORDS),
    ]);
    let files = project.files();
    let args = ["--seconds=0", "--features=loud", "--keep-unwinding"];
    let printed = succeeds(&mut project.shrink(&args));
    assert_says(&printed, "Flags alone");
    assert!(project.files() == files, "the project has changed");

    let report = project.report().unwrap();
    assert!(report.verified && report.best_size < report.default_size * 97 / 100, "{report:?}");
    let program = project.build(&report);
    assert_eq!(size_of(program), report.best_size);
    assert_says(&succeeds(Command::new(program).arg("b a b")), r#"{"A": 1, "B": 2} 10 true"#);
}
