//! Which keys a batch has, and where each comes from. It is worked out once, not for each batch.

mod cache;
mod shapes;
mod wanted;

pub(super) use cache::ReadingCache;
use stepwell_batch::{DType, Keys, Spec, TensorSpec};
use wanted::{Wanted, float_reward, require_among};

use crate::config::{Hindsight, Join, Role, Settings, Stacks, View, contains_key};
use crate::core::Lookup;
use crate::error::{Result, require};
use crate::mem::copy::Field;
use crate::schema::{Schema, require_keys};

pub(super) struct Reading {
    /// The keys that are gathered.
    pub(super) keys: Keys,
    /// Those that the caller gets, if others are gathered only to work these out.
    pub(super) chosen_keys: Option<Keys>,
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
    pub(super) join: Option<Join>,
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

impl Reading {
    /// For the replay's items, with all keys or with those `chosen`.
    pub(super) fn of_items(
        schema: &Schema,
        settings: &Settings,
        has_weights: bool,
        chosen: Option<&[String]>,
    ) -> Result<Self> {
        let (items, stacks) = (&settings.choices().items, &settings.choices().stacks);
        let mut wanted = wanted::of_items(schema, settings, has_weights)?;
        let empty_trees = schema.spec().keys().reserved();
        let paths = wanted.iter().map(|wanted| &wanted.path).chain(empty_trees);
        require_among(paths, "keys", chosen.unwrap_or_default())?;
        require(chosen != Some(&[]), "keys", "at least one", "none")?;

        let is_chosen = |path: &str| is_among(chosen, path);
        let returned_keys = keys_of(&wanted, empty_trees, is_chosen)?;
        let helpers = wanted::helpers(settings, is_chosen);
        let is_gathered = |path: &str| {
            is_chosen(path) || helpers.as_ref().is_none_or(|helpers| helpers.contains(&path))
        };
        let keys = keys_of(&wanted, empty_trees, is_gathered)?;
        wanted.retain(|wanted| is_gathered(&wanted.path));

        let mut reading = Self::new(schema, settings, items.view(), keys, wanted, stacks)?;
        reading.chosen_keys = (returned_keys != reading.keys).then_some(returned_keys);
        reading.flags.are_of_windows_across_episodes = settings.windowing().crosses_episodes();
        if let Some((_, gamma)) =
            items.n_step().filter(|_| is_gathered(settings.key(Role::Discount)))
        {
            require_unstacked(
                stacks,
                [settings.key(Role::Terminated), settings.key(Role::Reward)],
            )?;
            reading.add_look_ahead(settings, gamma);
        }
        if let Some(hindsight) = items.hindsight().filter(|_| helpers.is_none()) {
            reading.add_relabelling(schema, settings, hindsight)?;
        }
        reading.add_passes(schema, stacks)?;
        Ok(reading)
    }

    /// For steps as they were added, with all keys or with those `chosen`.
    pub(super) fn of_steps(
        schema: &Schema,
        settings: &Settings,
        chosen: Option<&[String]>,
        stacks: &Stacks,
    ) -> Result<Self> {
        let mut wanted = wanted::of_steps(schema, settings)?;
        let paths = wanted.iter().map(|wanted| &wanted.path);
        require_among(paths, "keys", chosen.unwrap_or_default())?;
        wanted.retain(|wanted| is_among(chosen, &wanted.path));
        let stored_keys = schema.spec().keys();
        let is_whole = wanted.len() >= stored_keys.len();
        let keys = keys_of(&wanted, if is_whole { stored_keys.reserved() } else { &[] }, |_| true)?;

        let mut reading = Self::new(schema, settings, View::anchor(), keys, wanted, stacks)?;
        // As in DreamerV3, such a replay's `is_last` shows a cut-off only inside a window.
        reading.flags.is_last.take_if(|_| settings.windowing().crosses_episodes());
        reading.add_passes(schema, stacks)?;
        Ok(reading)
    }

    fn new(
        schema: &Schema,
        settings: &Settings,
        own_view: View,
        keys: Keys,
        mut wanted: Vec<Wanted>,
        stacks: &Stacks,
    ) -> Result<Self> {
        require_keys(schema.spec(), "stack", stacks.keys())?;
        wanted.sort_by_key(|wanted| keys.position(&wanted.path));

        // A key has its role only where it is one value for each step that is read.
        let flag = |role| {
            let output = keys.position(settings.key(role))?;
            let Wanted { path, view, .. } = &wanted[output];
            (stacks.of(path).is_none() && (view.has_axis() || !own_view.has_axis()))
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
            join: None,
        };
        let outputs = Vec::from_iter(wanted.into_iter().map(output));
        [is_first, is_last, truncated]
            .into_iter()
            .flatten()
            .for_each(|flag| lookup.add_cut_offs(outputs[flag].view));
        Ok(Self {
            keys,
            chosen_keys: None,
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

    pub(super) fn returned_keys(&self) -> &Keys {
        self.chosen_keys.as_ref().unwrap_or(&self.keys)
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
                join: None,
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
            [settings.key(Role::Reward), &goal_keys[0], &goal_keys[1], &reached_key],
        )?;

        let source = Source::Column(
            schema.spec().keys().position(&reached_key).expect("it was found above"),
        );
        let view = self.lookup.add_view(hindsight.view());
        self.outputs.push(Output {
            source,
            view,
            has_time_axis: false,
            spec: reached.clone(),
            join: None,
        });
        let (reached, reward) = (self.outputs.len() - 1, self.output_of(settings, Role::Reward));
        self.relabelling =
            Some(Relabelling { hindsight: hindsight.clone(), reached, goals, reward });
        Ok(())
    }

    /// Stacks the outputs that are columns, and puts those that lie in the same rows into one pass.
    fn add_passes(&mut self, schema: &Schema, stacks: &Stacks) -> Result<()> {
        for (number, output) in self.outputs.iter_mut().enumerate() {
            let Source::Column(column) = output.source else { continue };
            let stack = stacks.of(schema.path(column));
            if let Some(stack) = stack {
                (output.spec, output.join) = stack.of_frames(schema.path(column), &output.spec)?;
            }
            let Some((group, field)) = schema.place_of(column) else { continue };
            let stack = stack.map_or(View::anchor(), |stack| stack.view());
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
    let check =
        |path| require(stacks.of(path).is_none(), path, "a key that is not stacked", "one that is");
    paths.into_iter().try_for_each(check)
}

/// Whether `path` is one of the `chosen` keys or in one of those trees. With no choice, every path is.
fn is_among(chosen: Option<&[String]>, path: &str) -> bool {
    chosen.is_none_or(|keys| keys.iter().any(|key| contains_key(key, path)))
}

/// The keys of those leaves and empty trees that are `kept`.
fn keys_of(
    leaves: &[Wanted],
    empty_trees: &[String],
    is_kept: impl Fn(&str) -> bool,
) -> Result<Keys> {
    let leaves = leaves.iter().map(|leaf| &leaf.path).filter(|path| is_kept(path));
    let spec = leaves.fold(Spec::builder(), |spec, path| spec.leaf(path, DType::U8, &[]));
    let empty_trees = empty_trees.iter().filter(|path| is_kept(path));
    Ok(empty_trees.fold(spec, |spec, path| spec.reserve(path)).build()?.keys().clone())
}
