//! The search, on a program without std, whose links are quick.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::support::{Project, Report, assert_says, ends_with, fails, size_of, succeeds};

const MANIFEST: &str = "[package]\nname = 'bare'\nedition = '2024'\nversion = '1.0.0'\n";

const SOURCE: &str = r#"
#![no_std]
#![no_main]

use core::fmt::{self, Write};

#[link(name = "c")]
unsafe extern "C" {
    safe fn putchar(byte: i32) -> i32;
    safe fn abort() -> !;
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| _ = putchar(byte.into()));
        Ok(())
    }
}

#[inline(never)]
fn sum(numbers: &[u32]) -> u32 {
    numbers.iter().sum()
}

#[inline(never)]
fn product(numbers: &[u32]) -> u32 {
    numbers.iter().product()
}

#[unsafe(no_mangle)]
extern "C" fn main(count: u32) -> i32 {
    let numbers = core::hint::black_box([count, 2, 4]);
    writeln!(Console, "{:?}", (numbers, sum(&numbers), product(&numbers))).is_err().into()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
"#;

/// Long enough for the search to end by itself, however busy the machine.
const TO_THE_END: &str = "--seconds=3000";

fn project() -> Project {
    Project::new(&[("Cargo.toml", MANIFEST), ("src/main.rs", SOURCE)])
}

fn assert_builds(project: &Project, report: &Report) {
    let program = project.build(report);
    assert_eq!(size_of(program), report.best_size);
    assert_eq!(succeeds(&mut Command::new(program)), "([1, 2, 4], 7, 8)\n");
}

/// Starts a search, and waits until it has a report that `is_far_enough`.
fn start(project: &Project, is_far_enough: impl Fn(&Report) -> bool) -> Child {
    // The check passes on the baseline, and then holds the run up for good.
    let check = "--check=if [ -e checked ]; then rm checked; sleep 3000; fi; touch checked";
    let mut command = project.shrink(&[TO_THE_END, check]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !project.report().is_some_and(|report| is_far_enough(&report)) {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(5));
    }
    child
}

#[test]
fn rules_are_found_across_a_kill_and_outlast_a_new_version() {
    let project = project();
    let mut killed = start(&project, |report| report.rule_count > 0);
    killed.kill().unwrap();
    killed.wait().unwrap();
    let at_kill = project.report().unwrap();

    assert_says(&succeeds(&mut project.shrink(&[TO_THE_END])), "Going on after");
    let first = project.report().unwrap();
    assert!(first.verified && first.best_size <= at_kill.best_size, "{first:?}");
    assert!(first.best_size < first.flags_size && first.flags_size < first.default_size);
    assert_builds(&project, &first);

    // A rule on the program's own function, whose hash is about to change, and one on none.
    let symbols = succeeds(Command::new("nm").arg(&first.artifact));
    let sum = symbols.split_whitespace().find(|word| word.contains("4bare3sum")).unwrap();
    let rules = fs::read_to_string(first.rules.unwrap()).unwrap();
    project.write("rules.csv", &format!("{rules}{sum},frame-pointer=none\ngone,noinline\n"));
    project.write("Cargo.toml", &MANIFEST.replace("1.0.0", "2.0.0"));
    let printed = succeeds(&mut project.shrink(&["--seconds=0", "--rules=project/rules.csv"]));
    assert_says(&printed, &format!("1 of the {} earlier rules no longer", first.rule_count + 2));
    let second = project.report().unwrap();
    assert_eq!((second.best_size, second.rule_count), (first.best_size, first.rule_count + 1));
    assert!(!fs::read_to_string(second.rules.as_ref().unwrap()).unwrap().contains(sum));
    assert_builds(&project, &second);
}

#[test]
fn a_budget_of_links_is_spent_and_gives_the_same_rules_again() {
    let project = project();
    let search = || {
        assert_says(&succeeds(&mut project.shrink(&["--links=5"])), "\n5 links in");
        fs::remove_dir_all(project.out().join("checkpoints")).unwrap();
        let report = project.report().unwrap();
        assert!(report.rule_count > 0, "{report:?}");
        fs::read_to_string(report.rules.unwrap()).unwrap()
    };
    assert_eq!(search(), search());
}

#[test]
fn ctrl_c_keeps_the_best_so_far_and_a_second_run_is_kept_out() {
    let project = project();
    let running = start(&project, |_| true);
    assert_says(&fails(&mut project.shrink(&[])), "another run is using");
    succeeds(Command::new("kill").args(["-INT", &running.id().to_string()]));
    assert_says(&ends_with(130, running.wait_with_output().unwrap()), "has not been checked");

    let report = project.report().unwrap();
    assert!(!report.verified && report.best_size < report.default_size, "{report:?}");
    assert_builds(&project, &report);
}

#[test]
fn a_result_that_fails_the_check_is_not_kept() {
    let project = project();
    let broken = fails(&mut project.shrink(&["--check=echo no such input >&2; false"]));
    assert_says(&broken, "the check fails on the baseline: exit status 1\nno such input");

    let only_baseline = r#"--check=cp -n "$SHRINK_ARTIFACT" first; cmp first "$SHRINK_ARTIFACT""#;
    let printed = succeeds(&mut project.shrink(&["--seconds=0", only_baseline]));
    assert_says(&printed, "the flags are not kept: the check fails");
    let report = project.report().unwrap();
    assert_eq!((report.best_size, &report.rules), (report.default_size, &None));
    let mut left = fs::read_dir(project.out()).unwrap().map(|entry| entry.unwrap().path());
    assert!(!left.any(|path| path.extension().is_some_and(|extension| extension == "csv")));
    assert_builds(&project, &report);
}

#[test]
fn a_cdylib_shrinks_from_its_own_profile_and_keeps_its_exports() {
    let library = "[lib]\ncrate-type = ['cdylib', 'rlib']\n[profile.release]\npanic = 'abort'";
    let manifest = format!("{MANIFEST}{library}");
    let project = Project::new(&[("Cargo.toml", &manifest), ("src/lib.rs", SOURCE)]);
    succeeds(&mut project.shrink(&["--seconds=0", "--keep-profile"]));
    let report = project.report().unwrap();
    assert!(report.best_size < report.default_size, "{report:?}");
    assert!(!report.command.iter().any(|word| word.contains("opt-level")));
    assert_says(&succeeds(Command::new("nm").arg("-D").arg(project.build(&report))), "T main");
}

#[test]
fn a_linker_script_includes_one_from_the_root_of_the_project() {
    let project = project();
    project.write("link.x", "INCLUDE memory.x");
    project.write("memory.x", "flash_size = 0x1234;");
    succeeds(&mut project.shrink(&["--seconds=0", "--", "-Clink-arg=-Wl,link.x"]));
    let symbols = succeeds(Command::new("nm").arg(project.report().unwrap().artifact));
    assert_says(&symbols, "1234 A flash_size");
}

#[test]
fn a_program_too_large_for_its_linker_script_is_searched_all_the_same() {
    let project = project();
    project.write("link.x", "INCLUDE memory.x\nSECTIONS { .text : { *(.text .text.*) } > FLASH }");
    project.write("memory.x", "MEMORY { FLASH (rwx) : ORIGIN = 0, LENGTH = 1K }");
    let printed = fails(&mut project.shrink(&["--links=5", "--", "-Clink-arg=-Wl,-T,link.x"]));
    assert_says(&printed, "the smallest program so far is still too large");
    let report = project.report().unwrap();
    assert!(!report.verified && report.best_size < report.default_size, "{report:?}");
}
