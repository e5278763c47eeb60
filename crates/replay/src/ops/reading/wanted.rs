//! The keys that a batch is to have, and the caller's choice among them.

use stepwell_batch::{DType, TensorSpec};

use super::Source;
use crate::config::{Role, Settings, View, contains_key};
use crate::error::{Error, Result, require};
use crate::schema::{Schema, require_keys};

pub(super) struct Wanted {
    pub(super) path: String,
    pub(super) source: Source,
    pub(super) view: View,
    pub(super) spec: TensorSpec,
}

impl Wanted {
    fn column(schema: &Schema, column: usize, view: View) -> Self {
        let (path, spec) = (schema.path(column).to_owned(), schema.spec().leaves()[column].clone());
        Self { path, source: Source::Column(column), view, spec }
    }
}

/// Makes the keys that the replay adds to a batch.
struct Maker<'a>(&'a Schema, &'a Settings);

impl Maker<'_> {
    fn make(&self, role: Role, source: Source, view: View, dtype: DType) -> Result<Wanted> {
        let path = self.1.key(role);
        require(path != Role::NO_KEY, role.name(), "a key, since batches get it", "none")?;
        let expected = format_args!(
            "steps without this key, since batches get their own \
             (`Builder::key(Role::{role:?}, \"other\")` renames that)"
        );
        require(!self.0.spec().keys().contains(path), path, expected, "steps with it")?;
        let shape: &[usize] = if source == Source::StepId { &[2] } else { &[] };
        Ok(Wanted { path: path.to_owned(), source, view, spec: TensorSpec::new(dtype, shape)? })
    }
}

/// Every key of a batch of steps.
pub(super) fn of_steps(schema: &Schema, settings: &Settings) -> Result<Vec<Wanted>> {
    let columns = 0..schema.spec().leaves().len();
    let mut wanted =
        Vec::from_iter(columns.map(|column| Wanted::column(schema, column, View::anchor())));
    let maker = Maker(schema, settings);
    wanted.push(maker.make(Role::StepId, Source::StepId, View::anchor(), DType::U64)?);
    Ok(wanted)
}

/// Every key of a batch of the replay's items.
pub(super) fn of_items(
    schema: &Schema,
    settings: &Settings,
    has_weights: bool,
) -> Result<Vec<Wanted>> {
    let (items, maker) = (&settings.choices().items, Maker(schema, settings));
    require_keys(schema.spec(), "first_step_only", items.first_step_only())?;
    let paths = schema.spec().keys().paths();
    require_among(paths.iter(), "offsets", items.keys_with_offsets())?;

    let mut wanted = Vec::new();
    for (column, path) in paths.iter().enumerate() {
        let role = settings.roles_of(path).find(|&role| role != Role::IsFirst);
        let view = items.view_of(path, role);
        if items.has_mask_of_its_own(path) {
            let mask = maker.make(Role::Mask, Source::Mask, view.clone(), DType::Bool)?;
            wanted.push(Wanted { path: format!("{}/{path}", mask.path), ..mask });
        }
        wanted.push(Wanted::column(schema, column, view));
    }
    wanted.push(maker.make(Role::StepId, Source::StepId, items.view(), DType::U64)?);
    if settings.windowing().is_padded() {
        wanted.push(maker.make(Role::Mask, Source::Mask, items.view(), DType::Bool)?);
    }
    if has_weights {
        wanted.push(maker.make(Role::Weight, Source::Weight, View::anchor(), DType::F32)?);
    }
    if items.n_step().is_some() {
        require_role(schema, settings, Role::Terminated, "n_step")?;
        let dtype = float_reward(schema, settings, "n_step")?;
        wanted.push(maker.make(Role::Discount, Source::LookAhead, View::anchor(), dtype)?);
    }
    Ok(wanted)
}

/// Fails unless each of `keys`, which `setting` lists, is one of `paths` or a tree that holds one.
pub(super) fn require_among<'a>(
    paths: impl Iterator<Item = &'a String> + Clone,
    setting: &str,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let is_missing = |key: &&String| !paths.clone().any(|path| contains_key(key, path));
    let Some(missing) = keys.into_iter().find(is_missing) else { return Ok(()) };
    let paths = Vec::from_iter(paths);
    Err(Error::invalid(setting, format_args!("some of {paths:?}"), format_args!("`{missing}`")))
}

/// The keys that have to be gathered to return those that `is_chosen`, or `None` for all.
pub(super) fn helpers(settings: &Settings, is_chosen: impl Fn(&str) -> bool) -> Option<Vec<&str>> {
    let (items, mut helpers) = (&settings.choices().items, Vec::new());
    let has = |role| is_chosen(settings.key(role));
    if let Some(hindsight) = items.hindsight()
        && (has(Role::Reward) || hindsight.goal_keys().iter().any(|goal| is_chosen(goal)))
    {
        // The function for new rewards may read any key.
        return None;
    }
    if items.n_step().is_some() && (has(Role::Reward) || has(Role::Discount)) {
        helpers.extend([Role::Reward, Role::Terminated, Role::Discount]);
    }
    if settings.windowing().crosses_episodes() && has(Role::IsLast) {
        helpers.push(Role::IsFirst);
    }
    Some(helpers.into_iter().map(|role| settings.key(role)).collect())
}

/// The column that has `role`, which `setting` needs.
fn require_role(schema: &Schema, settings: &Settings, role: Role, setting: &str) -> Result<usize> {
    schema.column_of(role).ok_or_else(|| {
        let expected = format_args!("this key, which `{setting}` needs");
        let got = format_args!(
            "steps without it (`Builder::key(Role::{role:?}, \"yours\")` takes another for it)"
        );
        Error::invalid(settings.key(role), expected, got)
    })
}

/// The dtype of the rewards, which `setting` needs to be floats.
pub(super) fn float_reward(schema: &Schema, settings: &Settings, setting: &str) -> Result<DType> {
    let leaf = &schema.spec().leaves()[require_role(schema, settings, Role::Reward, setting)?];
    let is_float = matches!(leaf.dtype(), DType::F32 | DType::F64);
    let expected = format_args!("an f32 or f64 key, which `{setting}` needs");
    require(is_float, settings.key(Role::Reward), expected, leaf)?;
    Ok(leaf.dtype())
}
