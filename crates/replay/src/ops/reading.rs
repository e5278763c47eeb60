//! Which keys a batch has, and where each comes from. It is worked out once, not for each batch.

use stepwell_batch::{DType, Keys, Spec, TensorSpec};

use crate::config::{Edge, Hindsight, Role, Settings, Stacks, View, contains_key};
use crate::core::Lookup;
use crate::error::{Error, Result, require};
use crate::mem::copy::Field;
use crate::schema::{Schema, require_keys};

pub(super) struct Reading {
    pub(super) keys: Keys,
    /// One for each key, and after those the ones that only help to make others.
    pub(super) outputs: Vec<Output>,
    pub(super) passes: Vec<Pass>,
    pub(super) lookup: Lookup,
    pub(super) flags: Flags,
    pub(super) look_ahead: Option<LookAhead>,
    pub(super) relabelling: Option<Relabelling>,
}

pub(super) struct Output {
    pub(super) source: Source,
    /// The number of its view in the lookup.
    pub(super) view: usize,
    pub(super) has_time_axis: bool,
    /// Its dtype, and its shape for one step.
    pub(super) spec: TensorSpec,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Column(usize),
    StepId,
    /// Whether each step of its view is real.
    Mask,
    Weight,
    LookAhead,
}

/// One pass over one list of rows of one group, which fills the outputs of the columns in it.
pub(super) struct Pass {
    /// The number of the list in the lookup.
    pub(super) frames: usize,
    pub(super) group: usize,
    pub(super) outputs: Vec<(usize, Field)>,
}

/// The outputs that are flags, one to a step, and how they show where episodes start and end.
#[derive(Default)]
pub(super) struct Flags {
    pub(super) is_first: Option<usize>,
    pub(super) is_last: Option<usize>,
    pub(super) truncated: Option<usize>,
    /// Whether DreamerV3's annotation applies.
    pub(super) are_of_windows_across_episodes: bool,
}

/// The outputs of an n-step transition.
pub(super) struct LookAhead {
    pub(super) gamma: f64,
    /// The rewards of all its steps, and their sum, unless it has just one step.
    pub(super) rewards_and_sum: Option<(usize, usize)>,
    pub(super) terminated: usize,
    pub(super) discount: usize,
}

/// The outputs of hindsight.
pub(super) struct Relabelling {
    pub(super) hindsight: Hindsight,
    pub(super) reached: usize,
    pub(super) goals: Vec<usize>,
    pub(super) reward: usize,
}

/// A key that a batch is to have.
struct Wanted {
    path: String,
    source: Source,
    view: View,
    spec: TensorSpec,
}

impl Wanted {
    fn column(schema: &Schema, column: usize, view: View) -> Self {
        let (path, spec) = (schema.path(column).to_owned(), schema.spec().leaves()[column].clone());
        Self { path, source: Source::Column(column), view, spec }
    }

    /// A key that the replay makes itself.
    fn made(schema: &Schema, path: &str, source: Source, view: View, dtype: DType) -> Result<Self> {
        let expected =
            "steps without this key, since batches get their own (`Builder::key` renames that)";
        require(!schema.spec().keys().contains(path), path, expected, "steps with it")?;
        let shape: &[usize] = if source == Source::StepId { &[2] } else { &[] };
        Ok(Self { path: path.to_owned(), source, view, spec: TensorSpec::new(dtype, shape)? })
    }
}

impl Reading {
    /// For the replay's items.
    pub(super) fn of_items(
        schema: &Schema,
        settings: &Settings,
        has_weights: bool,
    ) -> Result<Self> {
        let (items, stacks) = (&settings.choices().items, &settings.choices().stacks);
        let (setting, listed) = items.listed_keys();
        require_keys(schema.spec(), setting, listed)?;
        let column = |(column, path): (usize, &String)| {
            let role = settings.roles_of(path).find(|&role| role != Role::IsFirst);
            Wanted::column(schema, column, items.view_of(path, role))
        };
        let mut wanted =
            Vec::from_iter(schema.spec().keys().paths().iter().enumerate().map(column));
        let made = |role, source, view, dtype| {
            Wanted::made(schema, settings.key(role), source, view, dtype)
        };
        wanted.push(made(Role::StepId, Source::StepId, items.view(), DType::U64)?);
        if settings.windowing().is_padded() {
            wanted.push(made(Role::Mask, Source::Mask, items.view(), DType::Bool)?);
        }
        if has_weights {
            wanted.push(made(Role::Weight, Source::Weight, View::anchor(), DType::F32)?);
        }
        if items.n_step().is_some() {
            let terminated = settings.key(Role::Terminated);
            let has_it = schema.column_of(Role::Terminated).is_some();
            require(has_it, terminated, "this key, which `n_step` needs", "steps without it")?;
            let dtype = float_reward(schema, settings, "n_step")?;
            wanted.push(made(Role::Discount, Source::LookAhead, View::anchor(), dtype)?);
            require_unstacked(stacks, [terminated, settings.key(Role::Reward)])?;
        }

        let mut reading = Self::new(schema, settings, items.view(), wanted, stacks)?;
        reading.flags.are_of_windows_across_episodes = settings.windowing().crosses_episodes();
        if let Some((_, gamma)) = items.n_step() {
            reading.add_look_ahead(settings, gamma);
        }
        if let Some(hindsight) = items.hindsight() {
            reading.add_relabelling(schema, settings, hindsight)?;
        }
        reading.add_passes(schema, stacks)?;
        Ok(reading)
    }

