//! `compile_commands.json`.

use std::path::Path;

use serde_json::{Value, json};
use stepwell_compile_runner::corpus::Corpus;
use stepwell_compile_runner::process::{CancellationManager, Supervisor};
use stepwell_compile_runner::reward::{Collector, Context, Pool, Round};
use stepwell_compile_runner::{Module, Result};
use tempfile::tempdir;

use crate::support::*;

fn read(project: &Path, entries: Value) -> Result<Corpus> {
    write(project.join("compile_commands.json"), entries.to_string());
    Corpus::from_compile_commands(project)
}

/// What is kept of the build's own arguments.
fn kept(module: &Module) -> String {
    let args = module.args();
    assert_eq!(args[args.len() - 2..], ["-w", "-Oz"]);
    args[1..args.len() - 2].join("|".as_ref()).into_string().unwrap()
}

#[test]
fn a_command_keeps_only_what_describes_the_source() {
    let project = tempdir().unwrap();
    write(project.path().join("a.c"), "");
    write(project.path().join("flags.rsp"), "-O3 -I'x y'\r\n@more.rsp\r\n");
    write(project.path().join("more.rsp"), "-MD -DMORE");
    let cases = [
        ("gcc -c a.c -o a.o", "a.c"),
        ("/usr/bin/ccache distcc /usr/bin/cc -oa.o -c a.c --output=b.o", "a.c"),
        ("env A=/b CCACHE_DIR=x sccache clang-18 a.c", "a.c"),
        ("distcc -c a.c", "a.c"),
        ("cc -MD -MMD -MP -MF a.d -MFb.d -MT a.o -MQ a.o -MJ a.json a.c", "a.c"),
        ("cc -Wp,-MMD,a.d -Wp,-D_FORTIFY_SOURCE=2,-MD,b.d,-MP a.c", "-Wp,-D_FORTIFY_SOURCE=2|a.c"),
        ("cc -O -O3 -Ofast -ObjC -flto -flto=thin -ffat-lto-objects -g a.c", "-ObjC|-g|a.c"),
        ("cc -save-temps=obj --coverage -gsplit-dwarf -ftime-trace=t -S a.c", "a.c"),
        ("cc -Xclang -dependency-file -Xclang a.d -Xclang -O1 -Xclang -w a.c", "-Xclang|-w|a.c"),
        ("cc -mllvm -opt-bisect-limit=1 -I -o a.c", "-mllvm|-opt-bisect-limit=1|-I|-o|a.c"),
        ("arm-none-eabi-g++-13 a.c", "--driver-mode=g++|--target=arm-none-eabi|a.c"),
        ("/opt/bin/avr-gcc a.c", "--target=avr|a.c"),
        ("zig cc -c -o a.o -- a.c", "a.c"),
        ("cc -I #inc -D A=#b a.c", "-I|#inc|-D|A=#b|a.c"),
        ("gcc -fplugin=x.so b.c a.c -include c.c main.o libm.a -o program", "a.c|-include|c.c"),
        ("musl-gcc @flags.rsp a.c", "-Ix y|-DMORE|a.c"),
        (r#"cc -DA=\"b\ c\" "-DD=$(id); `id`" a.c"#, r#"-DA="b c"|-DD=$(id); `id`|a.c"#),
    ];
    for (command, expected) in cases {
        let corpus = read(project.path(), json!([{"file": "a.c", "command": command}])).unwrap();
        assert_eq!(kept(&corpus.modules()[0]), expected, "{command}");
    }
}

#[test]
fn each_unusable_entry_is_listed_with_its_reason() {
    let project = tempdir().unwrap();
    write(project.path().join("a.c"), "");
    write(project.path().join("loop.rsp"), "@loop.rsp");
    let of_a = |command| json!({"file": "a.c", "command": command});
    let cases = [
        (of_a("cc -O2 a.c"), "repeats"),
        (json!({"file": "start.S", "command": "cc start.S"}), "start.S: it is not a C"),
        (json!({"file": "gone.c", "command": "cc gone.c"}), "gone.c: cannot read"),
        (json!({"file": "a.c", "directory": "gone", "command": "cc a.c"}), "gone"),
        (json!({"file": "a.c"}), "neither"),
        (json!({"command": "cc a.c"}), "missing field `file`"),
        (json!(7), "entry 8"),
        (json!({"file": "a.c", "arguments": []}), "no arguments"),
        (of_a("cc 'a.c"), "quoting"),
        (of_a("cd x && cc a.c"), "needs a shell"),
        (of_a("cc a.c 2>&1"), "needs a shell"),
        (of_a("cc b.c"), "does not name its file"),
        (of_a("cc -x c-header a.c"), "precompiles a header"),
        (of_a("clang -include-pch gone.pch a.c"), "the header behind"),
        (of_a("cc -E a.c"), "`-E`"),
        (of_a("cl.exe /c a.c"), "`cl`"),
        (of_a("cc @gone.rsp"), "gone.rsp"),
        (of_a("cc @loop.rsp"), "64 response files"),
    ];
    let entries = [of_a("cc a.c")].into_iter().chain(cases.iter().map(|case| case.0.clone()));
    let corpus = read(project.path(), entries.collect()).unwrap();
    assert_eq!((corpus.modules().len(), corpus.skipped().len()), (1, cases.len()));
    for (skipped, (_, reason)) in corpus.skipped().iter().zip(cases) {
        assert_says(skipped, &[reason]);
    }
    assert_says(read(project.path(), json!([])).unwrap_err(), &["no usable module"]);
    assert_says(
        read(project.path(), json!({})).unwrap_err(),
        &["compile_commands.json", "sequence"],
    );
}

#[test]
fn flags_that_clang_does_not_know_are_dropped_unless_they_choose_the_machine() {
    let Some(_) = clang() else { return };
    let project = tempdir().unwrap();
    write(project.path().join("a.c"), "");
    // More complaints than the end of stderr holds.
    let unknown = String::from_iter((0..60).map(|number| format!(" -ftree-pass-{number}")));
    let commands = [
        format!("gcc -fconserve-stack -fPIC -fanalyzer -mindirect-branch=thunk{unknown} a.c"),
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mthumb-interwork -fconserve-stack a.c".into(),
        "x86_64-linux-gnu-gcc -mcpu=cortex-m4 a.c".into(),
        "gcc -fsanitize=null,bounds-strict a.c".into(),
        "tricore-elf-gcc a.c".into(),
        "clang --target=wasm32 a.c".into(),
        "x86_64-w64-mingw32-gcc a.c".into(),
    ];
    let entries = commands.map(|command| json!({"file": "a.c", "command": command}));
    let corpus = read(project.path(), entries.into()).unwrap();
    assert_eq!(
        Vec::from_iter(corpus.modules().iter().map(kept)),
        ["-fPIC|a.c", "--target=arm-none-eabi|-mcpu=cortex-m4|-mthumb|a.c"]
    );
    let reasons = ["`-mcpu=cortex-m4`", "bounds-strict", "`tricore-elf`", "WebAssembly", "ELF"];
    for (skipped, reason) in corpus.skipped().iter().zip(reasons) {
        assert_says(skipped, &[reason]);
    }
}

#[test]
fn a_header_takes_the_place_of_its_precompiled_form() {
    let Some(clang) = clang() else { return };
    let project = tempdir().unwrap();
    write(project.path().join("a.c"), "int a(void) { return seven; }");
    // Included twice, it would not compile.
    write(project.path().join("pch/pre.h"), "static const int seven = 7;");
    write(project.path().join("pch/pre.h.pch"), "from another compiler");
    let made = ["own/pre.h.gch", "own/pre.h.pch"].map(|output| {
        json!({"file": "pch/pre.h", "command": format!("cc -x c-header -o {output} -c pch/pre.h")})
    });
    let used = [
        "clang -Xclang -include-pch -Xclang pch/pre.h.pch -Xclang -include -Xclang pch/pre.h",
        "clang -include pch/pre.h",
        "clang -include-pch pch/pre.h.pch",
        "clang -include-pch own/pre.h.pch",
        "gcc -Iown -fpch-preprocess -include pre.h",
    ];
    let context = Context::new(&Supervisor::new()).unwrap();
    for flags in used {
        let entry = json!({"file": "a.c", "command": format!("{flags} -c a.c")});
        let corpus = read(project.path(), json!([entry, made[0], made[1]])).unwrap();
        clang.compile_plain(&corpus.modules()[0], &context).expect(flags);
    }
}

#[test]
fn names_are_distinct_and_stay_below_the_common_folder() {
    let project = tempdir().unwrap();
    write(project.path().join("src/a.c"), "long enough");
    write(project.path().join("lib/a.c"), "");
    let entry =
        |file, flag| json!({"directory": ".", "file": file, "arguments": ["cc", flag, file]});
    let entries = [("../lib/a.c", "-g"), ("../src/a.c", "-g"), ("../src/a.c", "-fPIC")];
    let corpus = read(&project.path().join("build"), entries.map(|e| entry(e.0, e.1)).into());
    let corpus = corpus.unwrap();
    assert!(corpus.modules().iter().map(Module::name).eq(["src/a.c", "src/a.c.2", "lib/a.c"]));
}

#[test]
fn json_is_read_as_editors_save_it() {
    let project = tempdir().unwrap();
    write(project.path().join("é b.c"), "");
    let text = "\u{feff}[\r\n{\"file\": \"é b.c\", \"command\": \"cc 'é b.c'\"}\r\n]\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    for bytes in [Vec::from(text), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        write(project.path().join("db.json"), bytes);
        let corpus = Corpus::from_compile_commands(project.path().join("db.json")).unwrap();
        assert_eq!(kept(&corpus.modules()[0]), "é b.c");
    }
}

