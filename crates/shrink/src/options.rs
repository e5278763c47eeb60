//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};

/// Makes a program smaller than opt-level=z does, by tuning how the linker optimises it.
///
/// It leaves a rules file, and prints one plain cargo command that builds the smaller program.
#[derive(Parser)]
#[command(name = "cargo-shrink", bin_name = "cargo shrink", version)]
pub(crate) struct Options {
    /// The project's Cargo.toml [default: the one that cargo finds from here]
    #[arg(long, value_name = "PATH")]
    pub(crate) manifest_path: Option<PathBuf>,
    /// Shrink a published program instead
    #[arg(long = "crate", value_name = "NAME@VERSION", conflicts_with = "manifest_path")]
    pub(crate) published: Option<String>,
    /// How long this run searches. Cargo's builds come on top
    #[arg(long, value_name = "N", default_value_t = 150)]
    seconds: u64,
    /// Search for this many links instead, which gives the same result however busy the machine is
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    links: Option<usize>,
    /// Where the results go. A run on the same program goes on from the last one there
    /// [default: target/shrink/NAME]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Start from the rules file of an earlier run, even one on other source
    #[arg(long, value_name = "FILE")]
    pub(crate) rules: Option<PathBuf>,
    /// A shell command that tests the program at $SHRINK_ARTIFACT. A result that fails is not kept
    #[arg(long, value_name = "COMMAND")]
    pub(crate) check: Option<String>,
    /// How many links run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    /// Try flips in the learner's first order, to measure what learning adds
    #[arg(long, hide = true)]
    pub(crate) fixed_order: bool,
    #[command(flatten)]
    pub(crate) build: BuildOptions,
}

/// How much one run may search.
#[derive(Clone, Copy)]
pub(crate) enum Budget {
    Time(Duration),
    Links(usize),
}

/// What cargo builds, and how.
#[derive(Args)]
#[command(next_help_heading = "What to build")]
pub(crate) struct BuildOptions {
    /// The package, in a workspace
    #[arg(long, short, value_name = "NAME")]
    pub(crate) package: Option<String>,
    /// The binary
    #[arg(long, value_name = "NAME", group = "kind")]
    pub(crate) bin: Option<String>,
    /// The example
    #[arg(long, value_name = "NAME", group = "kind")]
    pub(crate) example: Option<String>,
    /// The package's cdylib
    #[arg(long, group = "kind")]
    pub(crate) lib: bool,
    /// Features to turn on, between commas or spaces
    #[arg(long, short = 'F', value_name = "FEATURES")]
    features: Vec<String>,
    /// Turn on every feature
    #[arg(long)]
    all_features: bool,
    /// Leave the default features off
    #[arg(long)]
    no_default_features: bool,
    /// The target, such as thumbv7em-none-eabihf
    #[arg(long, value_name = "TRIPLE")]
    pub(crate) target: Option<String>,
    /// The profile to build
    #[arg(long, value_name = "NAME", default_value = "release")]
    pub(crate) profile: String,
    /// The default, accepted from habit
    #[arg(long, short, hide = true, conflicts_with = "profile")]
    release: bool,
    /// Take the profile as it is for the baseline, in place of opt-level=z, fat LTO, one codegen
    /// unit and panic=abort
    #[arg(long)]
    pub(crate) keep_profile: bool,
    /// Leave `panic` as the profile has it, for a program that catches panics
    #[arg(long)]
    pub(crate) keep_unwinding: bool,
    /// Fail if Cargo.lock would have to change
    #[arg(long)]
    locked: bool,
    /// Do not use the network
    #[arg(long)]
    offline: bool,
    /// Both --locked and --offline
    #[arg(long)]
    frozen: bool,
    /// A setting for cargo
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// An unstable flag for cargo, such as build-std=core
    #[arg(short = 'Z', value_name = "FLAG")]
    unstable: Vec<String>,
    /// Arguments for the program's own rustc, in every build, as after `cargo rustc --`
    #[arg(last = true, value_name = "RUSTC_ARGS")]
    pub(crate) rustc_args: Vec<String>,
}

impl Options {
    /// Parses the arguments of `cargo shrink ...`, or of `cargo-shrink ...`.
    pub(crate) fn from_command_line() -> Self {
        let mut args = Vec::from_iter(std::env::args_os());
        if args.get(1).is_some_and(|first| first == "shrink") {
            args.remove(1);
        }
        Self::parse_from(args)
    }

    pub(crate) fn budget(&self) -> Budget {
        self.links.map_or(Budget::Time(Duration::from_secs(self.seconds)), Budget::Links)
    }
}

impl BuildOptions {
    /// The flags that every cargo subcommand takes.
    pub(crate) fn general_flags(&self) -> Vec<String> {
        let switches =
            [("--locked", self.locked), ("--offline", self.offline), ("--frozen", self.frozen)];
        let settings = self.config.iter().map(|setting| format!("--config={setting}"));
        let unstable = self.unstable.iter().map(|flag| format!("-Z{flag}"));
        switched_on(switches).chain(settings).chain(unstable).collect()
    }

    /// The flags that choose the profile, the target and the features.
    pub(crate) fn compile_flags(&self) -> Vec<String> {
        let mut flags = vec![format!("--profile={}", self.profile)];
        flags.extend(self.target.iter().map(|target| format!("--target={target}")));
        flags.extend(self.features.iter().map(|features| format!("--features={features}")));
        flags.extend(switched_on([
            ("--all-features", self.all_features),
            ("--no-default-features", self.no_default_features),
        ]));
        flags
    }
}

fn switched_on<const N: usize>(switches: [(&str, bool); N]) -> impl Iterator<Item = String> {
    switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.to_owned())
}
