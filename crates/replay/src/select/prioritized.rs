//! Draws in proportion to priority.

use stepwell_streams::{BoxError, Rng};

use super::tree::Tree;
use super::{BuiltInSelector, ItemId, Items, Masses, Selector};
use crate::mem::{Frozen, words};

/// A larger mass counts as infinite, so that no sum can overflow.
const LARGEST_MASS: f64 = 1e290;
/// What the tree of finite masses has for an infinite one, so that its leaves say all that there is to save.
const INFINITE_ELSEWHERE: f64 = -0.0;
/// So many stay in the nearer caches from one level of the tree to the next.
const MOST_CHANGES_AT_ONCE: usize = 1024;

/// Prioritized experience replay (Schaul et al., 2016).
///
/// An item of priority `p` is drawn in proportion to its mass, `(p + ε)^α`. An item whose writer
/// gave no priority enters at the largest finite one seen so far, which starts at 1. Infinite
/// priorities go first, uniformly among themselves. A mass of zero is never drawn, unless all are.
///
/// ```
/// use stepwell_replay::{Prioritized, Replay, batch};
///
/// let replay = Replay::builder().selector(Prioritized::new(0.5).beta(1.0)).build()?;
/// replay.writer().add_many(&batch! { "x" => [0u8, 1] })?;
/// let both = replay.positions().all()?;
/// replay.update_priorities(both.get("step_id")?, &[4.0, 16.0])?;
///
/// let batch = replay.sample(100)?;
/// for (&x, &weight) in batch.as_slice::<u8>("x")?.iter().zip(batch.as_slice::<f32>("weight")?) {
///     assert_eq!(weight, [1.0, 0.5][usize::from(x)]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prioritized {
    alpha: f64,
    beta: Option<f64>,
    /// What `set_beta` gave. A checkpoint holds this, and not the setting that it overrides.
    annealed_beta: Option<f64>,
    epsilon: f64,
    largest: f64,
    /// A priority and its mass. New items mostly enter at the same one, and a power is slow.
    last_admitted: (f64, f64),
    finite: Tree,
    /// 1 for each item of infinite mass.
    infinite: Tree,
    /// Scratch space.
    changes: Vec<(usize, f64)>,
}

impl Prioritized {
    /// `alpha` is the exponent of the priorities: 0 draws uniformly, 1 in plain proportion.
    pub fn new(alpha: f64) -> Self {
        let (finite, infinite) = (Tree::new(), Tree::new());
        Self {
            alpha,
            beta: None,
            annealed_beta: None,
            epsilon: 0.0,
            largest: 1.0,
            last_admitted: (f64::NAN, 0.0),
            finite,
            infinite,
            changes: Vec::new(),
        }
    }

    /// Gives batches a `weight` key, `f32[B]`: `(mass / least mass)^-β`, where the least is taken over
    /// all items that can be drawn, so that weights are at most 1. While infinite priorities are being
    /// served, or all are zero, weights are 1. [`Replay::set_beta`](crate::Replay::set_beta) anneals β.
    #[must_use]
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }

    /// Adds `epsilon` to every priority, so that an item with no error can still come up. Default: 0.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, last_admitted: (f64::NAN, 0.0), ..self }
    }

    /// The chance that one draw gives `item`. `None` if every mass is zero. A replay owns its
    /// selector, so this is for a [`Selector`] of your own that wraps this one.
    pub fn probability(&self, item: ItemId) -> Option<f64> {
        self.drawn_from().map(|tree| tree.get(item.index()).abs() / tree.total())
    }

    fn drawn_from(&self) -> Option<&Tree> {
        [&self.infinite, &self.finite].into_iter().find(|tree| tree.total() > 0.0)
    }

    fn set_mass(&mut self, index: usize, mass: f64) {
        let finite = self.set_infinite(index, mass);
        self.finite.set(index, finite);
    }

    /// Records whether `mass` is infinite, and returns what is left for the other tree.
    fn set_infinite(&mut self, index: usize, mass: f64) -> f64 {
        let infinite = mass > LARGEST_MASS;
        self.infinite.set(index, f64::from(infinite));
        // `abs` turns a negative zero, whose bits would not order, into zero.
        if infinite { INFINITE_ELSEWHERE } else { mass.abs() }
    }

    /// Takes note of a new priority, and returns its mass.
    fn admit(&mut self, priority: f64) -> f64 {
        if priority.is_finite() {
            self.largest = self.largest.max(priority);
        }
        if priority != self.last_admitted.0 {
            self.last_admitted = (priority, (priority + self.epsilon).powf(self.alpha));
        }
        self.last_admitted.1
    }

    /// Gives each of `count` items the mass that `item_and_mass` finds for its place.
    fn set_masses(
        &mut self,
        count: usize,
        item_and_mass: impl Fn(&mut Self, usize) -> (ItemId, f64),
    ) {
        let mut finite = std::mem::take(&mut self.changes);
        finite.clear();
        finite.extend((0..count).map(|place| {
            let (item, mass) = item_and_mass(self, place);
            (item.index(), self.set_infinite(item.index(), mass))
        }));
        self.finite.set_many(&mut finite);
        self.changes = finite;
    }

    fn saved_settings(&self) -> [f64; 3] {
        [self.alpha, self.annealed_beta.unwrap_or(f64::NAN), self.largest]
    }
}