    /// For steps as they were added, of all keys or of those `chosen`.
    pub(super) fn of_steps(
        schema: &Schema,
        settings: &Settings,
        chosen: Option<&[String]>,
        stacks: &Stacks,
    ) -> Result<Self> {
        let (paths, id_key) = (schema.spec().keys().paths(), settings.key(Role::StepId));
        for key in chosen.unwrap_or_default().iter().filter(|key| *key != id_key) {
            let is_stored = paths.iter().any(|path| contains_key(key, path));
            require(is_stored, "keys", format_args!("some of {paths:?}"), format_args!("`{key}`"))?;
        }
        let mut wanted = Vec::from_iter(
            (0..paths.len()).map(|column| Wanted::column(schema, column, View::anchor())),
        );
        wanted.push(Wanted::made(schema, id_key, Source::StepId, View::anchor(), DType::U64)?);
        wanted.retain(|wanted| {
            chosen.is_none_or(|keys| keys.iter().any(|key| contains_key(key, &wanted.path)))
        });
        let mut reading = Self::new(schema, settings, View::anchor(), wanted, stacks)?;
        // As in DreamerV3, such a replay's `is_last` shows a cut-off only inside a window.
        reading.flags.is_last.take_if(|_| settings.windowing().crosses_episodes());
        reading.add_passes(schema, stacks)?;
        Ok(reading)
    }

    fn new(
        schema: &Schema,
        settings: &Settings,
        own_view: View,
        mut wanted: Vec<Wanted>,
        stacks: &Stacks,
    ) -> Result<Self> {
        require_keys(schema.spec(), "stack", stacks.keys())?;
        let leaves = wanted
            .iter()
            .fold(Spec::builder(), |spec, wanted| spec.leaf(&wanted.path, DType::U8, &[]));
        let stored_keys = schema.spec().keys();
        let empty_trees =
            stored_keys.reserved().iter().filter(|_| wanted.len() >= stored_keys.len());
        let keys =
            empty_trees.fold(leaves, |spec, path| spec.reserve(path)).build()?.keys().clone();
        wanted.sort_by_key(|wanted| keys.position(&wanted.path));

        // A key has its role only where it is one value for each step of the item.
        let flag = |role| {
            let output = keys.position(settings.key(role))?;
            let Wanted { path, view, .. } = &wanted[output];
            (stacks.depth_of(path).is_none() && view.has_axis() == own_view.has_axis())
                .then_some(output)
        };
        let [is_first, is_last, truncated] =
            [Role::IsFirst, Role::IsLast, Role::Truncated].map(flag);
        let flags = Flags { is_first, is_last, truncated, are_of_windows_across_episodes: false };
        let mut lookup = Lookup::new(own_view);
        let output = |Wanted { source, view, spec, .. }| Output {
            source,
            has_time_axis: view.has_axis(),
            view: lookup.add_view(view),
            spec,
        };
        let outputs = Vec::from_iter(wanted.into_iter().map(output));
        [is_first, is_last, truncated]
            .into_iter()
            .flatten()
            .for_each(|flag| lookup.add_cut_offs(outputs[flag].view));
        Ok(Self {
            keys,
            outputs,
            passes: Vec::new(),
            lookup,
            flags,
            look_ahead: None,
            relabelling: None,
        })
    }

    pub(super) fn lookup(&self) -> &Lookup {
        &self.lookup
    }

    fn output_of(&self, settings: &Settings, role: Role) -> usize {
        self.keys.position(settings.key(role)).expect("the key was required")
    }

