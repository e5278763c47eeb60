//! Turning a build's own `gcc` or `clang` command into arguments for our clang.

use std::iter::Peekable;

const LAUNCHERS: &[&str] = &[
    "buildcache",
    "ccache",
    "distcc",
    "env",
    "gomacc",
    "icecc",
    "icerun",
    "nice",
    "pump",
    "rewrapper",
    "sccache",
    "time",
    "xcrun",
    "zig",
];
/// Compilers whose flags clang's GCC-style driver does not read, or whose target it cannot tell.
const FOREIGN: &[&str] = &[
    "armcc", "cl", "clang-cl", "em++", "emcc", "iccarm", "icl", "icx-cl", "nvcc", "sdcc",
    "xc16-gcc", "xc32-gcc", "xc8-cc",
];
/// A target of one word, as in `avr-gcc`. Other such prefixes are wrappers, as in `musl-gcc`.
const SHORT_TARGETS: &[&str] =
    &["avr", "bpf", "hexagon", "m68k", "msp430", "sh", "wasm32", "xtensa"];
/// With one of these, the command is not a compile to an object.
const OTHER_MODES: &[&str] = &["-E", "-M", "-MM", "-fsyntax-only", "--analyze", "-cc1"];

/// Dropped with their value, which is the next word or is joined on.
const DROPPED_WITH_VALUE: &[&str] = &[
    "--output",
    "--serialize-diagnostics",
    "-MF",
    "-MJ",
    "-MQ",
    "-MT",
    "-aux-info",
    "-dependency-dot",
    "-dependency-file",
    "-dumpbase",
    "-dumpbase-ext",
    "-dumpdir",
    "-gen-cdb-fragment-path",
    "-index-store-path",
    "-o",
    "-serialize-diagnostics",
];
const DROPPED: &[&str] = &[
    // The kind of output.
    "-S",
    "-c",
    "-emit-llvm",
    // Dependencies.
    "--write-dependencies",
    "--write-user-dependencies",
    "-MD",
    "-MG",
    "-MMD",
    "-MP",
    "-MV",
];
const DROPPED_PREFIXES: &[&str] = &[
    // Optimisation.
    "--optimize",
    "-O",
    // LTO, under which the object would hold bitcode.
    "-fembed-bitcode",
    "-ffat-lto-objects",
    "-flto",
    "-fno-fat-lto-objects",
    "-fno-lto",
    "-fsplit-lto-unit",
    "-fthin",
    "-funified-lto",
    "-fuse-linker-plugin",
    "-fvirtual-function-elimination",
    "-fwhole-program",
    // Files besides the object.
    "--coverage",
    "--save-stats",
    "--save-temps",
    "-Wa,-a",
    "-coverage",
    "-fcallgraph-info",
    "-fcrash-diagnostics",
    "-fdeps-",
    "-fdump-",
    "-fmodule-output",
    "-fmodules-cache-path",
    "-fopt-info",
    "-foptimization-record-file",
    "-fproc-stat-report",
    "-fprofile-note",
    "-fsave-optimization-record",
    "-fstack-usage",
    "-ftest-coverage",
    "-ftime-trace",
    "-gsplit-dwarf",
    "-save-stats",
    "-save-temps",
];
/// Kept, although a prefix above matches them.
const LOOKALIKES: &[&str] = &["-ObjC", "-obj"];
/// Their next word is not a driver flag, whatever it looks like.
const VERBATIM_VALUE: &[&str] = &[
    "--include",
    "--param",
    "--sysroot",
    "-D",
    "-F",
    "-I",
    "-U",
    "-Xassembler",
    "-Xlinker",
    "-arch",
    "-framework",
    "-idirafter",
    "-imacros",
    "-include",
    "-include-pch",
    "-iquote",
    "-isysroot",
    "-isystem",
    "-meabi",
    "-mllvm",
    "-mthread-model",
    "-target",
    "-x",
];

/// One argument, with the words that belong to it: `-g`, `-I dir`, `-Xclang -include -Xclang a.h`.
#[derive(Clone)]
pub(super) struct Flag(Vec<String>);

impl Flag {
    fn of(words: &[&str]) -> Self {
        Self(words.iter().map(|&word| word.to_owned()).collect())
    }

    /// An option with a value, handed past the driver.
    pub(super) fn forwarded(option: &str, value: &str) -> Self {
        Self::of(&["-Xclang", option, "-Xclang", value])
    }

    /// Its word, if it has only one.
    pub(super) fn alone(&self) -> Option<&str> {
        self.0.first().filter(|_| self.0.len() == 1).map(String::as_str)
    }

    /// The file that it names, if it is no option.
    pub(super) fn input(&self) -> Option<&str> {
        self.alone().filter(|word| !word.starts_with('-'))
    }

    /// The separate value that it gives `option`, to the driver or past it.
    pub(super) fn value_of(&self, option: &str) -> Option<&str> {
        match &self.0[..] {
            [own, value] | [_, own, _, value] if own == option => Some(value),
            _ => None,
        }
    }

    pub(super) fn target(&self) -> Option<&str> {
        self.value_of("-target").or_else(|| self.alone()?.strip_prefix("--target="))
    }

    pub(super) fn include_folder(&self) -> Option<&str> {
        self.value_of("-I").or_else(|| self.alone()?.strip_prefix("-I"))
    }

