//! The arguments of `stepwell.Replay` as a builder. The option classes are Python's dataclasses.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::{Batch, Tensor};
use stepwell::replay::{
    BoxError, Builder, Capacity, Fifo, Hindsight, Lifo, Mixture, Offsets, Padding, Prioritized,
    Recency, Replay, Role, SamplesPerInsert, SavedReplay, Selector, Shuffled, Stack,
    StepPriorities, Transitions, Uniform, Windows,
};

use crate::arguments::{self, named, whole};
use crate::convert::to_dict;
use crate::error::Result;
use crate::lifetime::callback;

type Object<'py> = Bound<'py, PyAny>;

/// The attribute `name`, with that name in any error.
fn field<'py, T: FromPyObjectOwned<'py>>(options: &Object<'py>, name: &str) -> Result<T> {
    named(&attribute(options, name)?, name)
}

/// The attribute `name`, which is a whole number.
fn count<T: TryFrom<u64>>(options: &Object<'_>, name: &str) -> PyResult<T> {
    whole(&attribute(options, name)?, name)
}

/// An instance has every field, and its class only those with a default.
fn attribute<'py>(options: &Object<'py>, name: &str) -> PyResult<Object<'py>> {
    options.getattr_opt(name)?.ok_or_else(|| {
        let class = kind(options);
        PyTypeError::new_err(format!("expected `{class}({name}=...)`, got the class itself"))
    })
}

/// The name of the option class that `options` belongs to.
fn kind(options: &Object<'_>) -> String {
    options.getattr("_kind").and_then(|kind| kind.extract()).unwrap_or_default()
}

fn unknown(name: &str, expected: &str, got: &Object<'_>) -> crate::error::Error {
    PyTypeError::new_err(format!("`{name}`: expected {expected}, got {got:?}")).into()
}

/// A builder with each of `settings` applied.
pub(crate) fn builder(settings: &Bound<'_, PyDict>) -> Result<Builder> {
    let roles = settings.get_item("roles")?.map(|roles| self::roles(&roles));
    let roles = roles.transpose()?.unwrap_or_default();
    let reward =
        roles.iter().find(|(role, _)| *role == Role::Reward).and_then(|(_, key)| key.as_deref());
    configure(Replay::builder(), settings, reward.unwrap_or(Role::Reward.name()))
}

/// A builder with the settings of `saved`, and then each of `settings` applied.
pub(super) fn saved_builder(saved: &SavedReplay, settings: &Bound<'_, PyDict>) -> Result<Builder> {
    configure(saved.builder()?, settings, saved.key(Role::Reward).unwrap_or(Role::Reward.name()))
}

fn configure(builder: Builder, settings: &Bound<'_, PyDict>, reward_key: &str) -> Result<Builder> {
    settings.iter().try_fold(builder, |builder, (name, setting)| match setting.is_none() {
        true => Ok(builder),
        false => apply(builder, &name.extract::<String>()?, &setting, reward_key),
    })
}

fn apply(builder: Builder, name: &str, setting: &Object<'_>, reward_key: &str) -> Result<Builder> {
    let keys = || named::<Vec<String>>(setting, name);
    Ok(match name {
        "items" => items(builder, setting, reward_key)?,
        "capacity" => builder.capacity(capacity(setting)?),
        "selector" => builder.selector(selector(setting)?),
        "stack" => stacks(setting)?
            .into_iter()
            .fold(builder, |builder, (key, stack)| builder.stack_with([key], stack)),
        "step_priorities" => builder.step_priorities(step_priorities(setting)?),
        "remove_on_sample" if setting.is_truthy()? => builder.remove_on_sample(),
        "remove_on_sample" => builder,
        "min_items" => builder.min_items(whole(setting, name)?),
        "rate_limit" => builder.rate_limit(
            SamplesPerInsert::new(field(setting, "ratio")?, field(setting, "tolerance")?)
                .min_steps(count(setting, "min_steps")?),
        ),
        "seed" => builder.seed(whole(setting, name)?),
        "share_observations" => builder.share_observations(setting.is_truthy()?),
        "roles" => roles(setting)?.into_iter().fold(builder, |builder, (role, key)| match key {
            Some(key) => builder.key(role, key),
            None => builder.without_role(role),
        }),
        "updatable" => builder.updatable(keys()?),
        "cache" => builder.cache(keys()?),
        "compress" => builder.compress(keys()?),
        "spill" => {
            builder.spill(field::<PathBuf>(setting, "directory")?, count(setting, "budget")?)
        }
        "chunk_steps" => builder.chunk_steps(whole(setting, name)?),
        "save_buffer" => builder.save_buffer(whole(setting, name)?),
        "identity" => builder.identity(whole(setting, name)?),
        "note" => builder.note(named::<String>(setting, name)?),
        "hindsight_reward" => builder.hindsight_reward(reward(setting.clone(), reward_key)),
        "resume_writers" => keys()?.into_iter().fold(builder, Builder::resume_writer),
        _ => return Err(PyTypeError::new_err(format!("there is no setting `{name}`")).into()),
    })
}