    fn add_look_ahead(&mut self, settings: &Settings, gamma: f64) {
        let [reward, terminated, discount] = [Role::Reward, Role::Terminated, Role::Discount]
            .map(|role| self.output_of(settings, role));
        let rewards_and_sum = self.outputs[reward].has_time_axis.then(|| {
            let spec = self.outputs[reward].spec.clone();
            let sum = Output {
                source: Source::LookAhead,
                view: Lookup::OWN_VIEW,
                has_time_axis: false,
                spec,
            };
            let rewards = std::mem::replace(&mut self.outputs[reward], sum);
            self.outputs.push(rewards);
            (self.outputs.len() - 1, reward)
        });
        self.look_ahead = Some(LookAhead { gamma, rewards_and_sum, terminated, discount });
    }

    fn add_relabelling(
        &mut self,
        schema: &Schema,
        settings: &Settings,
        hindsight: &Hindsight,
    ) -> Result<()> {
        float_reward(schema, settings, "hindsight")?;
        let (reached_key, goal_keys) = (hindsight.reached_key(), hindsight.goal_keys());
        let reached = schema.spec().get(&reached_key)?;
        schema.spec().get(&goal_keys[0])?;
        require(reached.dtype() != DType::Str, &reached_key, "numbers", "strings")?;
        let mut goals = Vec::new();
        for (path, goal) in
            schema.spec().iter().filter(|(path, _)| goal_keys.iter().any(|key| key == path))
        {
            require(goal == reached, path, format_args!("{reached} like `{reached_key}`"), goal)?;
            goals.extend(self.keys.position(path));
        }
        require_unstacked(
            &settings.choices().stacks,
            [settings.key(Role::Reward), &goal_keys[0], &reached_key],
        )?;

        let source = Source::Column(
            schema.spec().keys().position(&reached_key).expect("it was found above"),
        );
        let view = self.lookup.add_view(hindsight.view());
        self.outputs.push(Output { source, view, has_time_axis: false, spec: reached.clone() });
        let (reached, reward) = (self.outputs.len() - 1, self.output_of(settings, Role::Reward));
        self.relabelling =
            Some(Relabelling { hindsight: hindsight.clone(), reached, goals, reward });
        Ok(())
    }

    /// Stacks the outputs that are columns, and puts those that lie in the same rows into one pass.
    fn add_passes(&mut self, schema: &Schema, stacks: &Stacks) -> Result<()> {
        for (number, output) in self.outputs.iter_mut().enumerate() {
            let Source::Column(column) = output.source else { continue };
            let depth = stacks.depth_of(schema.path(column));
            output.spec = TensorSpec::new(
                output.spec.dtype(),
                &[depth.as_slice(), output.spec.shape()].concat(),
            )?;
            let Some((group, field)) = schema.place_of(column) else { continue };
            let stack = depth
                .map_or(View::anchor(), |depth| View::steps(1 - depth as i64..1, Edge::Repeat));
            let shared = schema
                .shared_observations()
                .iter()
                .find(|pair| [pair.before, pair.after].contains(&column));
            let is_before = shared.is_some_and(|pair| pair.before == column);
            let frames = self.lookup.add_frames(output.view, stack, shared.is_some(), is_before);
            match self.passes.iter_mut().find(|pass| (pass.frames, pass.group) == (frames, group)) {
                Some(pass) => pass.outputs.push((number, field)),
                None => self.passes.push(Pass { frames, group, outputs: vec![(number, field)] }),
            }
        }
        // The passes over one group come together, since they may read the same rows.
        self.passes.sort_by_key(|pass| pass.group);
        Ok(())
    }
}

fn require_unstacked<const N: usize>(stacks: &Stacks, paths: [&str; N]) -> Result<()> {
    let check = |path| {
        require(stacks.depth_of(path).is_none(), path, "a key that is not stacked", "one that is")
    };
    paths.into_iter().try_for_each(check)
}

/// The dtype of the rewards, which `setting` needs to be floats.
fn float_reward(schema: &Schema, settings: &Settings, setting: &str) -> Result<DType> {
    let key = settings.key(Role::Reward);
    match schema.spec().get(key) {
        Ok(leaf) if matches!(leaf.dtype(), DType::F32 | DType::F64) => Ok(leaf.dtype()),
        other => {
            let got = other.map_or("steps without it".to_owned(), TensorSpec::to_string);
            Err(Error::invalid(
                key,
                format_args!("an f32 or f64 key, which `{setting}` needs"),
                got,
            ))
        }
    }
}
