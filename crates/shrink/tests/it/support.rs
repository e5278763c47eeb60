//! A project in a temporary folder, and the ways to run things in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde::Deserialize;
use tempfile::TempDir;

pub(crate) struct Project {
    folder: TempDir,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Report {
    pub(crate) default_size: u64,
    pub(crate) flags_size: u64,
    pub(crate) best_size: u64,
    pub(crate) command: Vec<String>,
    pub(crate) artifact: PathBuf,
    pub(crate) rules: Option<PathBuf>,
    pub(crate) rule_count: usize,
    pub(crate) verified: bool,
}

impl Project {
    /// Its path has a space and a comma, which linkers' arguments make much of.
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let project = Self { folder: TempDir::with_prefix("shrink me, ").unwrap() };
        files.iter().for_each(|(name, contents)| project.write(name, contents));
        project
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    pub(crate) fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    /// Every file of the project, with its contents.
    pub(crate) fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.root()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else {
                    files.insert(path.clone(), fs::read(path).unwrap());
                }
            }
        }
        files
    }

    /// The command, as cargo would start it, from outside the project.
    pub(crate) fn shrink(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shrink"));
        command.args(["shrink", "--jobs=2", "--out=out", "--manifest-path=project/Cargo.toml"]);
        command.args(args).current_dir(&self.folder);
        command
    }

    pub(crate) fn report(&self) -> Option<Report> {
        Some(serde_json::from_slice(&fs::read(self.out().join("report.json")).ok()?).unwrap())
    }

    /// Runs the report's command, with no program there before it, and returns the program.
    pub(crate) fn build<'a>(&self, report: &'a Report) -> &'a Path {
        fs::remove_file(&report.artifact).ok();
        succeeds(
            Command::new(&report.command[0]).args(&report.command[1..]).current_dir(self.root()),
        );
        &report.artifact
    }
}

/// What `command` prints, to either stream.
pub(crate) fn succeeds(command: &mut Command) -> String {
    ends_with(0, command.output().unwrap())
}

pub(crate) fn fails(command: &mut Command) -> String {
    ends_with(1, command.output().unwrap())
}

pub(crate) fn ends_with(status: i32, output: Output) -> String {
    let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{printed}");
    printed
}

#[track_caller]
pub(crate) fn assert_says(printed: &str, expected: &str) {
    assert!(printed.contains(expected), "expected `{expected}` in:\n{printed}");
}

/// The code and constants of a program, as binutils counts them.
pub(crate) fn size_of(program: &Path) -> u64 {
    const COUNTED: &str = ".text .rodata .eh_frame .eh_frame_hdr .gcc_except_table";
    let listing = succeeds(Command::new("size").arg("-A").arg(program));
    let rows = listing.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let counted = rows.filter(|row| row.len() == 3 && COUNTED.split(' ').any(|it| it == row[0]));
    counted.map(|row| row[1].parse::<u64>().unwrap()).sum()
}