fn items(builder: Builder, items: &Object<'_>, reward_key: &str) -> Result<Builder> {
    Ok(match kind(items).as_str() {
        "Episodes" => builder.episodes(),
        "Transitions" => builder.transitions(transitions(items, reward_key)?),
        "Offsets" => builder.offsets(offsets(items)?),
        "Windows" => {
            let mut windows = Windows::new(count(items, "length")?)
                .stride(count(items, "stride")?)
                .burn_in(count(items, "burn_in")?)
                .first_step_only(field::<Vec<String>>(items, "first_step_only")?);
            let switches: [(_, fn(_) -> _); 3] = [
                ("within_episodes", Windows::within_episodes),
                ("padded", Windows::padded),
                ("online", Windows::online),
            ];
            for (name, switch) in switches {
                if items.getattr(name)?.is_truthy()? {
                    windows = switch(windows);
                }
            }
            builder.windows(windows)
        }
        _ => return Err(unknown("items", "Transitions, Windows, Episodes or Offsets", items)),
    })
}

fn transitions(items: &Object<'_>, reward_key: &str) -> Result<Transitions> {
    let mut transitions = Transitions::new();
    if let Some(gamma) = field(items, "gamma")? {
        transitions = transitions.n_step(count(items, "n_step")?, gamma);
    }
    let Some(options) = field::<Option<Object<'_>>>(items, "hindsight")? else {
        return Ok(transitions);
    };
    let (achieved, desired): (String, String) =
        (field(&options, "achieved")?, field(&options, "desired")?);
    let hindsight =
        Hindsight::future(achieved, desired, reward(options.getattr("reward")?, reward_key));
    Ok(transitions.hindsight(hindsight.ratio(field(&options, "ratio")?)))
}

/// A hindsight function of Python's, whose results are cast to the dtype of `reward_key`.
fn reward(
    function: Object<'_>,
    reward_key: &str,
) -> impl Fn(&Batch) -> Result<Tensor, BoxError> + use<> {
    let (function, reward_key) = (function.unbind(), reward_key.to_owned());
    move |batch| {
        let dtype = batch.get(&reward_key)?.dtype();
        Ok(callback(|py| {
            let rewards = function.bind(py).call1((to_dict(py, batch.clone())?,))?;
            Ok(arguments::tensor(&rewards, "reward", dtype)?)
        })?)
    }
}

fn offsets(items: &Object<'_>) -> Result<Offsets> {
    let mut offsets = Offsets::new().pad(padding(items)?);
    for (key, listed) in field::<Bound<'_, PyDict>>(items, "keys")? {
        // They are integers, so one that does not fit is too large, which the replay says.
        let offset =
            |own: PyResult<Object<'_>>| own.and_then(|own| own.extract()).unwrap_or(i64::MAX);
        offsets = offsets.key(key.extract::<String>()?, listed.try_iter()?.map(offset));
    }
    Ok(offsets)
}

fn roles(setting: &Object<'_>) -> Result<Vec<(Role, Option<String>)>> {
    let pairs = named::<Vec<(String, Option<String>)>>(setting, "roles")?.into_iter();
    pairs.map(|(role, key)| Ok((role.parse()?, key))).collect()
}

/// The argument `stack`, as pairs of a key and a `Stack`.
pub(super) fn stacks(setting: &Object<'_>) -> Result<Vec<(String, Stack)>> {
    let stack = |(key, options): (String, Object<'_>)| {
        let stack = Stack::new(whole(&options.getattr("depth")?, "stack")?).pad(padding(&options)?);
        Ok((key, field::<Option<isize>>(&options, "axis")?.map_or(stack, |axis| stack.axis(axis))))
    };
    named::<Vec<_>>(setting, "stack")?.into_iter().map(stack).collect()
}

fn padding(options: &Object<'_>) -> PyResult<Padding> {
    Ok(if options.getattr("pad")?.eq("zeros")? { Padding::Zeros } else { Padding::Repeat })
}

fn capacity(capacity: &Object<'_>) -> Result<Capacity> {
    let units: [(_, fn(_) -> _); 4] = [
        ("steps", Capacity::Steps),
        ("items", Capacity::Items),
        ("steps_per_writer", Capacity::StepsPerWriter),
        ("bytes", Capacity::Bytes),
    ];
    for (name, unit) in units {
        if let Some(amount) = field(capacity, name)? {
            return Ok(unit(amount));
        }
    }
    Ok(Capacity::Unbounded)
}

fn selector(options: &Object<'_>) -> Result<Box<dyn Selector>> {
    Ok(match kind(options).as_str() {
        "Uniform" => Box::new(Uniform),
        "Shuffled" => Box::new(Shuffled::new()),
        "Fifo" => Box::new(Fifo::new()),
        "Lifo" => Box::new(Lifo::new()),
        "Recency" => Box::new(Recency::new(field::<Vec<f64>>(options, "weights")?)),
        "Prioritized" => {
            let plain =
                Prioritized::new(field(options, "alpha")?).epsilon(field(options, "epsilon")?);
            Box::new(match field(options, "beta")? {
                Some(beta) => plain.beta(beta),
                None => plain,
            })
        }
        "Mixture" => {
            let mut mixture = Mixture::new();
            for (fraction, member) in field::<Vec<(f64, Object<'_>)>>(options, "members")? {
                mixture = mixture.with(fraction, selector(&member)?);
            }
            Box::new(mixture)
        }
        _ => return Err(unknown("selector", "one of stepwell's selectors", options)),
    })
}

fn step_priorities(options: &Object<'_>) -> Result<StepPriorities> {
    let priorities = StepPriorities::new()
        .exponent(field(options, "exponent")?)
        .max_fraction(field(options, "max_fraction")?)
        .initial(field(options, "initial")?);
    let zeroes = options.getattr("zero_on_sample")?.is_truthy()?;
    Ok(if zeroes { priorities.zero_on_sample() } else { priorities })
}