#[test]
fn a_project_compiles_untouched_and_its_extracted_corpus_outlives_it() {
    let Some(clang) = clang() else { return };
    let (outer, supervisor) = (tempdir().unwrap(), Supervisor::new());
    let (project, extracted) = (outer.path().join("my project"), outer.path().join("corpus"));
    write(project.join("include/tiny.h"), std::fs::read(data("tiny.c")).unwrap());
    write(project.join("src/$(a) b.c"), "#include <tiny.h>\n");
    write(
        project.join("src/c.cpp"),
        "template <class T> T id(T t) { return t; }\nint f() { return id(1); }",
    );
    write(project.join("src/broken.c"), "not C");
    let flags =
        "-Iinclude -O2 -g -gsplit-dwarf -flto -Werror -Wlogical-op -save-temps -MD -MF a.d -o a.o";
    let entry = |file| json!({"directory": project, "file": file, "command": format!("gcc {flags} -c '{file}'")});
    let sources = read(&project, ["src/$(a) b.c", "src/c.cpp", "src/broken.c"].map(entry).into());
    let (sources, before) = (sources.unwrap(), files_in(&project));

    let mut pool = Pool::new(Collector::new(clang.clone()), 2).unwrap();
    let mut measure = |corpus: &Corpus| {
        let report = pool.round(corpus.modules(), &Round::new(), |_| {}).unwrap();
        let sizes = report.collected.iter().map(|c| (c.module.clone(), c.cost() as u64, c.steps()));
        (sizes.collect::<std::collections::BTreeSet<_>>(), report.failed.len())
    };
    let (from_sources, failed) = measure(&sources);
    assert_eq!((from_sources.len(), failed), (2, 1));

    let manager = CancellationManager::new();
    manager.cancel_all();
    let cancelled =
        sources.extract(&extracted, clang, &Supervisor::new().cancellation(&manager), |_| {});
    assert!(cancelled.unwrap_err().is_cancelled() && Corpus::open(&extracted).is_err());

    let corpus = sources.extract(&extracted, clang, &supervisor, |_| {}).unwrap();
    assert_says(&corpus.skipped()[0], &["broken.c", "status 1"]);
    assert_says(sources.extract(&extracted, clang, &supervisor, |_| {}).unwrap_err(), &["already"]);
    assert_eq!(files_in(&project), before);

    std::fs::remove_dir_all(&project).unwrap();
    std::fs::rename(&extracted, outer.path().join("moved")).unwrap();
    assert_eq!(measure(&Corpus::open(outer.path().join("moved")).unwrap()), (from_sources, 0));
}
