//! Keeps a panic in the user's selector from leaving the index half changed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use stepwell_streams::{BoxError, Rng};

use super::{ItemId, Items, Masses, Selector};
use crate::error::{Error, Result};
use crate::mem::Frozen;

/// What the selector's panic said, once it has panicked. Clones are the same record.
#[derive(Clone, Default)]
pub(crate) struct SelectorPanic(Arc<OnceLock<String>>);

impl SelectorPanic {
    /// `selector`, never to be called again once it has panicked. Those of this crate need no guard.
    pub(crate) fn guard(&self, selector: Box<dyn Selector>) -> Box<dyn Selector> {
        if selector.built_in_settings().is_some() {
            return selector;
        }
        let (name, bytes_per_item) = (selector.name().to_owned(), selector.bytes_per_item());
        Box::new(Guarded { selector, name, bytes_per_item, panic: self.clone() })
    }

    /// Fails if the selector has panicked.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        match self.0.get() {
            None => Ok(()),
            Some(message) => Err(Error::callback("the selector", &**message)),
        }
    }

    /// What `call` returns, unless it or an earlier call panicked.
    fn catch<T>(&self, call: impl FnOnce() -> T) -> Result<T, &str> {
        if let Some(message) = self.0.get() {
            return Err(message);
        }
        catch_unwind(AssertUnwindSafe(call))
            .map_err(|panic| &**self.0.get_or_init(|| Error::panic_message(&*panic)))
    }
}

struct Guarded {
    selector: Box<dyn Selector>,
    name: String,
    bytes_per_item: usize,
    panic: SelectorPanic,
}

/// No replay holds it, so choosing it ends a draw.
fn no_item() -> ItemId {
    ItemId::from_index(usize::MAX)
}

impl Selector for Guarded {
    fn insert(&mut self, item: ItemId, priority: Option<f64>) {
        _ = self.panic.catch(|| self.selector.insert(item, priority));
    }

    fn remove(&mut self, item: ItemId) {
        _ = self.panic.catch(|| self.selector.remove(item));
    }

    fn insert_many(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        _ = self.panic.catch(|| self.selector.insert_many(items, priorities));
    }

    fn remove_many(&mut self, items: &[ItemId]) {
        _ = self.panic.catch(|| self.selector.remove_many(items));
    }

    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        self.panic.catch(|| self.selector.select(items, rng)).unwrap_or(no_item())
    }

    fn select_many(&mut self, items: Items<'_>, rng: &mut Rng, chosen: &mut [ItemId]) {
        if self.panic.catch(|| self.selector.select_many(items, rng, chosen)).is_err() {
            chosen.fill(no_item());
        }
    }

    fn set_priority(&mut self, item: ItemId, priority: f64) {
        _ = self.panic.catch(|| self.selector.set_priority(item, priority));
    }

    fn set_priorities(&mut self, priorities: &[(ItemId, f64)]) {
        _ = self.panic.catch(|| self.selector.set_priorities(priorities));
    }

    fn priority(&self, item: ItemId) -> Option<f64> {
        self.panic.catch(|| self.selector.priority(item)).ok()?
    }

    fn weight(&self, item: ItemId) -> f64 {
        self.panic.catch(|| self.selector.weight(item)).unwrap_or(f64::NAN)
    }

    fn set_beta(&mut self, beta: f64) {
        _ = self.panic.catch(|| self.selector.set_beta(beta));
    }

    fn masses(&self) -> Option<Masses> {
        self.panic.catch(|| self.selector.masses()).ok()?
    }

    fn reset(&mut self) {
        _ = self.panic.catch(|| self.selector.reset());
    }

    fn bytes_per_item(&self) -> usize {
        self.bytes_per_item
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        self.panic.catch(|| self.selector.save())?
    }

    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        self.panic.catch(|| self.selector.freeze())?
    }

    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        self.panic.catch(|| self.selector.load(state))?
    }
}
