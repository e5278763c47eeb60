//! Several selectors over the same items.

use std::fmt;

use serde_bytes::ByteBuf;
use stepwell_streams::{BoxError, Rng};

use super::shares::Shares;
use super::{BuiltInSelector, ItemId, Items, Selector};
use crate::mem::Frozen;

/// Lets one of several selectors choose each item. All of them see every item and priority.
///
/// A mixture gives no importance weights, since no member knows an item's whole probability.
///
/// ```
/// use stepwell_replay::{Lifo, Mixture, Replay, Uniform, batch};
///
/// let mixture = Mixture::new().with(0.9, Lifo::new()).with(0.1, Uniform);
/// let replay = Replay::builder().selector(mixture).build()?;
/// replay.writer().add_many(&batch! { "new" => [false, true] })?;
/// let batch = replay.sample(1000)?;
/// assert!(batch.as_slice::<bool>("new")?.iter().filter(|&&new| new).count() > 900);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Mixture {
    members: Vec<Box<dyn Selector>>,
    shares: Shares,
}

impl Mixture {
    /// A mixture with no members yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with_shares(members: Vec<Box<dyn Selector>>, shares: Shares) -> Self {
        Self { members, shares }
    }

    /// Adds a member that makes `fraction` of the draws. The fractions must sum to 1, within 10⁻⁶.
    #[must_use]
    pub fn with(mut self, fraction: f64, selector: impl Selector) -> Self {
        if fraction != 0.0 {
            self.members.push(Box::new(selector));
            self.shares.push(fraction);
        }
        self
    }
}

impl Selector for Mixture {
    fn insert(&mut self, item: ItemId, priority: Option<f64>) {
        self.members.iter_mut().for_each(|member| member.insert(item, priority));
    }

    fn remove(&mut self, item: ItemId) {
        self.members.iter_mut().for_each(|member| member.remove(item));
    }

    fn insert_many(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        self.members.iter_mut().for_each(|member| member.insert_many(items, priorities));
    }

    fn remove_many(&mut self, items: &[ItemId]) {
        self.members.iter_mut().for_each(|member| member.remove_many(items));
    }

    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        self.members[self.shares.draw(rng)].select(items, rng)
    }

    fn set_priority(&mut self, item: ItemId, priority: f64) {
        self.members.iter_mut().for_each(|member| member.set_priority(item, priority));
    }

    fn set_priorities(&mut self, priorities: &[(ItemId, f64)]) {
        self.members.iter_mut().for_each(|member| member.set_priorities(priorities));
    }

    fn priority(&self, item: ItemId) -> Option<f64> {
        self.members.iter().find_map(|member| member.priority(item))
    }

    fn reset(&mut self) {
        self.members.iter_mut().for_each(|member| member.reset());
    }

    fn validate(&self) -> Result<(), BoxError> {
        let total = self.shares.total()?;
        if (total - 1.0).abs() > 1e-6 {
            return Err(format!("expected a mixture's fractions to sum to 1, got {total}").into());
        }
        if self.members.iter().any(|member| member.has_weights()) {
            return Err(
                "a mixture gives no importance weights, so its members take no `beta`".into()
            );
        }
        self.members.iter().try_for_each(|member| member.validate())
    }

    fn bytes_per_item(&self) -> usize {
        self.members.iter().map(|member| member.bytes_per_item()).sum()
    }

    fn name(&self) -> &str {
        "mixture"
    }

    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        let members =
            self.members.iter().map(|member| member.built_in_settings()).collect::<Option<_>>()?;
        Some(BuiltInSelector::Mixture { cumulative_weights: self.shares.saved(), members })
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        let mut states = Vec::new();
        for member in &self.members {
            states.push((member.name(), ByteBuf::from(member.save()?)));
        }
        Ok(rmp_serde::to_vec(&states)?)
    }

    /// The same MessagePack as `save` gives, around the members' tables.
    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        let (mut frozen, mut framing) = (Frozen::default(), Vec::new());
        rmp::encode::write_array_len(&mut framing, self.members.len().try_into()?)?;
        for member in &mut self.members {
            let state = member.freeze()?;
            rmp::encode::write_array_len(&mut framing, 2)?;
            rmp::encode::write_str(&mut framing, member.name())?;
            rmp::encode::write_bin_len(&mut framing, state.len().try_into()?)?;
            let framing = Frozen::of_bytes(std::mem::take(&mut framing));
            frozen = frozen.followed_by(framing).followed_by(state);
        }
        Ok(frozen)
    }

    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        let mut states: Vec<(String, ByteBuf)> = rmp_serde::from_slice(state)?;
        for member in &mut self.members {
            if let Some(at) = states.iter().position(|(name, _)| name == member.name()) {
                member.load(&states.remove(at).1)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Mixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.members.iter().map(|member| member.name()).collect();
        f.debug_tuple("Mixture").field(&names).finish()
    }
}
