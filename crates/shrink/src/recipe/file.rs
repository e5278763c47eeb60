//! The rules file, which LLVM reads at each link and a later run reads to start from.
//!
//! ```text
//! # flag inline-threshold 15
//! # function 412 parser::Lexer::next
//! _ZN6parser5Lexer4next17h0123456789abcdefE,noinline
//! ```
//!
//! LLVM skips a line that has no comma, so comments are written without any.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

use super::functions::Function;
use super::{Action, Change, Flags, FunctionId, Functions, Recipe, Rules};

#[derive(Debug, PartialEq)]
pub(crate) struct RulesFile {
    flags: Flags,
    entries: Vec<Entry>,
}

#[derive(Debug, PartialEq)]
struct Entry {
    function: Function,
    actions: Vec<Action>,
}

impl RulesFile {
    pub(crate) fn new(recipe: &Recipe, functions: &Functions) -> Self {
        let mut actions = BTreeMap::<_, Vec<_>>::new();
        for (id, action) in recipe.rules.iter() {
            actions.entry(id).or_default().push(action);
        }
        let entry = |(id, actions): (FunctionId, _)| Entry {
            function: functions.all()[id].clone(),
            actions,
        };
        Self { flags: recipe.flags.clone(), entries: actions.into_iter().map(entry).collect() }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let parsed = fs::read_to_string(path).map_err(Into::into).and_then(|it| Self::parse(&it));
        parsed.with_context(|| format!("cannot read the rules in {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut file = Self { flags: Flags::default(), entries: Vec::new() };
        let mut unoptimised_bytes = 0;
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.trim();
            match Vec::from_iter(line.splitn(4, ' '))[..] {
                ["#", "flag", name, value] => {
                    let change = Change::new(name, &value.replace(';', ","));
                    let unknown = || format!("line {number}: there is no flag `{name} {value}`");
                    file.flags = file.flags.with(&change.with_context(unknown)?);
                }
                ["#", "function", bytes, _] => unoptimised_bytes = bytes.parse().unwrap_or(0),
                _ if line.is_empty() || line.starts_with('#') => {}
                _ => {
                    let (symbol, action) = parse_rule(line).context(format!("line {number}"))?;
                    file.add(Function { symbol: symbol.to_owned(), unoptimised_bytes }, action);
                }
            }
        }
        Ok(file)
    }

    fn add(&mut self, function: Function, action: Action) {
        match self.entries.last_mut().filter(|last| last.function == function) {
            Some(last) => last.actions.push(action),
            None => self.entries.push(Entry { function, actions: vec![action] }),
        }
    }

    pub(crate) fn flags(&self) -> &Flags {
        &self.flags
    }

    pub(crate) fn rule_count(&self) -> usize {
        self.entries.iter().map(|entry| entry.actions.len()).sum()
    }

    /// The rules whose functions are among `functions`, perhaps under other hashes.
    ///
    /// A function is known by its symbol; failing that, by its path and its size; and failing that,
    /// by its path if no other function is left with that path.
    pub(crate) fn matching(&self, functions: &Functions) -> Rules {
        let mut rules = Rules::default();
        let mut apply = |entry: &Entry, id| rules.extend(entry.actions.iter().map(|&it| (id, it)));

        let (mut taken, mut renamed) = (HashSet::new(), Vec::new());
        for entry in &self.entries {
            match functions.id(&entry.function.symbol) {
                Some(id) => {
                    taken.insert(id);
                    apply(entry, id);
                }
                None => renamed.push(entry),
            }
        }

        let mut by_path = HashMap::<_, Vec<_>>::new();
        for (id, function) in functions.all().iter().enumerate() {
            if !taken.contains(&id) {
                by_path.entry(function.path()).or_default().push((id, function.unoptimised_bytes));
            }
        }
        for needs_same_size in [true, false] {
            renamed.retain(|entry| {
                let Some(left) = by_path.get_mut(&entry.function.path()) else { return false };
                let place = match needs_same_size {
                    true => left.iter().position(|it| it.1 == entry.function.unoptimised_bytes),
                    false => (left.len() == 1).then_some(0),
                };
                place.map(|place| apply(entry, left.remove(place).0)).is_none()
            });
        }
        rules
    }
}

fn parse_rule(line: &str) -> Result<(&str, Action)> {
    let (symbol, attribute) = line.split_once(',').unwrap_or_default();
    let action = Action::ALL.into_iter().find(|action| action.attribute() == attribute);
    let known = Action::ALL.map(Action::attribute).join(", ");
    ensure!(!symbol.is_empty(), "expected SYMBOL,ATTRIBUTE, got `{line:.80}`");
    Ok((symbol, action.with_context(|| format!("expected one of {known}, got `{attribute:.80}`"))?))
}

impl fmt::Display for RulesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# Written by cargo shrink. `cargo shrink --rules FILE` brings it up to date."
        )?;
        for (name, value) in self.flags.iter() {
            writeln!(f, "# flag {name} {}", value.replace(',', ";"))?;
        }
        for Entry { function, actions } in &self.entries {
            let path = function.path().replace(',', ";");
            writeln!(f, "# function {} {path}", function.unoptimised_bytes)?;
            for action in actions {
                writeln!(f, "{},{}", function.symbol, action.attribute())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(name: &str, hash: u64) -> String {
        format!("_ZN3app{}{name}17h{hash:016x}E", name.len())
    }

    fn functions(described: &[(&str, u64, u64)]) -> Functions {
        let symbols = Vec::from_iter(described.iter().map(|&(name, hash, _)| symbol(name, hash)));
        Functions::new(symbols.iter().zip(described).map(|(symbol, it)| (symbol.as_str(), it.2)))
    }

    #[test]
    fn a_file_reads_back_also_as_windows_saves_it() -> Result<()> {
        let flags = Flags::default().with(&Change::new("passes", "default<Oz>,lto<O2>").unwrap());
        let mut recipe = Recipe { flags, rules: Rules::default() };
        recipe.rules.extend([(0, Action::Inline), (0, Action::OmitFramePointer)]);
        recipe.rules.extend([(1, Action::DoNotInline)]);
        let file = RulesFile::new(&recipe, &functions(&[("a", 1, 10), ("b$C$c", 2, 20)]));
        let text = file.to_string();
        assert_eq!(text.lines().filter(|line| line.contains(',')).count(), 3);
        assert_eq!(RulesFile::parse(&text)?, file);
        assert_eq!(RulesFile::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")))?, file);
        Ok(())
    }

    #[test]
    fn rules_follow_their_functions_to_new_hashes() {
        let old =
            [("a", 1, 10), ("b", 1, 10), ("c", 1, 10), ("d", 1, 10), ("d", 2, 20), ("e", 1, 10)];
        let mut recipe = Recipe::default();
        recipe.rules.extend([0, 1, 2, 3, 5].map(|id| (id, Action::Inline)));
        recipe.rules.extend([(4, Action::DoNotInline)]);
        let file = RulesFile::new(&recipe, &functions(&old));

        // `a` is as it was, `b` is edited, `c` is gone, the instances of `d` have changed places,
        // and `e` has two instances that are both new.
        let new =
            [("a", 1, 10), ("b", 7, 11), ("d", 7, 20), ("d", 8, 10), ("e", 7, 30), ("e", 8, 40)];
        let matched = Vec::from_iter(file.matching(&functions(&new)).iter());
        let (inline, keep) = (Action::Inline, Action::DoNotInline);
        assert_eq!(matched, [(0, inline), (1, inline), (2, keep), (3, inline)]);
    }

    #[test]
    fn a_line_that_is_no_rule_is_named() {
        for (text, expected) in [
            ("\nf,alwaysinline", "line 2: expected one of function-inline-cost"),
            ("[package]", "line 1: expected SYMBOL,ATTRIBUTE, got `[package]`"),
            ("# flag passes strip", "line 1: there is no flag `passes strip`"),
        ] {
            let error = format!("{:#}", RulesFile::parse(text).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
