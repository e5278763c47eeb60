//! The crates, as a dependency of a new project.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{Site, url};
use crate::metadata::published;
use crate::shell::{self, cargo};

const MANIFEST: &str = r#"
[package]
name = "job"
edition = "2024"

[profile.dev]
debug = false

[dependencies]
anyhow = "1"
clap = { version = "4", features = ["derive"] }
serde = { version = "1", features = ["derive"] }
"#;

/// A library with calls to decide on.
const SUBJECT: &str = "
pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_lowercase).collect()
}
";

pub(super) fn from_packages(site: &Site) -> Result<()> {
    let crates = published(&site.clone)?;
    // The job builds all of them, so cargo need not.
    let mut package = cargo(["package", "--locked", "--no-verify"]);
    package.args(crates.iter().flat_map(|package| ["--package", &package.name]));
    site.run(&site.clone, &mut package)?;

    let (mut patches, mut shrink) = (String::new(), None);
    for package in &crates {
        let archive = format!("package/{}-{}.crate", package.name, package.version);
        let folder = site.unpack(&site.build().join(archive))?;
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(folder.join(file).is_file(), "the package {} has no {file}", package.name);
        }
        check_includes(&folder)?;
        patches +=
            &format!("{} = {{ path = {} }}\n", package.name, serde_json::to_string(&folder)?);
        if package.name == "stepwell-shrink" {
            shrink = Some(folder);
        }
    }
    run_actors(site, "version = '*'", &patches)?;

    let config = site.folder("config")?.join("patches.toml");
    fs::write(&config, ["[patch.crates-io]", &patches].join("\n"))?;
    let shrink = shrink.context("`cargo shrink` is not among the packages")?;
    run_shrink(site, cargo(["install", "--path"]).arg(shrink).arg("--config").arg(config))
}

pub(super) fn from_git(site: &Site) -> Result<()> {
    run_actors(site, &format!("git = '{}', rev = '{}'", url(), site.commit), "")?;
    let install = || cargo(["install", "--git", &url(), "--rev", &site.commit, "--locked"]);
    run_shrink(site, install().arg("stepwell-shrink"))?;

    let project = site.folder("inlining")?;
    let mut install = install();
    install.args(["stepwell-examples", "--example", "inlining", "--debug", "--root", "."]);
    site.run(&project, &mut install)?;
    fs::create_dir_all(project.join("subject/src"))?;
    fs::write(project.join("subject/Cargo.toml"), "[package]\nname = 'words'\nedition = '2024'")?;
    fs::write(project.join("subject/src/lib.rs"), SUBJECT)?;
    let mut inlining = Command::new(project.join("bin/inlining"));
    shell::run(inlining.args(["subject", "--seconds", "3", "--out", "out"]).current_dir(&project))?;
    ensure!(project.join("out/words.o").is_file(), "`inlining` wrote no object");
    Ok(())
}

/// Has `install` put `cargo shrink` where cargo finds it, and shrinks a new project with it.
fn run_shrink(site: &Site, install: &mut Command) -> Result<()> {
    let project = site.folder("shrink")?;
    site.run(&project, install.args(["--debug", "--root", "."]))?;
    site.run(&project, &mut cargo(["new", "--vcs", "none", "hello"]))?;

    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([project.join("bin")].into_iter().chain(env::split_paths(&path)))?;
    let check = r#"--check="$SHRINK_ARTIFACT" | grep 'Hello, world'"#;
    let mut shrink = cargo(["shrink", "--seconds=0", "--out=out", check]);
    shell::run(shrink.env("PATH", path).current_dir(project.join("hello")))?;
    let report = fs::read(project.join("hello/out/report.json"))?;
    let report: serde_json::Value = serde_json::from_slice(&report)?;
    let [best, default] = ["best_size", "default_size"].map(|key| report[key].as_u64());
    ensure!(best < default, "`cargo shrink` gained nothing: {report}");
    Ok(())
}

/// Makes a project of the `actors` example, which trains and saves, and then goes on from there.
fn run_actors(site: &Site, source: &str, patches: &str) -> Result<()> {
    let project = site.folder("job")?;
    let stepwell = format!("stepwell = {{ {source}, features = ['dreamer'] }}");
    fs::write(
        project.join("Cargo.toml"),
        [MANIFEST, &stepwell, "[patch.crates-io]", patches].join("\n"),
    )?;
    fs::copy(site.clone.join("Cargo.lock"), project.join("Cargo.lock"))?;
    fs::create_dir(project.join("src"))?;
    fs::copy(site.clone.join("examples/actors.rs"), project.join("src/main.rs"))?;
    site.run(&project, &mut cargo(["build"]))?;

    let mut job = Command::new(site.build().join("debug/job"));
    job.args(["--actors", "2", "--seconds", "2", "--checkpoints", "saved"]).current_dir(&project);
    shell::run(&mut job)?;
    let second = shell::output(&mut job)?;
    ensure!(second.starts_with("Going on from update"), "the job did not resume:\n{second}");
    Ok(())
}

/// Fails if Rust source of the package at `root` includes a file that is not in it. A build would
/// miss those that only doctests include.
fn check_includes(root: &Path) -> Result<()> {
    let root = root.canonicalize()?;
    for path in shell::rust_files(&root)? {
        let source = fs::read_to_string(&path)?;
        let calls = ["include_str!(\"", "include_bytes!(\""].map(|call| source.split(call).skip(1));
        for name in calls.into_iter().flatten().filter_map(|rest| rest.split('"').next()) {
            let file = path.with_file_name(name).canonicalize();
            let is_inside = file.is_ok_and(|file| file.starts_with(&root));
            ensure!(is_inside, "{} includes {name}, which its package lacks", path.display());
        }
    }
    Ok(())
}

#[test]
fn an_include_from_outside_the_package_is_refused() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let root = outside.path().join("package");
    fs::create_dir_all(root.join("src"))?;
    fs::write(outside.path().join("README.md"), "")?;
    fs::write(root.join("README.md"), "")?;
    for (name, is_fine) in [("../README.md", true), ("../../README.md", false), ("no.md", false)] {
        fs::write(root.join("src/lib.rs"), format!("#[doc = include_str!({name:?})]"))?;
        assert_eq!(check_includes(&root).is_ok(), is_fine, "{name}");
    }
    Ok(())
}
