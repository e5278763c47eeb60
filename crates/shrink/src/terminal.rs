//! What the user sees: progress, and then the table and the command.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::options::Budget;
use crate::report::{Point, Report, percent};

/// Shows `message` until it is dropped. A log, which cannot show progress, gets it as a line.
pub(crate) fn spinner(message: String) -> ProgressBar {
    let spinner = ProgressBar::new_spinner();
    start(spinner, "{spinner} {msg} ({elapsed})", message)
}

/// A bar that is as long as `budget`, in its unit.
pub(crate) fn search_bar(budget: Budget) -> ProgressBar {
    let (length, template) = match budget {
        Budget::Time(time) => (time.as_secs(), "{bar:30} {pos}/{len} s  {wide_msg}"),
        Budget::Links(links) => (links as u64, "{bar:30} {pos}/{len} links  {wide_msg}"),
    };
    start(ProgressBar::new(length), template, "Searching".into())
}

fn start(bar: ProgressBar, template: &str, message: String) -> ProgressBar {
    if bar.is_hidden() {
        eprintln!("{message}");
    }
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar.with_message(message).with_finish(ProgressFinish::AndClear)
}

pub(crate) fn print_report(report: &Report, output: &Path) {
    let rows = [
        ("Baseline", report.default_size, report.default_loaded_size),
        ("Flags alone", report.flags_size, report.flags_loaded_size),
        ("Flags and search", report.best_size, report.best_loaded_size),
    ];
    println!("\n{:16}  {:>21}  {:>21}", "Bytes", "Code and constants", "All that is loaded");
    for (name, code, loaded) in rows {
        let [code, loaded] = [(code, report.default_size), (loaded, report.default_loaded_size)]
            .map(|(size, default)| {
                let bytes = HumanCount(size).to_string();
                format!("{bytes:>12} {:+7.2}%", percent(size, default))
            });
        println!("{name:16}  {code}  {loaded}");
    }

    let Point { links, seconds, .. } = report.history.last().copied().unwrap_or_default();
    println!("\n{links} links in {seconds:.0} s. report.json and size.svg: {}", output.display());
    match &report.rules {
        Some(rules) => println!("{} rules, to commit: {}", report.rule_count, rules.display()),
        None => println!("Nothing is smaller than the baseline."),
    }
    if !report.verified {
        println!("The command below has not been checked.");
    }
    println!("In {}, this builds {}:\n", report.directory.display(), report.artifact.display());
    println!("{}", Vec::from_iter(report.command.iter().map(|word| quoted(word))).join(" "));
}

/// `word` for a shell. `shell_words` alone would quote every `--flag=value`.
fn quoted(word: &str) -> String {
    match shell_words::quote(&word.replace('=', "-")) {
        Cow::Borrowed(_) => word.to_owned(),
        Cow::Owned(_) => shell_words::quote(word).into_owned(),
    }
}
