//! The arguments of `stepwell.Replay` as a builder. The option classes are Python's dataclasses.

use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use stepwell::batch::{Batch, Tensor};
use stepwell::replay::{
    Builder, Capacity, Fifo, Hindsight, Lifo, Mixture, Prioritized, Recency, Replay, Role,
    SamplesPerInsert, Selector, Shuffled, StepPriorities, Transitions, Uniform, Windows,
};

use crate::arguments::{named, whole};
use crate::convert::{Target, to_dict, to_tensor};
use crate::error::{Result, with_key};
use crate::lifetime::callback;

type Object<'py> = Bound<'py, PyAny>;

/// The attribute `name`, with that name in any error.
fn field<'py, T: FromPyObjectOwned<'py>>(options: &Object<'py>, name: &str) -> Result<T> {
    named(&options.getattr(name)?, name)
}

/// The attribute `name`, which is a whole number.
fn count<T: TryFrom<u64>>(options: &Object<'_>, name: &str) -> PyResult<T> {
    whole(&options.getattr(name)?, name)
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
    let roles =
        settings.get_item("roles")?.map(|roles| named::<Vec<(String, String)>>(&roles, "roles"));
    let roles = roles.transpose()?.unwrap_or_default();
    let reward_key =
        roles.iter().find(|(role, _)| role == "reward").map_or("reward", |(_, key)| key);
    let apply = |builder, (name, setting): (Object<'_>, Object<'_>)| match setting.is_none() {
        true => Ok(builder),
        false => apply(builder, &name.extract::<String>()?, &setting, reward_key),
    };
    settings.iter().try_fold(Replay::builder(), apply)
}

fn apply(builder: Builder, name: &str, setting: &Object<'_>, reward_key: &str) -> Result<Builder> {
    let keys = || named::<Vec<String>>(setting, name);
    Ok(match name {
        "items" => items(builder, setting, reward_key)?,
        "capacity" => builder.capacity(capacity(setting)?),
        "selector" => builder.selector(selector(setting)?),
        "stack" => named::<Vec<(String, usize)>>(setting, name)?
            .into_iter()
            .fold(builder, |builder, (key, depth)| builder.stack([key], depth)),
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
        "roles" => named::<Vec<(String, String)>>(setting, name)?
            .into_iter()
            .try_fold(builder, |builder, (name, key)| {
                role(&name).map(|role| builder.key(role, key))
            })?,
        "updatable" => builder.updatable(keys()?),
        "cache" => builder.cache(keys()?),
        "compress" => builder.compress(keys()?),
        "spill" => {
            builder.spill(field::<PathBuf>(setting, "directory")?, count(setting, "budget")?)
        }
        "chunk_steps" => builder.chunk_steps(whole(setting, name)?),
        "save_buffer" => builder.save_buffer(whole(setting, name)?),
        "identity" => builder.identity(whole(setting, name)?),
        "resume_writers" => keys()?.into_iter().fold(builder, Builder::resume_writer),
        _ => return Err(PyTypeError::new_err(format!("there is no setting `{name}`")).into()),
    })
}

fn items(builder: Builder, items: &Object<'_>, reward_key: &str) -> Result<Builder> {
    Ok(match kind(items).as_str() {
        "Episodes" => builder.episodes(),
        "Transitions" => builder.transitions(transitions(items, reward_key.to_owned())?),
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
        _ => return Err(unknown("items", "Transitions, Windows or Episodes", items)),
    })
}

fn transitions(items: &Object<'_>, reward_key: String) -> Result<Transitions> {
    let mut transitions = Transitions::new();
    if let Some(gamma) = field(items, "gamma")? {
        transitions = transitions.n_step(count(items, "n_step")?, gamma);
    }
    let Some(options) = field::<Option<Object<'_>>>(items, "hindsight")? else {
        return Ok(transitions);
    };
    let function = options.getattr("reward")?.unbind();
    let reward = move |batch: &Batch| -> PyResult<Tensor> {
        callback(|py| {
            let rewards = function.bind(py).call1((to_dict(py, batch.clone())?,))?;
            let target =
                batch.get(&reward_key).map(|own| Target { dtype: own.dtype(), declared: true });
            Ok(to_tensor(&rewards, target.ok()).map_err(|error| with_key(py, "reward", error))?)
        })
    };
    let (achieved, desired): (String, String) =
        (field(&options, "achieved")?, field(&options, "desired")?);
    let hindsight = Hindsight::future(achieved, desired, move |batch| Ok(reward(batch)?));
    Ok(transitions.hindsight(hindsight.ratio(field(&options, "ratio")?)))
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

fn role(name: &str) -> Result<Role> {
    const ROLES: [(&str, Role); 9] = [
        ("is_first", Role::IsFirst),
        ("is_last", Role::IsLast),
        ("terminated", Role::Terminated),
        ("truncated", Role::Truncated),
        ("reward", Role::Reward),
        ("step_id", Role::StepId),
        ("mask", Role::Mask),
        ("weight", Role::Weight),
        ("discount", Role::Discount),
    ];
    let found = ROLES.iter().find(|(own, _)| *own == name).map(|(_, role)| *role);
    let names = ROLES.map(|(name, _)| name);
    let message = || format!("`roles`: expected one of {names:?}, got `{name}`");
    Ok(found.ok_or_else(|| PyValueError::new_err(message()))?)
}
