//! Which functions a flip can change, and how many bytes each flip of a link has saved.
//!
//! A flip changes its function, the callers whose calls it decides, and every function that those
//! are inlined into: its *region*. Flips whose regions do not meet can share a link, because each
//! is credited with the change in its own region's size.
//!
//! Say `parse` is inlined into `main`, and calls `peek`. The flip "inline `peek`" has the region
//! {`peek`, `parse`, `main`}. If `peek`'s 50 bytes go and `main` grows by 20, it has saved 30,
//! whatever another flip has done meanwhile to `print` and its callers.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::link::{Call, Measurement};
use crate::recipe::{Action, FunctionId, Topic};

/// A new rule for one function, or for several that are folded into one and should stay so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Flip {
    pub(super) functions: Vec<FunctionId>,
    pub(super) action: Action,
}

impl Flip {
    pub(super) fn rules(&self) -> impl Iterator<Item = (FunctionId, Action)> {
        self.functions.iter().map(|&function| (function, self.action))
    }
}

/// A measurement, arranged by function.
pub(super) struct Graph<'a> {
    bytes: &'a [u64],
    calls_to: Vec<Vec<&'a Call>>,
    /// The functions that each is folded with, itself included. Empty if there are none.
    twins: Vec<&'a [FunctionId]>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(measurement: &'a Measurement) -> Self {
        let bytes = measurement.bytes();
        let mut calls_to = vec![Vec::new(); bytes.len()];
        for call in measurement.calls() {
            calls_to[call.callee].push(call);
        }
        let mut twins = vec![&[][..]; bytes.len()];
        for folded in measurement.folded() {
            folded.iter().for_each(|&function| twins[function] = folded);
        }
        Self { bytes, calls_to, twins }
    }

    pub(super) fn bytes(&self) -> &[u64] {
        self.bytes
    }

    /// Every function once, with those that are folded into it.
    pub(super) fn groups(&self) -> impl Iterator<Item = Vec<FunctionId>> {
        self.twins.iter().enumerate().filter_map(|(function, twins)| match twins.first() {
            None => Some(vec![function]),
            Some(&first) => (first == function).then(|| twins.to_vec()),
        })
    }

    pub(super) fn calls_to(&self, functions: &[FunctionId]) -> impl Iterator<Item = &'a Call> {
        functions.iter().flat_map(|&function| &self.calls_to[function]).copied()
    }

    /// The calls that `flip` would decide the other way.
    pub(super) fn flipped_calls(&self, flip: &Flip) -> impl Iterator<Item = &'a Call> {
        self.calls_to(&flip.functions).filter(|call| match flip.action.topic() {
            Topic::Inlining => call.is_inlined == (flip.action == Action::DoNotInline),
            Topic::FramePointer => false,
        })
    }

    pub(super) fn region(&self, flip: &Flip) -> BTreeSet<FunctionId> {
        self.spread(flip, self.flipped_calls(flip).map(|call| call.caller).collect())
    }

    /// The functions of `flip`, `callers`, all that those are inlined into, and the twins of each.
    fn spread(&self, flip: &Flip, mut callers: Vec<FunctionId>) -> BTreeSet<FunctionId> {
        let mut region = BTreeSet::new();
        while let Some(caller) = callers.pop() {
            if region.insert(caller) {
                let inlined = self.calls_to[caller].iter().filter(|call| call.is_inlined);
                callers.extend(inlined.map(|call| call.caller));
            }
        }
        region.extend(&flip.functions);
        let twins = Vec::from_iter(region.iter().flat_map(|&function| self.twins[function]));
        region.extend(twins);
        region
    }
}

/// The bytes that each of `flips` has saved from `before` to `after`.
///
/// A function belongs to the first flip whose region it was in. A flip may reach further than was
/// foreseen, as when a caller becomes small enough to be inlined itself, so any other function
/// belongs to the flip whose region it is in now, or else to the nearest in the call graph.
pub(super) fn credit(flips: &[&Flip], before: &Graph<'_>, after: &Graph<'_>) -> Vec<i64> {
    let mut owners = vec![None; before.bytes.len()];
    let mut frontier = VecDeque::new();
    for graph in [before, after] {
        for (owner, flip) in flips.iter().enumerate() {
            let callers = before.flipped_calls(flip).map(|call| call.caller).collect();
            for function in graph.spread(flip, callers) {
                if owners[function].is_none() {
                    owners[function] = Some(owner);
                    frontier.push_back(function);
                }
            }
        }
    }

    let mut neighbours = vec![Vec::new(); owners.len()];
    for call in [before, after].iter().flat_map(|graph| graph.calls_to.iter().flatten()) {
        neighbours[call.caller].push(call.callee);
        neighbours[call.callee].push(call.caller);
    }
    while let Some(function) = frontier.pop_front() {
        for &neighbour in &neighbours[function] {
            if owners[neighbour].is_none() {
                owners[neighbour] = owners[function];
                frontier.push_back(neighbour);
            }
        }
    }

    let mut saved = vec![0; flips.len()];
    for (function, owner) in owners.into_iter().enumerate() {
        if let Some(owner) = owner {
            saved[owner] += before.bytes[function] as i64 - after.bytes[function] as i64;
        }
    }
    saved
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Decision;

    const MAIN: usize = 0;
    const PARSE: usize = 1;
    const PEEK: usize = 2;
    const PRINT: usize = 3;
    const PAD: usize = 4;
    const FILL: usize = 5;

    fn link(bytes: [u64; 6], folded: &[&[usize]], inlined: &[usize]) -> Measurement {
        let edges = [(MAIN, PARSE), (PARSE, PEEK), (MAIN, PRINT), (PRINT, PAD), (PAD, FILL)];
        let calls = edges.map(|(caller, callee)| {
            let is_inlined = inlined.contains(&callee);
            Call { caller, callee, is_inlined, decision: Decision::Cost(20) }
        });
        Measurement::made_up(&bytes, folded, &calls)
    }

    fn flip(function: usize, action: Action) -> Flip {
        Flip { functions: vec![function], action }
    }

    #[test]
    fn a_region_goes_through_functions_that_are_inlined_away_and_to_twins() {
        let measurement = link([500, 0, 50, 100, 40, 0], &[&[PAD, FILL]], &[PARSE]);
        let region = |flip| Vec::from_iter(Graph::new(&measurement).region(&flip));
        assert_eq!(region(flip(PEEK, Action::Inline)), [MAIN, PARSE, PEEK]);
        assert_eq!(region(flip(PAD, Action::Inline)), [PRINT, PAD, FILL]);
        assert_eq!(region(flip(PEEK, Action::KeepFramePointer)), [PEEK]);
    }

    #[test]
    fn each_flip_gets_its_own_region_and_the_strays_nearest_to_it() {
        let before = link([500, 0, 50, 100, 40, 30], &[], &[PARSE]);
        let after = link([520, 0, 0, 160, 0, 35], &[], &[PARSE, PEEK, PAD]);
        let flips = [&flip(PEEK, Action::Inline), &flip(PAD, Action::Inline)];
        assert_eq!(credit(&flips, &Graph::new(&before), &Graph::new(&after)), [30, -25]);
    }
}
