//! Reading a `compile_commands.json`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::acceptance::Acceptance;
use super::driver_flags::Flag;
use super::precompiled::Headers;
use super::{
    Corpus, Skipped, driver_flags, has_extension, locate, read_json, read_text, unreadable,
};
use crate::{Module, Result};

const SOURCE_EXTENSIONS: [&str; 12] =
    ["c", "i", "cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "ii", "m", "mm"];
/// What a command that also links may name.
const LINKED_EXTENSIONS: [&str; 7] = ["o", "obj", "a", "so", "dylib", "s", "S"];
/// How many response files one entry may read, which also ends a cycle of them.
const MAX_RESPONSE_FILES: usize = 64;

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// An entry with its command in words.
struct BuildCommand {
    directory: PathBuf,
    file: PathBuf,
    words: Vec<String>,
}

/// An entry that clang can compile, before it has a name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Unit {
    /// Canonical, so it holds no `..`.
    source: PathBuf,
    args: Vec<OsString>,
    size: u64,
}

impl Corpus {
    /// Makes a corpus of the sources in a `compile_commands.json`, given it or its directory. This
    /// compiles none of them, and writes nothing.
    ///
    /// Each command loses its launchers (such as `ccache`), its compiler, and its output,
    /// dependency, LTO and optimisation flags, and gains `-w -Oz`. A module is named by its
    /// source's path from the folder that holds all the sources. The [module's page](super) has an
    /// example.
    ///
    /// Precompiled headers give way to their sources. If [`Inliner::clang`] would find a clang, it is
    /// asked about the flags, and those that it does not know are dropped.
    ///
    /// An entry is skipped if it is malformed, repeats another, needs a shell, does not compile an
    /// existing C, C++ or Objective-C file, or is for a machine or an object format that cannot be used.
    ///
    /// [`Inliner::clang`]: crate::llvm::Inliner::clang
    pub fn from_compile_commands(path: impl AsRef<Path>) -> Result<Self> {
        let path = locate(path.as_ref(), "compile_commands.json")?;
        let folder = path.parent().unwrap_or(&path);
        let (mut units, mut skipped, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut commands, mut headers) = (Vec::new(), Headers::default());
        for (number, entry) in read_json::<Vec<Value>>(&path)?.into_iter().enumerate() {
            let name = match entry["file"].as_str() {
                Some(file) => file.to_owned(),
                None => format!("entry {}", number + 1),
            };
            let command = BuildCommand::new(entry, folder);
            if let Ok(BuildCommand { directory, file, words }) = &command {
                headers.note(directory, file, words);
            }
            commands.push((name, command));
        }
        let mut acceptance = Acceptance::new();
        for (name, command) in commands {
            match command.and_then(|command| Unit::new(command, &headers, &mut acceptance)) {
                Ok(unit) if seen.insert(unit.clone()) => units.push(unit),
                Ok(_) => {
                    skipped.push(Skipped { name, reason: "it repeats an earlier entry".into() })
                }
                Err(reason) => skipped.push(Skipped { name, reason }),
            }
        }
        Self::new(&path, name_units(&units), skipped)
    }
}

impl BuildCommand {
    fn new(entry: Value, folder: &Path) -> Result<Self, String> {
        let Entry { directory, file, arguments, command } =
            serde_json::from_value(entry).map_err(|error| error.to_string())?;
        let directory = canonical(folder.join(directory))?;
        let words = match (arguments, command) {
            (Some(words), _) => words,
            (None, Some(command)) => split_command(&command)?,
            (None, None) => return Err("it has neither `arguments` nor `command`".into()),
        };
        Ok(Self { words: expand_response_files(words, &directory)?, directory, file })
    }
}

