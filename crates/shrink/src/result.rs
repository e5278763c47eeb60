//! What the user is left with: the rules file, the command, and the report that names both.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use stepwell::compile_runner::{Error, OutputDirectory};

use crate::cargo::{self, Builder};
use crate::link::Link;
use crate::program::{Program, Sizes};
use crate::recipe::{Recipe, RulesFile};
use crate::report::Report;
use crate::search::Summary;
use crate::{chart, terminal};

pub(crate) struct Results<'a> {
    builder: &'a Builder<'a>,
    link: &'a Link,
    output: &'a OutputDirectory,
    summary: Summary,
    report: Report,
    /// The rules file that this run has added to the output, and so may remove again.
    own_rules_file: Option<PathBuf>,
}

impl<'a> Results<'a> {
    pub(crate) fn new(
        builder: &'a Builder<'a>,
        link: &'a Link,
        output: &'a OutputDirectory,
    ) -> Self {
        let (summary, report) = Default::default();
        Self { builder, link, output, summary, report, own_rules_file: None }
    }

    /// Writes the best that the search has found so far.
    pub(crate) fn record(&mut self, summary: &Summary) -> Result<()> {
        self.summary = summary.clone();
        self.write()
    }

    /// Runs the report's command, and then `check`. If either fails, it gives up the rules, and if
    /// that does not help, the flags too.
    pub(crate) fn verify(&mut self, check: Option<&str>) -> Result<()> {
        loop {
            let error = match self.build_and_check(check) {
                Ok(program) => return self.accept(&program),
                Err(error) => error,
            };
            if error.downcast_ref().is_some_and(Error::is_cancelled) || !self.has_gain() {
                return Err(error);
            }
            if cargo::is_overflow(&error) {
                return Err(error.context("the smallest program so far is still too large"));
            }
            let given_up = if self.summary.best.rules.is_empty() {
                self.summary.flags_sizes = self.link.baseline().sizes();
                "flags"
            } else {
                self.summary.best = Recipe::without_rules(self.summary.best.flags.clone());
                "rules"
            };
            self.summary.best_sizes = self.summary.flags_sizes;
            eprintln!("warning: the {given_up} are not kept: {error:#}");
            self.write()?;
        }
    }

    pub(crate) fn print(&self) {
        if !self.report.command.is_empty() {
            terminal::print_report(&self.report, &self.output.path(""));
        }
    }

    fn build_and_check(&self, check: Option<&str>) -> Result<Program> {
        let program = self.builder.build("the result", &self.report.command)?;
        let (built, baseline) = (program.sizes().code, self.report.default_size);
        ensure!(built <= baseline, "cargo builds {built} bytes, against the baseline's {baseline}");
        if let Some(check) = check {
            self::check(check, program.path()).context("the check fails")?;
        }
        Ok(program)
    }

    /// The report gives the size that cargo builds, whatever the search has measured.
    fn accept(&mut self, program: &Program) -> Result<()> {
        let (built, searched) = (program.sizes(), self.report.best_size);
        if built.code != searched {
            eprintln!(
                "warning: cargo builds {} bytes, where the search had {searched}",
                built.code
            );
        }
        (self.report.best_size, self.report.best_loaded_size) = (built.code, built.loaded);
        self.report.verified = true;
        self.write_report()
    }

    fn has_gain(&self) -> bool {
        self.summary.best_sizes.code < self.link.baseline().sizes().code
    }

    fn write(&mut self) -> Result<()> {
        let baseline = self.link.baseline();
        let outdated_rules_file = self.own_rules_file.clone();
        let (rules, command, rule_count) = if self.has_gain() {
            let (recipe, rules) = (self.summary.best.clone(), self.write_rules()?);
            let options = recipe.linker_options(baseline, self.builder.path_for_linker(&rules));
            (Some(rules), self.builder.command_with(&options), recipe.rules.len())
        } else {
            (None, self.builder.baseline_command(), 0)
        };
        let default = baseline.sizes();
        let or_default = |sizes: Sizes| if sizes.code < default.code { sizes } else { default };
        let [flags, best] = [self.summary.flags_sizes, self.summary.best_sizes].map(or_default);
        self.report = Report {
            default_size: default.code,
            flags_size: flags.code,
            best_size: best.code,
            default_loaded_size: default.loaded,
            flags_loaded_size: flags.loaded,
            best_loaded_size: best.loaded,
            command,
            directory: self.builder.project().directory().to_owned(),
            artifact: baseline.path().to_owned(),
            rules,
            rule_count,
            verified: false,
            history: self.summary.history.clone(),
        };
        self.write_report()?;
        self.output.write("size.svg", chart::draw(&self.report)?)?;
        if let Some(outdated) =
            outdated_rules_file.filter(|it| Some(it) != self.report.rules.as_ref())
        {
            fs::remove_file(&outdated)?;
            self.own_rules_file.take_if(|own| *own == outdated);
        }
        Ok(())
    }

    /// Cargo does not know that the linker reads the file, so its name changes with its contents.
    fn write_rules(&mut self) -> Result<PathBuf> {
        let text = RulesFile::new(&self.summary.best, self.link.functions()).to_string();
        let checksum = crc_fast::crc32_iscsi(text.as_bytes());
        let name = format!("{}-{checksum:08x}.csv", self.builder.project().name());
        let path = self.output.path(&name);
        if !path.exists() {
            self.own_rules_file = Some(path.clone());
        }
        self.output.write(&name, &text)?;
        Ok(path)
    }

    fn write_report(&self) -> Result<()> {
        Ok(self.output.write("report.json", serde_json::to_string_pretty(&self.report)? + "\n")?)
    }
}

/// Runs the user's own shell command on the program at `artifact`.
pub(crate) fn check(command: &str, artifact: &Path) -> Result<()> {
    let _spinner = terminal::spinner("Running the check".into());
    cargo::run(Command::new("sh").args(["-c", command]).env("SHRINK_ARTIFACT", artifact))?;
    Ok(())
}
