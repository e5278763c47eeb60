//! What a link is told: flags for the whole program, and rules for single functions.

mod file;
mod flags;
mod functions;
mod rules;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use file::RulesFile;
pub(crate) use flags::{Change, Flags};
pub(crate) use functions::{FunctionId, Functions};
pub(crate) use rules::{Action, Rules, Topic};

use crate::program::Program;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) flags: Flags,
    pub(crate) rules: Rules,
}

impl Recipe {
    pub(crate) fn without_rules(flags: Flags) -> Self {
        Self { flags, rules: Rules::default() }
    }

    /// The options by which lld follows this recipe, given the place of its [`RulesFile`].
    pub(crate) fn linker_options(&self, baseline: &Program, rules_file: &Path) -> Vec<String> {
        let mut options = self.flags.linker_options(baseline);
        if !self.rules.is_empty() {
            options.push(format!("--mllvm=-forceattrs-csv-path={}", rules_file.display()));
        }
        options
    }
}
