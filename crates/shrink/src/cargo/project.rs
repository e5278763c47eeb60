//! Which program of which package the user means.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::options::BuildOptions;

/// One program of a cargo project.
pub(crate) struct Project {
    directory: PathBuf,
    workspace_root: PathBuf,
    target_directory: PathBuf,
    choice: Choice,
}

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Member>,
    workspace_default_members: Vec<String>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Member {
    id: String,
    name: String,
    default_run: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
    #[serde(default, rename = "required-features")]
    required_features: Vec<String>,
}

/// A program that could be shrunk.
#[derive(Clone)]
struct Choice {
    package: String,
    /// Cargo's word: `bin`, `example` or `cdylib`.
    kind: &'static str,
    name: String,
    required_features: Vec<String>,
}

impl Project {
    pub(crate) fn find(manifest: Option<&Path>, options: &BuildOptions) -> Result<Self> {
        let directory = match manifest {
            Some(manifest) => directory_of(manifest)?,
            None => std::env::current_dir()?,
        };
        let mut metadata = Command::new("cargo");
        metadata
            .args(["metadata", "--no-deps", "--format-version=1"])
            .args(options.general_flags());
        let listing = super::run(metadata.current_dir(&directory));
        let workspace: Workspace =
            serde_json::from_str(&listing.context("cargo cannot read the project")?)?;
        let choice = workspace.choose(options)?;
        let Workspace { workspace_root, target_directory, .. } = workspace;
        Ok(Self { directory, workspace_root, target_directory, choice })
    }

    /// Where cargo runs, and so finds the project's own `.cargo/config.toml`.
    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where cargo runs rustc, and rustc the linker.
    pub(crate) fn workspace_root(&self) -> &Path {
        &self.workspace_root
    }

    pub(crate) fn name(&self) -> &str {
        &self.choice.name
    }

    pub(crate) fn default_output(&self) -> PathBuf {
        self.target_directory.join("shrink").join(self.name())
    }

    /// The flags by which `cargo rustc` builds this program.
    pub(super) fn selection(&self) -> Vec<String> {
        let mut flags = self.choice.flags();
        flags.extend(self.choice.required_features.iter().map(|it| format!("--features={it}")));
        if self.choice.kind == "cdylib" {
            // Cargo skips LTO for a library that is also an rlib.
            flags.push("--crate-type=cdylib".into());
        }
        flags
    }
}

fn directory_of(manifest: &Path) -> Result<PathBuf> {
    let is_manifest = manifest.ends_with("Cargo.toml") && manifest.is_file();
    ensure!(is_manifest, "expected the path of a Cargo.toml, got {}", manifest.display());
    Ok(std::path::absolute(manifest)?.with_file_name("").canonicalize()?)
}

impl Workspace {
    /// The one program that the flags name. Where they are silent, that is what `cargo run` would
    /// run, or else a cdylib.
    fn choose(&self, options: &BuildOptions) -> Result<Choice> {
        let (kinds, name): (&[_], _) = match (&options.bin, &options.example) {
            (Some(name), _) => (&["bin"], Some(name)),
            (_, Some(name)) => (&["example"], Some(name)),
            _ if options.lib => (&["cdylib"], None),
            _ => (&["bin", "cdylib"], None),
        };
        let is_searched = |member: &&Member| match &options.package {
            Some(package) => member.name == *package,
            None => self.workspace_default_members.contains(&member.id),
        };
        for kind in kinds {
            let mut matching = Vec::new();
            for member in self.packages.iter().filter(is_searched) {
                let name = name.or(member.default_run.as_ref().filter(|_| *kind == "bin"));
                let is_named = |choice: &Choice| name.is_none_or(|name| *name == choice.name);
                matching.extend(member.programs(kind).filter(is_named));
            }
            match matching.as_slice() {
                [] => {}
                [only] => return Ok(only.clone()),
                several => bail!("there are several programs; choose one:{}", list(several)),
            }
        }
        let of_kind = |kind| self.packages.iter().flat_map(move |member| member.programs(kind));
        let all = Vec::from_iter(["bin", "cdylib", "example"].into_iter().flat_map(of_kind));
        ensure!(!all.is_empty(), "the project has no binary or cdylib, so nothing in it is linked");
        bail!("no such program; choose one of these:{}", list(&all))
    }
}

impl Member {
    fn programs(&self, kind: &'static str) -> impl Iterator<Item = Choice> {
        let targets = self.targets.iter().filter(move |it| it.kind.iter().any(|own| own == kind));
        targets.map(move |it| Choice {
            package: self.name.clone(),
            kind,
            name: it.name.clone(),
            required_features: it.required_features.clone(),
        })
    }
}

impl Choice {
    fn flags(&self) -> Vec<String> {
        let target = match self.kind {
            "cdylib" => "--lib".into(),
            kind => format!("--{kind}={}", self.name),
        };
        vec![format!("--package={}", self.package), target]
    }
}

fn list(choices: &[Choice]) -> String {
    choices.iter().map(|choice| format!("\n  {}", choice.flags().join(" "))).collect()
}
