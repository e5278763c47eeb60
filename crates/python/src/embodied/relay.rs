//! A selector that stands in for one written in Python.
//!
//! The replay calls its selector under its lock, where no Python may run. So this one only passes
//! messages: it notes the windows that come and go, for Python to collect afterwards, and it selects
//! those that Python has chosen beforehand. Eviction and the online queue stay the replay's.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use stepwell::replay::{ItemId, Items, Rng, Selector};

/// Python's name for a window: its number among all so far. An [`ItemId`] may be used again.
pub(super) type Key = u64;

/// Clones share their messages.
#[derive(Clone, Default)]
pub(super) struct Relay(Arc<Mutex<Messages>>);

#[derive(Default)]
struct Messages {
    next_key: Key,
    /// Python has not been told of the keys from this one on.
    first_new_key: Key,
    keys: HashMap<ItemId, Key>,
    items: HashMap<Key, ItemId>,
    removed: Vec<Key>,
    chosen: VecDeque<ItemId>,
}

impl Relay {
    /// The windows that are new since the last call, and those known by then that are gone.
    pub(super) fn take_changes(&self) -> (Vec<Key>, Vec<Key>) {
        let mut messages = self.0.lock();
        let new = messages.first_new_key..messages.next_key;
        messages.first_new_key = new.end;
        let new = new.filter(|key| messages.items.contains_key(key)).collect();
        (new, mem::take(&mut messages.removed))
    }

    /// Sets the windows to select next. The error is the place in `keys` of one that is not held.
    pub(super) fn choose(&self, keys: &[Option<Key>]) -> Result<(), usize> {
        let mut messages = self.0.lock();
        let item = |(at, key): (usize, &Option<Key>)| {
            key.and_then(|key| messages.items.get(&key).copied()).ok_or(at)
        };
        messages.chosen = keys.iter().enumerate().map(item).collect::<Result<_, _>>()?;
        Ok(())
    }
}

impl Selector for Relay {
    fn insert(&mut self, item: ItemId, _: Option<f64>) {
        let mut messages = self.0.lock();
        let key = messages.next_key;
        messages.next_key += 1;
        messages.keys.insert(item, key);
        messages.items.insert(key, item);
    }

    fn remove(&mut self, item: ItemId) {
        let mut messages = self.0.lock();
        let key = messages.keys.remove(&item).expect("only an item that is held is removed");
        messages.items.remove(&key);
        if key < messages.first_new_key {
            messages.removed.push(key);
        }
    }

    fn select(&mut self, _: Items<'_>, _: &mut Rng) -> ItemId {
        self.0.lock().chosen.pop_front().expect("Python chooses all that the online queue lacks")
    }
}
