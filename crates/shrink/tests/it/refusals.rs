//! What cannot be shrunk is named before any search.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Project, assert_says, fails};

const MANIFEST: &str = "[package]\nname = 'two'\nedition = '2024'";

fn two_programs() -> Project {
    let programs = [("src/bin/a.rs", "fn main() {}"), ("src/bin/b.rs", "fn main() { oops }")];
    Project::new(&[("Cargo.toml", MANIFEST), programs[0], programs[1]])
}

#[test]
fn the_choice_of_program_is_explained() {
    let project = two_programs();
    let choices = "\n  --package=two --bin=a\n  --package=two --bin=b";
    assert_says(&fails(&mut project.shrink(&[])), &format!("choose one:{choices}"));
    assert_says(&fails(&mut project.shrink(&["--bin=c"])), &format!("one of these:{choices}"));
    let library = Project::new(&[("Cargo.toml", MANIFEST), ("src/lib.rs", "")]);
    assert_says(&fails(&mut library.shrink(&[])), "no binary or cdylib");
}

#[test]
fn the_cause_of_a_failure_is_shown() {
    let project = two_programs();
    for (args, expected) in [
        (["--bin=b", "--offline"], "cannot find value `oops`"),
        (["--bin=a", "--target=x86_64-pc-windows-msvc"], "x86_64-pc-windows-msvc cannot be driven"),
        (["--bin=a", "--rules=project/Cargo.toml"], "project/Cargo.toml: line 1: expected SYMBOL"),
    ] {
        assert_says(&fails(&mut project.shrink(&args)), expected);
    }
}

#[test]
fn an_old_compiler_is_named() {
    let project = two_programs();
    project
        .write("old-rustc", "#!/bin/sh\nrustc \"$@\" | sed 's/^LLVM version.*/LLVM version: 17/'");
    let rustc = project.root().join("old-rustc");
    fs::set_permissions(&rustc, fs::Permissions::from_mode(0o755)).unwrap();
    assert_says(&fails(project.shrink(&["--bin=a"]).env("RUSTC", rustc)), "LLVM 22 is needed");
}
