//! Real compilers.

use std::process::Command;

use stepwell_compile_runner::llvm::{
    DECISION, DEFAULT_DECISION, Decision, Inliner, LOGITS, Policy, text_size,
};
use stepwell_compile_runner::process::Supervisor;
use stepwell_compile_runner::reward::{Collector, Compiler, Context, Job, Pool};
use stepwell_compile_runner::{Error, Module};
use tempfile::tempdir;

use crate::support::*;

fn tiny_rs() -> Module {
    let flags = ["--edition=2021", "--crate-type=lib", "-Copt-level=z"];
    Module::new("tiny", flags).with_args([data("tiny.rs")])
}

fn c_file(name: &str) -> Module {
    Module::new(name, ["-Oz"]).with_args([data(name)])
}

fn both_compilers() -> impl Iterator<Item = (&'static Inliner, Module)> {
    [(rustc(), tiny_rs())].into_iter().chain(clang().map(|clang| (clang, c_file("tiny.c"))))
}

#[test]
fn answering_the_default_gives_the_plain_object_byte_for_byte() {
    for (inliner, module) in both_compilers() {
        let context = context();
        let driven =
            inliner.compile_with(&module, &context, |call| call.default_decision()).unwrap();
        let decisions = driven.trace.as_slice::<i64>(DECISION).unwrap();
        assert!(decisions.contains(&0) && decisions.contains(&1));
        assert_eq!(decisions, driven.trace.as_slice::<i64>(DEFAULT_DECISION).unwrap());

        let (words, plain) = (inliner.command(&module), context.workdir().join("plain.o"));
        context.run(Command::new(&words[0]).args(&words[1..]).arg("-o").arg(&plain)).unwrap();
        assert!(driven.object == std::fs::read(plain).unwrap());
    }
}

#[test]
fn a_policy_sees_what_the_trace_records_and_changes_the_object() {
    for (inliner, module) in both_compilers() {
        let at = inliner.features().iter().position(|name| name == "cost_estimate").unwrap();
        let (context, mut costs) = (context(), Vec::new());
        let never = inliner.compile_with(&module, &context, |call| {
            assert_eq!((call.index(), call.get("absent")), (costs.len(), None));
            assert_eq!(call.feature("cost_estimate"), call.values()[at]);
            costs.push(call.values()[at]);
            Decision::with_logits(false, [1.0, call.index() as f32])
        });
        let never = never.unwrap();
        assert_eq!(never.trace.as_slice::<i64>("cost_estimate").unwrap(), costs);
        assert_eq!(never.trace.row::<f32>(LOGITS, 2).unwrap(), [1.0, 2.0]);
        assert_eq!(never.trace.keys().len(), inliner.features().len() + 2);
        assert!(
            never.size > text_size(&inliner.compile_plain(&module, &context).unwrap()).unwrap()
        );
    }
}

#[test]
fn a_replay_gives_the_same_object_and_must_fit() {
    for (inliner, module) in both_compilers() {
        let (inliner, context) = (inliner.clone().keep_objects(true), context());
        let first = inliner.compile_with(&module, &context, |call| call.index() % 3 != 1).unwrap();
        let replay = |policy| inliner.compile(&module, Some(&policy), &context);
        let again = replay(Policy::replay_trace(&first.trace).unwrap()).unwrap();
        assert!(again.artifact == Some(first.object));
        assert_eq!(again.outcomes["default"].trace, Some(first.trace));

        assert_says(
            replay(Policy::replay([true])).unwrap_err(),
            &["expected 1 questions", "got more"],
        );
        assert_says(
            replay(Policy::replay([true; 9999])).unwrap_err(),
            &["expected 9999 questions"],
        );
    }
}