impl Unit {
    fn new(
        command: BuildCommand,
        headers: &Headers,
        clang: &mut Acceptance,
    ) -> Result<Self, String> {
        let BuildCommand { directory, file, words } = command;
        if !has_extension(&file, &SOURCE_EXTENSIONS) {
            return Err("it is not a C, C++ or Objective-C source file".into());
        }
        let source = canonical(directory.join(file))?;
        let size = source.metadata().map_err(|error| unreadable(&source, error))?.len();

        let flags = only_input(driver_flags::for_clang(words)?, &directory, &source)?;
        let flags = clang.filter(headers.replace(&directory, flags)?)?;
        let mut working_directory = OsString::from("-working-directory=");
        working_directory.push(&directory);
        let words = flags.into_iter().flat_map(Flag::into_words).map(Into::into);
        Ok(Self { source, args: [working_directory].into_iter().chain(words).collect(), size })
    }
}

/// Drops the other files of a command such as `cc a.c b.c main.o -o program`.
fn only_input(mut flags: Vec<Flag>, directory: &Path, source: &Path) -> Result<Vec<Flag>, String> {
    let is_source =
        |input: &str| directory.join(input).canonicalize().is_ok_and(|own| own == source);
    if !flags.iter().filter_map(Flag::input).any(is_source) {
        return Err("its command does not name its file".into());
    }
    let is_other_file = |input: &str| {
        let kinds = [&SOURCE_EXTENSIONS[..], &LINKED_EXTENSIONS];
        kinds.iter().any(|kind| has_extension(input.as_ref(), kind)) && !is_source(input)
    };
    flags.retain(|flag| !flag.input().is_some_and(is_other_file));
    Ok(flags)
}

fn canonical(path: PathBuf) -> Result<PathBuf, String> {
    path.canonicalize().map_err(|error| unreadable(&path, error))
}

/// Splits by a shell's quoting rules, and expands nothing.
fn split_command(command: &str) -> Result<Vec<String>, String> {
    const SHELL_WORDS: [&str; 8] = ["&", "|", ";", ">", "<", "1>", "2>", "`"];
    let words = split(command)?;
    match words.iter().find(|word| SHELL_WORDS.iter().any(|start| word.starts_with(start))) {
        Some(operator) => Err(format!("its command needs a shell for `{operator}`")),
        None => Ok(words),
    }
}

fn split(text: &str) -> Result<Vec<String>, String> {
    // `#` starts no comment here, and SCons begins paths with it. It hides as a NUL, which no word has.
    let hidden = text.replace("\r\n", "\n").replace('#', "\0");
    let words = shell_words::split(&hidden).map_err(|error| format!("bad quoting: {error}"))?;
    Ok(words.iter().map(|word| word.replace('\0', "#")).collect())
}

/// Puts the words of each `@file` in its place, so that the flags in it are stripped too.
fn expand_response_files(mut words: Vec<String>, directory: &Path) -> Result<Vec<String>, String> {
    for _ in 0..=MAX_RESPONSE_FILES {
        let Some(at) = words.iter().position(|word| word.starts_with('@')) else {
            return Ok(words);
        };
        let text = read_text(&directory.join(&words[at][1..])).map_err(|e| e.to_string())?;
        words.splice(at..=at, split(&text)?);
    }
    Err(format!("it reads more than {MAX_RESPONSE_FILES} response files"))
}

/// A source that is compiled in several ways is `a.c`, then `a.c.2`, and so on.
fn name_units(units: &[Unit]) -> Vec<Module> {
    let mut root = units.first().and_then(|unit| unit.source.parent()).unwrap_or(Path::new("/"));
    for unit in units {
        root = root.ancestors().find(|root| unit.source.starts_with(root)).unwrap_or(root);
    }
    let mut taken = HashSet::new();
    let module = |unit: &Unit| {
        let path: PathBuf = unit.source.components().skip(root.components().count()).collect();
        let (mut name, mut copy) = (path.display().to_string(), 1);
        while !taken.insert(name.clone()) {
            copy += 1;
            name = format!("{}.{copy}", path.display());
        }
        Module::new(name, &unit.args).with_size(unit.size)
    };
    units.iter().map(module).collect()
}
