//! Asking clang which of a build's targets and flags it accepts.
//!
//! GCC has hundreds of flags that clang does not know, and each release of either changes the list.
//! So clang is asked, once for each target and each flag that has not come up before.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::driver_flags::Flag;
use crate::llvm::{clang_program, text_size};
use crate::process::{Output, Supervisor};
use crate::{Error, Result};

/// Without one of these the object would be for another machine, so they are never dropped.
const MACHINE_FLAGS: [&str; 7] =
    ["-mabi=", "-march=", "-mcpu=", "-mfloat-abi=", "-mfpu=", "-mmcu=", "-mthumb"];

#[derive(Clone)]
enum Answer {
    Accepted,
    /// clang has no such flag, or none for this target.
    Unknown,
    /// The reason to skip the entry.
    Refused(String),
}

pub(super) struct Acceptance {
    /// Without a clang, everything is left as it is.
    clang: LazyCell<Option<PathBuf>>,
    targets: HashMap<String, Result<(), String>>,
    /// By target and flag.
    answers: HashMap<(Option<String>, String), Answer>,
}

impl Acceptance {
    pub(super) fn new() -> Self {
        let clang = LazyCell::new((|| clang_program().ok()) as fn() -> _);
        Self { clang, targets: HashMap::new(), answers: HashMap::new() }
    }

    /// Removes the flags that clang does not know. The error is the reason to skip the entry.
    pub(super) fn filter(&mut self, mut flags: Vec<Flag>) -> Result<Vec<Flag>, String> {
        let target = flags.iter().rev().find_map(Flag::target).map(str::to_owned);
        if let Some(target) = &target {
            self.check_target(target)?;
        }
        let key = |word: &str| (target.clone(), word.to_owned());
        let words = || flags.iter().filter_map(in_question);
        let new = Vec::from_iter(words().filter(|word| !self.answers.contains_key(&key(word))));
        for (word, answer) in self.ask(target.as_deref(), new) {
            self.answers.insert(key(word), answer);
        }
        for word in words() {
            if let Answer::Refused(reason) = &self.answers[&key(word)] {
                return Err(reason.clone());
            }
        }
        let is_unknown = |word: &str| matches!(self.answers[&key(word)], Answer::Unknown);
        flags.retain(|flag| !in_question(flag).is_some_and(is_unknown));
        Ok(flags)
    }

    /// Compiles an empty file, to see that there is a back end and that its objects can be measured.
    fn check_target(&mut self, target: &str) -> Result<(), String> {
        let Some(clang) = &*self.clang else { return Ok(()) };
        let check = || match compile_nothing(clang, Some(target), &["-o", "-"]) {
            Ok(output) => text_size(&output.stdout).map(drop).map_err(|error| error.to_string()),
            Err(Error::Exit { stderr, .. }) => Err(stderr.trim().to_owned()),
            Err(_) => Ok(()),
        };
        let checked = self.targets.entry(target.to_owned()).or_insert_with(check).clone();
        checked.map_err(|reason| format!("its target `{target}` cannot be used: {reason}"))
    }

    /// Only the end of clang's complaints is kept, so it is asked again until it has no new ones.
    fn ask<'a>(&self, target: Option<&str>, mut open: Vec<&'a str>) -> Vec<(&'a str, Answer)> {
        let mut answers = Vec::new();
        while !open.is_empty()
            && let Some(clang) = &*self.clang
            && let Err(Error::Exit { stderr, .. }) =
                compile_nothing(clang, target, &[&["-###"], &open[..]].concat())
        {
            let before = open.len();
            open.retain(|&word| {
                let answer = stderr.lines().find_map(|line| complaint(line, word));
                answer.map(|answer| answers.push((word, answer))).is_none()
            });
            if open.len() == before {
                break;
            }
        }
        answers.extend(open.into_iter().map(|word| (word, Answer::Accepted)));
        answers
    }
}

/// The flags on which compilers differ.
fn in_question(flag: &Flag) -> Option<&str> {
    let starts = |word: &&str| ["-f", "-g", "-m", "-Wa,"].iter().any(|own| word.starts_with(own));
    flag.alone().filter(starts)
}

/// What a line of clang's output says against `word`, if anything.
fn complaint(line: &str, word: &str) -> Option<Answer> {
    let message = line.split_once("error: ")?.1;
    let refused = || Answer::Refused(format!("clang refuses `{word}`: {message}"));
    // `unknown argument: 'FLAG'`, or `unsupported argument 'VALUE' to option 'PREFIX'`.
    let mut quoted = message.split('\'').skip(1).step_by(2);
    let first = quoted.next()?;
    if message.starts_with("unsupported argument") {
        let values = word.strip_prefix(quoted.next()?)?;
        return values.split(',').any(|value| value == first).then(refused);
    }
    let is_about_word = first == word || (first.ends_with('=') && word.starts_with(first));
    let is_unknown = ["unknown argument", "unsupported option"].map(|own| message.starts_with(own));
    if !(is_about_word && is_unknown.contains(&true)) {
        return None;
    }
    let is_machine = |own: &&str| word == *own || (own.ends_with('=') && word.starts_with(own));
    if MACHINE_FLAGS.iter().any(is_machine) {
        return Some(refused());
    }
    tracing::warn!(
        flag = word,
        "clang does not know this flag, so modules are compiled without it"
    );
    Some(Answer::Unknown)
}

fn compile_nothing(clang: &Path, target: Option<&str>, flags: &[&str]) -> Result<Output> {
    let mut command = Command::new(clang);
    command.args(["-fno-color-diagnostics", "-w", "-c", "-x", "c", "/dev/null"]);
    command.args(target.map(|target| format!("--target={target}")));
    Supervisor::new().run(command.args(flags))
}
