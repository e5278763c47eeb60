//! Settings in words, for a person who looks at a replay.

use std::fmt::Display;

use super::settings::Choices;
use crate::format::{self, BuiltInSelector, Capacity, Items};

/// The items, and each other setting that is not at its default, by the name of its method on `Builder`.
pub(crate) fn summary(settings: &format::Settings) -> Vec<(&'static str, String)> {
    let defaults = every_setting(&Choices::default().saved(Some(BuiltInSelector::Uniform), None));
    let mut own = every_setting(settings);
    own.retain(|setting| setting.0 == "items" || !defaults.contains(setting));
    own
}

fn every_setting(settings: &format::Settings) -> Vec<(&'static str, String)> {
    let hindsight = match &settings.items {
        Items::Transitions {
            hindsight: Some(format::Hindsight { achieved, desired, ratio }),
            ..
        } => {
            format!("{achieved} for {desired}, ratio {ratio}")
        }
        _ => String::new(),
    };
    let stacks = settings.stacks.iter().map(|format::Stack { key, depth, zeros, join_axis }| {
        let zeros = if *zeros { " starting with zeros" } else { "" };
        format!(
            "{depth} of {key}{zeros}{}",
            or_empty(join_axis, |axis| format!(" along axis {axis}"))
        )
    });
    let role = |(role, key): (_, &Option<String>)| {
        format!("{role} is {}", key.as_deref().unwrap_or("no key"))
    };
    let step_priorities = or_empty(&settings.step_priorities, |own| {
        let format::StepPriorities { exponent, max_fraction, initial, zero_on_sample } = own;
        let zeroes = if *zero_on_sample { ", zero on sample" } else { "" };
        format!("exponent {exponent}, max fraction {max_fraction}, initial {initial}{zeroes}")
    });
    let rate_limit =
        or_empty(&settings.rate_limit, |format::RateLimit { ratio, tolerance, min_steps }| {
            format!("{ratio} samples per insert, tolerance {tolerance}, after {min_steps} steps")
        });
    let spill = or_empty(&settings.spill, |format::Spill { directory, budget }| {
        format!("to {directory}, past {budget} bytes")
    });
    vec![
        ("items", items(&settings.items)),
        ("hindsight", hindsight),
        ("capacity", capacity(settings.capacity)),
        ("selector", settings.selector.as_ref().map_or("custom".to_owned(), selector)),
        ("step_priorities", step_priorities),
        ("stack", list(stacks)),
        ("share_observations", settings.share_observations.to_string()),
        ("roles", list(settings.roles.iter().map(role))),
        ("updatable", list(&settings.updatable)),
        ("all_updatable", settings.all_updatable.to_string()),
        ("cache", list(&settings.cache)),
        ("compress", list(&settings.compress)),
        ("spill", spill),
        ("chunk_steps", or_empty(&settings.chunk_steps, usize::to_string)),
        ("save_buffer", settings.save_buffer.to_string()),
        ("rate_limit", rate_limit),
        ("remove_on_sample", settings.remove_on_sample.to_string()),
        ("min_items", settings.min_items.to_string()),
        ("history", settings.history.to_string()),
        ("seed", settings.seed.to_string()),
    ]
}

fn items(items: &Items) -> String {
    match items {
        Items::Transitions { n_step, .. } => {
            format!(
                "transitions{}",
                or_empty(n_step, |(n, gamma)| format!(", {n}-step with gamma {gamma}"))
            )
        }
        Items::Windows {
            length,
            stride,
            burn_in,
            within_episodes,
            padded,
            online,
            first_step_only,
        } => {
            let parts = [
                (true, format!("windows of {length}")),
                (*stride != 1, format!("stride {stride}")),
                (*burn_in != 0, format!("burn-in {burn_in}")),
                (*within_episodes, "within episodes".to_owned()),
                (*padded, "padded".to_owned()),
                (*online, "online".to_owned()),
                (
                    !first_step_only.is_empty(),
                    format!("first step only of {}", list(first_step_only)),
                ),
            ];
            list(parts.into_iter().filter(|(applies, _)| *applies).map(|(_, part)| part))
        }
        Items::Offsets { keys, zeros } => {
            let run = |&(start, end): &(i64, i64)| match end.saturating_sub(1) {
                last if last == start => start.to_string(),
                last => format!("{start} to {last}"),
            };
            let keys =
                keys.iter().map(|(key, runs)| format!("{key} at [{}]", list(runs.iter().map(run))));
            format!("offsets: {}{}", list(keys), if *zeros { ", padded with zeros" } else { "" })
        }
        Items::Episodes => "episodes".to_owned(),
    }
}

fn capacity(capacity: Capacity) -> String {
    match capacity {
        Capacity::Unbounded => "unbounded".to_owned(),
        Capacity::Steps(most) => format!("{most} steps"),
        Capacity::Items(most) => format!("{most} items"),
        Capacity::StepsPerWriter(most) => format!("{most} steps per writer"),
        Capacity::Bytes(most) => format!("{most} bytes"),
    }
}

fn selector(own: &BuiltInSelector) -> String {
    match own {
        BuiltInSelector::Uniform => "uniform".to_owned(),
        BuiltInSelector::Shuffled => "shuffled".to_owned(),
        BuiltInSelector::Fifo => "fifo".to_owned(),
        BuiltInSelector::Lifo => "lifo".to_owned(),
        BuiltInSelector::Recency { cumulative_weights } => {
            format!("recency over {} ages", cumulative_weights.len())
        }
        BuiltInSelector::Prioritized { alpha, beta, epsilon } => {
            let beta = or_empty(beta, |beta| format!(", beta {beta}"));
            format!("prioritized (alpha {alpha}{beta}, epsilon {epsilon})")
        }
        BuiltInSelector::Mixture { cumulative_weights, members } => {
            let before = [&0.0].into_iter().chain(cumulative_weights);
            let fractions = cumulative_weights.iter().zip(before).map(|(sum, before)| sum - before);
            let member = |(fraction, member)| format!("{} {}", fraction as f32, selector(member));
            format!("mixture of {}", list(fractions.zip(members).map(member)))
        }
    }
}

fn or_empty<T>(value: &Option<T>, text: impl FnOnce(&T) -> String) -> String {
    value.as_ref().map(text).unwrap_or_default()
}

fn list(parts: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(parts.into_iter().map(|part| part.to_string())).join(", ")
}