#[test]
fn a_pool_gives_each_episode_fresh_policy_state() {
    let mut pool = Pool::new(Collector::new(rustc().clone()), 2).unwrap();
    let first_two = Policy::per_episode(|_| {
        let mut asked = 0;
        move |_| {
            asked += 1;
            asked <= 2
        }
    });
    pool.submit_all([(); 2].map(|()| Job::new(&tiny_rs()).policy(first_two.clone())));
    for _ in 0..2 {
        let collected = pool.recv().unwrap().result.unwrap();
        let episode = &collected.episodes[0];
        let decisions = episode.trace.as_ref().unwrap().as_slice::<i64>(DECISION).unwrap();
        assert_eq!(decisions.iter().sum::<i64>(), 2);
        assert!(episode.reward < 0.0 && collected.artifact.is_none());
    }
}

#[test]
fn a_module_with_nothing_to_decide_has_an_empty_trace_and_no_gain() {
    let folder = tempdir().unwrap();
    write(folder.path().join("empty.rs"), "");
    let empty = Module::new("empty", ["--crate-type=lib", "-Copt-level=z", "empty.rs"]);
    let with_clang = clang().map(|clang| (clang, c_file("no_calls.c")));
    for (inliner, module) in
        with_clang.into_iter().chain([(rustc(), empty.with_directory(folder.path()))])
    {
        let always = Policy::new(|_| true);
        let collected =
            Collector::new(inliner.clone()).collect_data(&module, Some(&always), None, None);
        let collected = collected.unwrap();
        assert_eq!((collected.steps(), collected.episodes[0].reward), (0, 0.0));
    }
    assert_eq!(files_in(folder.path()), ["empty.rs"]);
}

#[test]
fn codegen_units_and_lto_in_a_module_are_overridden() {
    let size = |module| rustc().compile_with(&module, &context(), |_| true).unwrap().size;
    assert_eq!(size(tiny_rs().with_args(["-Ccodegen-units=16", "-Clto=thin"])), size(tiny_rs()));
}

#[test]
fn mistakes_in_a_module_or_a_policy_are_named() {
    let default = |module| rustc().compile(&module, None, &context()).unwrap_err();
    assert_says(default(tiny_rs().with_args(["-Copt-level=0"])), &["`tiny`", "no advisor log"]);
    assert_says(default(Module::new("m", ["absent.rs"])), &["status 1", "absent.rs"]);

    let typo = rustc().compile_with(&tiny_rs(), &context(), |call| call.feature("cost") < 5);
    assert_says(typo.unwrap_err(), &["`cost`", "cost_estimate"]);
    let patchy = rustc().compile_with(&tiny_rs(), &context(), |call| match call.index() {
        0 => Decision::with_logits(true, [0.0; 2]),
        _ => true.into(),
    });
    assert_says(patchy.unwrap_err(), &["only 1 of", "logits"]);
}

#[test]
fn an_earlier_object_does_not_pass_for_a_missing_one() {
    let context = context();
    rustc().compile_plain(&tiny_rs(), &context).unwrap();
    let error = rustc().compile_plain(&tiny_rs().with_args(["--version"]), &context).unwrap_err();
    assert_says(error, &["`tiny`", "no object", "module.o"]);
}

#[test]
fn a_temporary_directory_with_spaces_works() {
    let folder = tempfile::Builder::new().prefix("two words").tempdir().unwrap();
    isolated(
        "inliner::a_temporary_directory_with_spaces_works",
        &[("TMPDIR", folder.path().as_ref())],
        || {
            assert!(rustc().compile_with(&tiny_rs(), &context(), |_| true).unwrap().size > 0);
        },
    );
}