    pub(super) fn into_words(self) -> Vec<String> {
        self.0
    }
}

enum Verdict {
    Keep,
    Drop,
    DropWithNext,
}

/// The error is the reason to skip the entry.
pub(super) fn for_clang(words: Vec<String>) -> Result<Vec<Flag>, String> {
    let mut words = words.into_iter().peekable();
    let compiler = take_compiler(&mut words);
    let mut kept = implied_flags(&compiler)?;
    if words.peek().is_none() {
        return Err("its command has no arguments".into());
    }
    while let Some(word) = words.next() {
        if OTHER_MODES.contains(&&*word) {
            return Err(format!("with `{word}`, its command is not a plain compile"));
        } else if word == "--" {
            // The rest are files, and flags have yet to be added after them.
            let file =
                |word: String| if word.starts_with('-') { format!("./{word}") } else { word };
            kept.extend(words.by_ref().map(|word| Flag(vec![file(word)])));
        } else if VERBATIM_VALUE.contains(&&*word) {
            kept.push(Flag([word].into_iter().chain(words.next()).collect()));
        } else if word == "-Xclang" || word == "-Xpreprocessor" {
            let Some(inner) = words.next() else { break };
            match judge_forwarded(&inner) {
                Verdict::Keep
                    if VERBATIM_VALUE.contains(&&*inner) && words.peek() == Some(&word) =>
                {
                    kept.push(Flag(
                        [word, inner].into_iter().chain(words.by_ref().take(2)).collect(),
                    ));
                }
                Verdict::Keep => kept.push(Flag(vec![word, inner])),
                Verdict::Drop => {}
                Verdict::DropWithNext => drop(words.nth(1)),
            }
        } else if let Some(list) = word.strip_prefix("-Wp,") {
            kept.extend(preprocessor_list(list).map(|word| Flag(vec![word])));
        } else if word.starts_with("-fplugin") && !compiler.contains("clang") {
            // A plugin is for the compiler that it was built for.
        } else {
            match judge(&word) {
                Verdict::Keep => kept.push(Flag(vec![word])),
                Verdict::Drop => {}
                Verdict::DropWithNext => drop(words.next()),
            }
        }
    }
    if kept.iter().any(makes_header) {
        return Err("it precompiles a header".into());
    }
    // `-w`, since `-Werror` and another compiler's warnings must not fail the module.
    kept.extend([Flag::of(&["-w"]), Flag::of(&["-Oz"])]);
    Ok(kept)
}

fn makes_header(flag: &Flag) -> bool {
    let language = flag.value_of("-x").or_else(|| flag.alone()?.strip_prefix("-x"));
    language.is_some_and(|own| own.ends_with("-header"))
        || flag.value_of("-Xclang") == Some("-emit-pch")
}

/// Skips launchers and `NAME=value` words, and returns the compiler's file name. That is empty for
/// `distcc -c a.c`, which names none.
fn take_compiler(words: &mut Peekable<impl Iterator<Item = String>>) -> String {
    while let Some(word) = words.next_if(|word| !word.starts_with('-')) {
        let name = word.rsplit(['/', '\\']).next().unwrap_or(&word).trim_end_matches(".exe");
        let is_assignment = word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        if !is_assignment && !LAUNCHERS.contains(&name) {
            return name.to_owned();
        }
    }
    String::new()
}

/// What a name such as `arm-none-eabi-g++-13` says, as flags.
fn implied_flags(compiler: &str) -> Result<Vec<Flag>, String> {
    if FOREIGN.contains(&compiler) {
        return Err(format!("clang cannot stand in for `{compiler}`"));
    }
    let parts: Vec<&str> = compiler.split('-').collect();
    let driver = parts
        .iter()
        .rposition(|part| ["cc", "c++", "gcc", "g++", "clang", "clang++"].contains(part));
    let target = driver
        .filter(|&at| at >= 2 || SHORT_TARGETS.contains(&parts[0]))
        .map(|at| format!("--target={}", parts[..at].join("-")));
    let mode = compiler.contains("++").then(|| "--driver-mode=g++".to_owned());
    Ok(mode.into_iter().chain(target).map(|word| Flag(vec![word])).collect())
}

fn judge(word: &str) -> Verdict {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| word.starts_with(prefix));
    if starts(LOOKALIKES) {
        Verdict::Keep
    } else if DROPPED_WITH_VALUE.contains(&word) {
        Verdict::DropWithNext
    } else if DROPPED.contains(&word) || starts(DROPPED_PREFIXES) || starts(DROPPED_WITH_VALUE) {
        Verdict::Drop
    } else {
        Verdict::Keep
    }
}

/// Unlike the driver's, the preprocessor's `-MD` takes a file.
fn judge_forwarded(word: &str) -> Verdict {
    if word == "-MD" || word == "-MMD" { Verdict::DropWithNext } else { judge(word) }
}

/// What remains of `-Wp,LIST`.
fn preprocessor_list(list: &str) -> Option<String> {
    let (mut kept, mut items) = (vec!["-Wp"], list.split(','));
    while let Some(item) = items.next() {
        match judge_forwarded(item) {
            Verdict::Keep => kept.push(item),
            Verdict::Drop => {}
            Verdict::DropWithNext => _ = items.next(),
        }
    }
    (kept.len() > 1).then(|| kept.join(","))
}