impl Selector for Prioritized {
    fn insert(&mut self, item: ItemId, priority: Option<f64>) {
        self.set_priority(item, priority.unwrap_or(self.largest));
    }

    fn remove(&mut self, item: ItemId) {
        self.set_mass(item.index(), 0.0);
    }

    fn insert_many(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        self.set_masses(items.len(), |this, place| {
            let priority = priorities.map_or(this.largest, |priorities| priorities[place]);
            (items[place], this.admit(priority))
        });
    }

    fn remove_many(&mut self, items: &[ItemId]) {
        self.set_masses(items.len(), |_, place| (items[place], 0.0));
    }

    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        let mut chosen = [ItemId::from_index(0)];
        self.select_many(items, rng, &mut chosen);
        chosen[0]
    }

    fn select_many(&mut self, items: Items<'_>, rng: &mut Rng, chosen: &mut [ItemId]) {
        let Some(tree) = self.drawn_from() else {
            return chosen.fill_with(|| items.uniform(rng));
        };
        for chosen in chosen.chunks_mut(64) {
            let draws = &mut [(0, 0.0); 64][..chosen.len()];
            draws.fill_with(|| (0, rng.f64()));
            tree.find(draws);
            chosen
                .iter_mut()
                .zip(draws)
                .for_each(|(item, (index, _))| *item = ItemId::from_index(*index));
        }
    }

    fn set_priority(&mut self, item: ItemId, priority: f64) {
        let mass = self.admit(priority);
        self.set_mass(item.index(), mass);
    }

    fn set_priorities(&mut self, priorities: &[(ItemId, f64)]) {
        for priorities in priorities.chunks(MOST_CHANGES_AT_ONCE) {
            self.set_masses(priorities.len(), |this, place| {
                let (item, priority) = priorities[place];
                (item, this.admit(priority))
            });
        }
    }

    fn priority(&self, item: ItemId) -> Option<f64> {
        let is_infinite = self.infinite.get(item.index()) > 0.0;
        let mass = if is_infinite { f64::INFINITY } else { self.finite.get(item.index()) };
        (self.alpha > 0.0).then(|| (mass.powf(self.alpha.recip()) - self.epsilon).max(0.0))
    }

    fn has_weights(&self) -> bool {
        self.beta.is_some()
    }

    fn weight(&self, item: ItemId) -> f64 {
        match (self.finite.get(item.index()), self.annealed_beta.or(self.beta)) {
            (mass, Some(beta)) if mass > 0.0 => (self.finite.least() / mass).powf(beta),
            _ => 1.0,
        }
    }

    fn set_beta(&mut self, beta: f64) {
        self.annealed_beta = Some(beta);
    }

    fn masses(&self) -> Option<Masses> {
        let (total, infinite) = (self.finite.total(), self.infinite.total() as usize);
        Some(Masses { total, least: self.finite.least(), infinite, entry_priority: self.largest })
    }

    fn reset(&mut self) {
        self.largest = 1.0;
    }

    fn validate(&self) -> Result<(), BoxError> {
        for (name, value) in
            [("alpha", self.alpha), ("beta", self.beta.unwrap_or(0.0)), ("epsilon", self.epsilon)]
        {
            if !(value.is_finite() && value >= 0.0) {
                return Err(format!("expected a finite `{name}` of 0 or more, got {value}").into());
            }
        }
        Ok(())
    }

    fn bytes_per_item(&self) -> usize {
        21
    }

    fn name(&self) -> &str {
        "prioritized"
    }

    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        let Self { alpha, beta, epsilon, .. } = *self;
        Some(BuiltInSelector::Prioritized { alpha, beta, epsilon })
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        let mass = |index| {
            if self.infinite.get(index) > 0.0 { f64::INFINITY } else { self.finite.get(index) }
        };
        let masses = (0..self.finite.len().max(self.infinite.len())).map(mass);
        Ok(words::encode(self.saved_settings().into_iter().chain(masses).map(f64::to_bits)))
    }

    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        let settings = words::encode(self.saved_settings().map(f64::to_bits));
        Ok(Frozen::of_bytes(settings).followed_by(self.finite.freeze()))
    }

    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        let values: Vec<f64> = words::decode(state).map(f64::from_bits).collect();
        let Some((&[alpha, beta, largest], masses)) = values.split_first_chunk() else {
            return Err("the state is cut short".into());
        };
        if ![alpha, largest].iter().chain(masses).all(|&value| value >= 0.0) {
            return Err("a saved priority is NaN or negative".into());
        }
        (self.annealed_beta, self.largest) = ((beta >= 0.0).then_some(beta), largest);
        let mut held = Self::new(0.0);
        std::mem::swap(&mut held.finite, &mut self.finite);
        std::mem::swap(&mut held.infinite, &mut self.infinite);
        for index in 0..held.finite.len().max(held.infinite.len()) {
            if held.finite.get(index) + held.infinite.get(index) > 0.0 {
                let mass = masses.get(index).copied().unwrap_or(0.0);
                let mass = if mass.to_bits() == INFINITE_ELSEWHERE.to_bits() {
                    f64::INFINITY
                } else {
                    mass
                };
                // Under another α, a mass is that of the same priority. At α = 0 the priority is lost.
                let same = alpha == self.alpha || alpha == 0.0;
                self.set_mass(index, if same { mass } else { mass.powf(self.alpha / alpha) });
            }
        }
        Ok(())
    }
}