#[test]
fn an_unfit_compiler_is_named_at_the_start() {
    let folder = tempdir().unwrap();
    let stub = |name: &str, script| {
        executable(&folder.path().join(name), script);
        folder.path().join(name)
    };
    let old = Inliner::clang_at(stub("old", "echo 'Debian clang version 19.1.7 (3)'"));
    assert_says(old.unwrap_err(), &["clang version 19.1.7", "clang 22 or newer"]);
    let other = Inliner::clang_at(stub("gcc", "echo 'gcc (GCC) 25.1.0'"));
    assert_says(other.unwrap_err(), &["gcc (GCC)", "no LLVM version"]);
    let old = Inliner::rustc_at(stub("old-rustc", "echo rustc 1.85.0; echo LLVM version: 19.1.7"));
    assert_says(old.unwrap_err(), &["rustc 1.85.0", "LLVM 19", "rustc 1.95"]);

    // One ignores the options, and the other rejects them.
    for (name, ending) in [("deaf", "exit 0"), ("rude", "[ $1 = -vV ]")] {
        let path = folder.path().join(name);
        executable(&path, &format!("echo rustc 1.99.0; echo LLVM version: 23.0.0; {ending}"));
        assert_says(Inliner::rustc_at(path).unwrap_err(), &["no interactive", "LLVM 22 or newer"]);
    }
    assert!(matches!(Inliner::rustc_at("no-such-rustc"), Err(Error::MissingProgram { .. })));
}

#[test]
fn an_old_clang_on_the_path_is_named_when_there_is_no_newer_one() {
    let folder = tempdir().unwrap();
    if !is_rerun() {
        executable(&folder.path().join("clang"), "echo 'clang version 14.0.6'");
    }
    let name = "inliner::an_old_clang_on_the_path_is_named_when_there_is_no_newer_one";
    isolated(name, &[("PATH", folder.path().as_ref()), ("CLANG", "".as_ref())], || {
        assert_says(Inliner::clang().unwrap_err(), &["14.0.6", "clang 22 or newer"]);
    });
}

#[test]
fn sizes_count_code_and_constants_in_elf_and_mach_o() {
    assert_says(text_size(b"BC\xc0\xde").unwrap_err(), &["ELF or Mach-O", "BC"]);
    let Some(clang) = clang() else { return };
    let context = context();
    let source = context.workdir().join("sizes.s");
    write(&source, ".text\n.space 100\n.data\n.space 7\n.section CONSTANTS\n.space 20\n");
    for (target, constants) in [
        ("x86_64-linux-gnu", ".rodata"),
        ("i686-linux-gnu", ".rodata"),
        ("powerpc64-linux-gnu", ".rodata"),
        ("arm64-apple-macos", "__TEXT,__const"),
    ] {
        let flags = [
            &format!("--target={target}"),
            &format!("-DCONSTANTS={constants}"),
            "-xassembler-with-cpp",
        ];
        let module = Module::new(target, flags).with_args([&source]);
        assert_eq!(text_size(&clang.compile_plain(&module, &context).unwrap()).unwrap(), 120);
    }
}

#[test]
fn the_default_answers_give_the_plain_object_after_the_module_has_doubled() {
    let Some(clang) = clang() else { return };
    let folder = tempdir().unwrap();
    let mut source = String::from("extern volatile int v;\nstatic int f(int x) {");
    source += &"x = x * 3 + v;".repeat(8);
    source += "return x; }\n";
    source.extend((0..40).map(|number| format!("int g{number}(int x) {{ return f(x); }}\n")));
    write(folder.path().join("grows.c"), source);
    let module = Module::new("grows", ["-O2", "grows.c"]).with_directory(folder.path());
    let context = Context::new(&Supervisor::new()).unwrap();
    let by_default = |module| clang.compile_with(module, &context, |call| call.default_decision());

    let whole = by_default(&module).unwrap();
    assert_eq!(whole.trace.len().unwrap(), 40);
    assert!(whole.object == clang.compile_plain(&module, &context).unwrap());

    // A module may set a limit of its own, and a trace that met it still replays.
    let limited = module.clone().with_args(["-mllvm", "-ml-advisor-size-increase-threshold=2"]);
    let cut = by_default(&limited).unwrap();
    assert!(cut.trace.len().unwrap() < 40);
    let policy = Policy::replay_trace(&cut.trace).unwrap();
    let replayed = clang.compile(&module, Some(&policy), &context).unwrap();
    assert_eq!(replayed.outcomes["default"].cost, cut.size as f64);
}
