//! The linker's flags, and which of them are worth trying.
//!
//! A flag here chooses among LLVM's standard pipelines, moves a threshold, or turns a pass off. None
//! turns on a pass that LLVM ships disabled, since few programs have tested those.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::program::{Format, Program};

/// One thing that can be set, under the name that a rules file gives it.
struct Setting {
    name: &'static str,
    /// The linker's option, which the value completes.
    option: &'static str,
    /// In order, so that the search can walk along them while it gains. Rules files hold these, so
    /// none may be taken out.
    values: &'static [&'static str],
    /// The value that is best for most programs.
    first: &'static str,
    /// Whether the WebAssembly linker has the option, and a use for it.
    for_wasm: bool,
}

/// In the order in which they are worth a link.
const SETTINGS: [Setting; 7] = [
    Setting {
        name: "inline-threshold",
        option: "--mllvm=-inline-threshold=",
        values: &["0", "5", "15", "30", "45", "65", "100", "150"],
        first: "15",
        for_wasm: true,
    },
    Setting {
        name: "passes",
        option: "--lto-newpm-passes=",
        values: &["forceattrs,lto<O2>", "default<Oz>,lto<O2>"],
        first: "forceattrs,lto<O2>",
        for_wasm: false,
    },
    Setting {
        name: "disable-lsr",
        option: "--mllvm=-disable-lsr=",
        values: &["true", "false"],
        first: "true",
        for_wasm: true,
    },
    Setting {
        name: "disable-machine-licm",
        option: "--mllvm=-disable-machine-licm=",
        values: &["true", "false"],
        first: "true",
        for_wasm: false,
    },
    Setting {
        name: "min-jump-table-entries",
        option: "--mllvm=-min-jump-table-entries=",
        values: &["7", "4"],
        first: "7",
        for_wasm: false,
    },
    Setting {
        name: "enable-misched",
        option: "--mllvm=-enable-misched=",
        values: &["false", "true"],
        first: "false",
        for_wasm: false,
    },
    Setting {
        name: "split-spill-mode",
        option: "--mllvm=-split-spill-mode=",
        values: &["size", "speed"],
        first: "size",
        for_wasm: false,
    },
];

/// The options of every link. The second merges strings that end alike. Without the third, asking
/// for the inliner's remarks would change its decisions.
const ALWAYS: [&str; 3] = ["--lto-O2", "-O2", "--mllvm=-inline-cost-full"];

/// std comes optimised for speed, so every function is marked for size. `safe` folds equal functions
/// and constants unless their addresses matter, as those of C's do.
const ALWAYS_FOR_ELF: [&str; 3] =
    ["--mllvm=-force-attribute=minsize", "--mllvm=-force-attribute=optsize", "--icf=safe"];

/// The linker pads each index to five bytes unless told this, which debug information forbids.
const WASM_WITHOUT_DEBUG_INFO: [&str; 2] = ["--compress-relocations", "--strip-debug"];

/// A value for each setting, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Flags(BTreeMap<String, String>);

/// Another value for one setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    name: String,
    value: String,
}

impl Default for Flags {
    fn default() -> Self {
        Self(SETTINGS.iter().map(|it| (it.name.to_owned(), it.first.to_owned())).collect())
    }
}

impl Flags {
    pub(crate) fn with(&self, change: &Change) -> Self {
        let mut flags = self.clone();
        flags.0.insert(change.name.clone(), change.value.clone());
        flags
    }

    /// Whether `change` would leave these as they are.
    pub(crate) fn has(&self, change: &Change) -> bool {
        self.0.get(&change.name) == Some(&change.value)
    }

    /// Each setting's name and value.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub(super) fn linker_options(&self, baseline: &Program) -> Vec<String> {
        let fixed: &[&str] = match baseline.format() {
            Format::Elf => &ALWAYS_FOR_ELF,
            Format::Wasm if baseline.has_debug_info() => &[],
            Format::Wasm => &WASM_WITHOUT_DEBUG_INFO,
        };
        let fixed = ALWAYS.iter().chain(fixed).map(|&option| option.to_owned());
        let spell = |setting: &Setting| Some(setting.option.to_owned() + self.0.get(setting.name)?);
        fixed.chain(settings(baseline.format()).filter_map(spell)).collect()
    }
}

impl Change {
    /// `None` unless this is a setting and one of its values, so that a rules file cannot pass
    /// anything else to the linker.
    pub(super) fn new(name: &str, value: &str) -> Option<Self> {
        let is_known = SETTINGS.iter().any(|it| it.name == name && it.values.contains(&value));
        is_known.then(|| Self { name: name.to_owned(), value: value.to_owned() })
    }

    /// The changes that move one setting of `flags` by one value, the most promising first.
    pub(crate) fn steps_from(flags: &Flags, format: Format) -> Vec<Self> {
        let mut changes = Vec::new();
        for Setting { name, values, .. } in settings(format) {
            let place = values.iter().position(|value| *value == flags.0[*name]).unwrap_or(0);
            let neighbours = [Some(place + 1), place.checked_sub(1)].into_iter().flatten();
            changes.extend(neighbours.filter_map(|place| Self::new(name, values.get(place)?)));
        }
        changes
    }

    pub(crate) fn has_setting_of(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

fn settings(format: Format) -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(move |setting| format == Format::Elf || setting.for_wasm)
}
