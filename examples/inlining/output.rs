//! The files of the output directory.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use plotters::prelude::*;
use serde_json::{Value, json};
use stepwell::compile_runner::llvm::Inliner;
use stepwell::compile_runner::{Module, OutputDirectory};

use crate::climb::Climb;
use crate::policy::Rule;
use crate::search::History;

pub(crate) struct Output {
    directory: OutputDirectory,
}

impl Output {
    pub(crate) fn open(directory: &Path) -> Result<Self> {
        Ok(Self { directory: OutputDirectory::open(directory)? })
    }

    /// Where cargo may build.
    pub(crate) fn build(&self) -> PathBuf {
        self.directory.path("build")
    }

    /// Each compiler, set of modules and seed has checkpoints of its own.
    pub(crate) fn checkpoints(&self, inliner: &Inliner, modules: &[Module], seed: u64) -> PathBuf {
        let mut inputs = Vec::from_iter(modules.iter().map(|module| inliner.command(module)));
        inputs.sort();
        let mut hasher = DefaultHasher::new();
        (inliner.version(), inputs).hash(&mut hasher);
        self.directory.path(format!("checkpoints/{:016x}-seed-{seed}", hasher.finish()))
    }

    /// Writes the files of the modules that have changed, the report and the chart.
    pub(crate) fn write(
        &self,
        inliner: &Inliner,
        climbs: &mut [Climb],
        history: &History,
    ) -> Result<()> {
        for climb in climbs.iter_mut().filter(|climb| climb.unwritten) {
            let name = climb.module.name();
            let rules = Vec::from_iter(climb.progress.rules.iter().map(describe_rule));
            let answers = climb.best.calls.iter().map(|call| i64::from(call.inlined));
            let answers = Vec::from_iter(answers.flat_map(i64::to_ne_bytes));
            self.directory.write(format!("{name}.policy.json"), format!("{:#}\n", json!(rules)))?;
            self.directory.write(format!("{name}.in"), answers)?;
            self.directory.write(format!("{name}.o"), &climb.best.object)?;
            climb.unwritten = false;
        }
        let describe = |climb: &Climb| {
            json!({
                "name": climb.module.name(),
                "command": command(inliner, &climb.module),
                "default_size": climb.best.default_size,
                "best_size": climb.best.size,
            })
        };
        let report = json!({ "modules": Vec::from_iter(climbs.iter().map(describe)) });
        self.directory.write("report.json", format!("{report:#}\n"))?;
        let default = climbs.iter().map(|climb| climb.best.default_size).sum();
        Ok(self.directory.write("size.svg", chart(history, default)?)?)
    }
}

fn describe_rule(rule: &Rule) -> Value {
    let conditions = rule.conditions().map(|(feature, value)| (feature.name(), value));
    json!({ "when": Value::from_iter(conditions), "inline": rule.inline })
}

/// The plain compile as words. It starts with `env` if the module needs variables.
fn command(inliner: &Inliner, module: &Module) -> Vec<String> {
    let mut words = Vec::new();
    for (key, value) in module.env() {
        words.push([key.as_os_str(), value].join("=".as_ref()));
    }
    if !words.is_empty() {
        words.insert(0, OsString::from("env"));
    }
    words.extend(inliner.command(module));
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The total size over time as SVG, below a line at the default size.
fn chart(history: &History, default: u64) -> Result<String> {
    let sizes = || history.curve.iter().map(|&(_, size)| size).chain([default]);
    let (low, high) = (sizes().min().unwrap_or(default), sizes().max().unwrap_or(default));
    let (margin, end) = ((high - low) / 10 + 1, history.seconds());
    let mut steps = vec![(0.0, default)];
    for &(seconds, size) in &history.curve {
        steps.extend([(seconds, steps[steps.len() - 1].1), (seconds, size)]);
    }

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (720, 400)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption("Total size of the best objects, against the default", ("sans-serif", 20))
            .margin(16)
            .x_label_area_size(40)
            .y_label_area_size(72)
            .build_cartesian_2d(0.0..end, low.saturating_sub(margin)..high + margin)?;
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).x_desc("seconds").y_desc("bytes").draw()?;
        chart.draw_series(LineSeries::new([(0.0, default), (end, default)], RED))?;
        chart.draw_series(LineSeries::new(steps, BLUE.stroke_width(2)))?;
        area.present()?;
    }
    Ok(svg)
}
