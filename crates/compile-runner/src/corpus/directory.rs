//! Reading MLGO's corpus directory.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rules::Paths;
use super::{Corpus, FlagRules, Skipped, locate, read_json, unreadable};
use crate::{Error, Module, Result};

pub(super) const DESCRIPTION: &str = "corpus_description.json";

/// Flags whose value is a file that clang would write outside the compile's own directory.
const SIDE_OUTPUTS: [&str; 3] =
    ["-dependency-file", "-split-dwarf-output", "-serialize-diagnostic-file"];

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) modules: Vec<String>,
    #[serde(default)]
    pub(super) has_thinlto: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) global_command_override: Option<Vec<String>>,
}

impl Corpus {
    /// Reads an MLGO corpus, given its directory or its `corpus_description.json`.
    ///
    /// A module that lacks a file, or whose `.cmd` does not start with `-cc1`, is skipped. A name
    /// that is absolute or holds `..` is an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &FlagRules::new())
    }

    /// [`open`](Self::open), with edits to the flags.
    pub fn open_with(path: impl AsRef<Path>, rules: &FlagRules) -> Result<Self> {
        let path = locate(path.as_ref(), DESCRIPTION)?;
        let description: Description = read_json(&path)?;
        if description.global_command_override.as_ref().is_some_and(|o| o == &["<UNSPECIFIED>"]) {
            return Err(Error::corpus(&path, "`global_command_override` has not been filled in"));
        }
        let rules = description.complete(rules);
        rules.check()?;

        let (mut modules, mut skipped, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in &description.modules {
            let fault = |reason: &str| Error::corpus(&path, format!("module `{name}`: {reason}"));
            let Some(relative) = inside(name) else {
                return Err(fault("a name must be a relative path without `..`"));
            };
            let files = Files::at(&path.with_file_name(&relative), description.has_thinlto);
            let read = if seen.insert(relative) {
                files.read(description.global_command_override.is_none())
            } else {
                Err("it is listed twice".to_owned())
            };
            match read {
                Err(reason) => skipped.push(Skipped { name: name.clone(), reason }),
                Ok((size, words)) => {
                    let args = description.args(words, &rules, &files).map_err(|e| fault(&e))?;
                    let inputs = [files.bitcode].into_iter().chain(files.index);
                    modules.push(Module::new(name, args).with_inputs(inputs).with_size(size));
                }
            }
        }
        Self::new(&path, modules, skipped)
    }
}

impl Description {
    /// The user's rules, after those that name the input.
    fn complete(&self, rules: &FlagRules) -> FlagRules {
        let mut rules = rules.clone();
        let mut input = vec!["-x", "ir", "{context.module_full_path}"];
        if self.has_thinlto {
            if self.global_command_override.is_some() {
                input.push("-fthinlto-index={context.thinlto_full_path}");
            } else {
                rules = rules.replace("-fthinlto-index", "{context.thinlto_full_path}");
            }
            input.extend(["-mllvm", "-thinlto-assume-merged"]);
        }
        rules.appended.splice(..0, input.into_iter().map(String::from));
        rules
    }

    fn args(
        &self,
        mut words: Vec<OsString>,
        rules: &FlagRules,
        files: &Files,
    ) -> Result<Vec<OsString>, String> {
        let paths = Paths { module: &files.bitcode, thinlto: files.index.as_deref() };
        for word in self.global_command_override.iter().flatten() {
            words.push(paths.expand(word)?);
        }
        Ok(without_flags(rules.apply(words, &paths)?, &SIDE_OUTPUTS))
    }
}

/// The files of one module.
pub(super) struct Files {
    pub(super) bitcode: PathBuf,
    pub(super) command: PathBuf,
    index: Option<PathBuf>,
}

impl Files {
    pub(super) fn at(stem: &Path, has_thinlto: bool) -> Self {
        Self {
            bitcode: stem.with_added_extension("bc"),
            command: stem.with_added_extension("cmd"),
            index: has_thinlto.then(|| stem.with_added_extension("thinlto.bc")),
        }
    }

    /// The size of the bitcode, and the words of the `.cmd` if it is wanted.
    fn read(&self, wants_command: bool) -> Result<(u64, Vec<OsString>), String> {
        let size = |path| std::fs::metadata(path).map_err(|error| unreadable(path, error));
        let bytes = size(&self.bitcode)?.len();
        self.index.as_deref().map(size).transpose()?;
        if !wants_command {
            return Ok((bytes, Vec::new()));
        }
        let text = std::fs::read(&self.command).map_err(|e| unreadable(&self.command, e))?;
        match split_command(&text) {
            words if words[0] == "-cc1" => Ok((bytes, words)),
            _ => Err(format!("{} does not start with `-cc1` and a NUL", self.command.display())),
        }
    }
}

/// The words of a `.cmd` file: at least one.
pub(super) fn split_command(text: &[u8]) -> Vec<OsString> {
    let words = text.strip_suffix(b"\0").unwrap_or(text).split(|&byte| byte == 0);
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// `words` without these flags, and without the word after each.
pub(super) fn without_flags(mut words: Vec<OsString>, flags: &[&str]) -> Vec<OsString> {
    let mut is_value = false;
    words.retain(|word| {
        let was_value = is_value;
        is_value = !was_value && flags.iter().any(|flag| word == flag);
        !was_value && !is_value
    });
    words
}

/// `name` in its plainest form, if it names something below the folder that it is joined to.
fn inside(name: &str) -> Option<PathBuf> {
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts.clone().collect();
    let is_below = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    (is_below && path.file_name().is_some()).then_some(path)
}
