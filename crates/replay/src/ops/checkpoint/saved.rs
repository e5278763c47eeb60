//! A saved replay before it is loaded: its settings, and what it holds.

use stepwell_batch::{DType, TensorSpec};
use stepwell_streams::checkpoint::PartReader;

use super::read_index;
use crate::config::{Choices, NEXT, Role, SamplesPerInsert, Windowing};
use crate::error::{Error, Result};
use crate::format::{self, BuiltInSelector, Codec, Items, Metadata, SETTINGS_BLOB};
use crate::ops::describe::Description;
use crate::ops::shared::{Blueprint, Origin};
use crate::schema::LARGEST_SMALL_COLUMN;
use crate::select::restore_selector;

pub(crate) struct Saved {
    part: PartReader,
    /// The first release saved none.
    settings: Option<format::Settings>,
}

impl Saved {
    pub(crate) fn new(part: PartReader) -> Result<Self> {
        if part.blob_len(SETTINGS_BLOB).is_none() {
            read_index(&part)?;
            return Ok(Self { part, settings: None });
        }
        let settings = rmp_serde::from_slice(&part.read(SETTINGS_BLOB)?).map_err(|error| {
            Error::damaged(format_args!(
                "the settings are not those of a replay of this version: {error}"
            ))
        })?;
        Ok(Self { part, settings: Some(settings) })
    }

    pub(crate) fn part(&self) -> &PartReader {
        &self.part
    }

    pub(crate) fn note(&self) -> &str {
        self.settings.as_ref().map_or("", |settings| &settings.note)
    }

    pub(crate) fn key(&self, role: Role) -> &str {
        let given = self.settings.as_ref().and_then(|settings| settings.roles.get(role.name()));
        given.map_or(role.name(), |key| key.as_deref().unwrap_or(Role::NO_KEY))
    }

    pub(crate) fn blueprint(&self) -> Result<Blueprint> {
        let got =
            "one without, as the first release wrote them: give the settings to `Builder::restore`";
        let lacking = || Error::invalid("the checkpoint", "a replay with its settings", got);
        blueprint(self.settings.clone().ok_or_else(lacking)?)
    }

    /// The same steps and items, under settings that need no code and no directory.
    pub(crate) fn blueprint_for_reading(&self) -> Result<Blueprint> {
        let mut settings = match &self.settings {
            Some(settings) => settings.clone(),
            None => inferred_settings(&read_index(&self.part)?.0),
        };
        if let Items::Transitions { hindsight, .. } = &mut settings.items {
            *hindsight = None;
        }
        (settings.selector, settings.step_priorities) = (Some(BuiltInSelector::Uniform), None);
        (settings.capacity, settings.spill) = (format::Capacity::Unbounded, None);
        (settings.rate_limit, settings.remove_on_sample, settings.min_items) = (None, false, 1);
        Ok(Blueprint { origin: Origin::Inspected, ..blueprint(settings)? })
    }

    pub(crate) fn describe(&self) -> Result<Description> {
        let blueprint = Blueprint { skips_rows: true, ..self.blueprint_for_reading()? };
        let shared = blueprint.load(&self.part)?;
        let (saved, _) = read_index(&self.part)?;
        let bytes_of_group = |group| {
            let blobs = saved.segments_of(group).flat_map(|segment| &segment.pieces);
            blobs.filter_map(|(_, blob)| self.part.blob_len(&blob.to_string())).sum()
        };
        let bytes = Vec::from_iter((0..saved.groups.len()).map(bytes_of_group));
        Ok(shared.describe_with(&bytes, self.settings.as_ref()))
    }
}

fn blueprint(mut settings: format::Settings) -> Result<Blueprint> {
    let mut blueprint = Blueprint::default();
    match settings.selector.take() {
        Some(selector) => blueprint.selector = restore_selector(selector)?,
        None => blueprint.lacks_selector = true,
    }
    blueprint.limiter =
        settings.rate_limit.map(|format::RateLimit { ratio, tolerance, min_steps }| {
            SamplesPerInsert::new(ratio, tolerance).min_steps(min_steps)
        });
    blueprint.choices = Choices::restore(settings)?;
    Ok(blueprint)
}

/// Settings that make the saved items, and lay rows out as they were saved.
fn inferred_settings(saved: &Metadata) -> format::Settings {
    let mut settings = Choices::default().saved(None, None);
    let format::Windowing { length, stride, prefix, within, padded, online } = saved.windowing;
    settings.items = match (length, stride, within && !padded) {
        (Windowing::ENDLESS, ..) => Items::Episodes,
        (1, 1, true) => settings.items,
        _ => Items::Windows {
            length: length as usize,
            stride: stride as usize,
            burn_in: prefix as usize,
            within_episodes: within,
            padded,
            online,
            first_step_only: Vec::new(),
        },
    };
    settings.share_observations = saved.has_reset_rows;
    let Some(spec) = &saved.spec else { return settings };

    for (group, keys) in saved.groups.iter().enumerate() {
        let [key] = &keys[..] else { continue };
        let Some(size) = spec.get(key).ok().and_then(TensorSpec::byte_size) else { continue };
        let before = key.strip_prefix(NEXT).filter(|before| spec.get(before).is_ok());
        if saved.segments_of(group).any(|segment| segment.codec != Codec::Raw) {
            settings.compress.push(key.clone());
        } else if size <= LARGEST_SMALL_COLUMN && !(saved.has_reset_rows && before.is_some()) {
            // Only an updatable key is kept apart from the other small ones, if there are others.
            settings.updatable.push(key.clone());
        }
    }
    // A key may have the name of a role that was given to another.
    for role in Role::ALL.iter().filter(|&&role| role != Role::Reward) {
        let name = role.name().to_owned();
        let is_one_bool = |leaf: &TensorSpec| leaf.dtype() == DType::Bool && leaf.size() == 1;
        let is_flag = spec.get(&name).is_ok_and(is_one_bool) && !settings.updatable.contains(&name);
        if spec.keys().contains(&name) && !(role.is_flag() && is_flag) {
            let other_key = (!role.is_flag()).then(|| format!("stepwell_{name}"));
            settings.roles.insert(name, other_key);
        }
    }
    settings
}
