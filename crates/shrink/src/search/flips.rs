//! The flips that are open, what is known of each, and which of them share a link.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::graph::{Flip, Graph};
use crate::link::{Call, Decision};
use crate::recipe::{Action, FunctionId, Rules, Topic};

pub(super) const FEATURES: usize = 10;
/// What LLVM takes off the cost of the only call to a function, since the function then goes.
const LAST_CALL_BONUS: i32 = 15_000;
/// Rough exchange rates, for a first guess at what inlining saves.
const BYTES_PER_COST: f32 = 0.7;
const BYTES_PER_FUNCTION: f32 = 60.0;

/// A flip that is open.
pub(super) struct Candidate {
    pub(super) flip: Flip,
    pub(super) features: [f32; FEATURES],
    region: BTreeSet<FunctionId>,
    /// How many functions of the region are in the program, and so may be wanted by other flips.
    footprint: usize,
    circumstances: i64,
}

/// The flips that have had a link, each with a number that stands for its function as it was then.
/// A flip is open again when that has changed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tried(BTreeMap<(FunctionId, Action), i64>);

impl Tried {
    pub(super) fn add(&mut self, candidate: &Candidate) {
        self.0.insert(key(&candidate.flip), candidate.circumstances);
    }
}

fn key(flip: &Flip) -> (FunctionId, Action) {
    (flip.functions[0], flip.action)
}

/// The open flips of the link that `rules` gave.
pub(super) fn candidates(graph: &Graph<'_>, rules: &Rules, tried: &Tried) -> Vec<Candidate> {
    let flips = graph
        .groups()
        .flat_map(|group| Action::ALL.map(|action| Flip { functions: group.clone(), action }));
    flips.filter_map(|flip| Candidate::new(flip, graph, rules, tried)).collect()
}

/// Whether `flip` would override an `#[inline(always)]`. No rule can override `#[inline(never)]`.
pub(super) fn overrides_source(flip: &Flip, graph: &Graph<'_>) -> bool {
    flip.action == Action::DoNotInline
        && graph.flipped_calls(flip).any(|call| call.decision == Decision::Forced)
}

impl Candidate {
    fn new(flip: Flip, graph: &Graph<'_>, rules: &Rules, tried: &Tried) -> Option<Self> {
        let bytes = |function: FunctionId| graph.bytes()[function];
        let own_bytes = bytes(flip.functions[0]);
        // A call that stays is reported again for each function that its caller is inlined into.
        let is_real = |call: &&Call| call.is_inlined || bytes(call.caller) > 0;
        let costs = Vec::from_iter(graph.flipped_calls(&flip).filter(is_real).filter_map(cost));
        let circumstances = match flip.action.topic() {
            Topic::Inlining if costs.is_empty() || overrides_source(&flip, graph) => return None,
            Topic::Inlining => costs.iter().map(|&cost| i64::from(cost)).sum(),
            Topic::FramePointer if own_bytes == 0 => return None,
            Topic::FramePointer => own_bytes as i64,
        };
        let rule = rules.get(flip.functions[0], flip.action.topic());
        let tried_in = tried.0.get(&key(&flip));
        if rule == Some(flip.action) || tried_in == Some(&circumstances) {
            return None;
        }

        let region = graph.region(&flip);
        let others =
            || region.iter().filter(|it| !flip.functions.contains(it)).map(|&it| bytes(it));
        let calls = graph.calls_to(&flip.functions).filter(is_real).count();
        let copies = BYTES_PER_COST * costs.iter().map(|&cost| cost as f32).sum::<f32>();
        let one_copy = copies / costs.len().max(1) as f32;
        let guessed_saving = match flip.action {
            Action::Inline => own_bytes as f32 - copies,
            Action::DoNotInline if own_bytes > 0 => copies,
            Action::DoNotInline => copies - one_copy - BYTES_PER_FUNCTION,
            Action::KeepFramePointer | Action::OmitFramePointer => 0.0,
        };
        let size = if own_bytes > 0 { own_bytes as f32 } else { one_copy + BYTES_PER_FUNCTION };
        let features = [
            1.0,
            f32::from(tried_in.is_some()),
            f32::from(rule.is_some()),
            (size / 200.0).max(0.1).ln(),
            (guessed_saving / 50.0).asinh(),
            (one_copy / 50.0).asinh(),
            (costs.len().max(1) as f32).ln(),
            f32::from(costs.len() == 1),
            f32::from(!costs.is_empty() && costs.len() < calls),
            (others().max().unwrap_or(0) as f32 / 2000.0).ln_1p(),
        ];
        let footprint = 1 + others().filter(|&bytes| bytes > 0).count();
        Some(Self { flip, features, region, footprint, circumstances })
    }
}

/// LLVM's estimate of what inlining `call` adds to its caller, if the decision rests on that.
fn cost(call: &Call) -> Option<i32> {
    let Decision::Cost(cost) = call.decision else { return None };
    Some(if cost < -LAST_CALL_BONUS / 3 { cost + LAST_CALL_BONUS } else { cost })
}

/// Hands out candidates a link at a time, the most promising first.
pub(super) struct Queue {
    /// Each with the bytes that it is expected to save.
    ranked: Vec<(Candidate, f32)>,
}

impl Queue {
    pub(super) fn new(candidates: Vec<Candidate>, expect: impl Fn(&Candidate) -> f32) -> Self {
        let expected = Vec::from_iter(candidates.iter().map(expect));
        let mut ranked = Vec::from_iter(candidates.into_iter().zip(expected));
        // A flip with a wide region keeps others out of its link.
        let priority = |(it, expected): &(Candidate, f32)| expected / (it.footprint as f32).sqrt();
        ranked.sort_by(|a, b| priority(b).total_cmp(&priority(a)));
        Self { ranked }
    }

    /// Takes the flips for one link. They are on one topic, since those on frame pointers would
    /// otherwise fill every function, and be charged with whatever else reaches it.
    pub(super) fn take_trial(&mut self) -> Option<Vec<Candidate>> {
        let expected =
            |chosen: &Vec<usize>| chosen.iter().map(|&it| self.ranked[it].1).sum::<f32>();
        let trials = [Topic::Inlining, Topic::FramePointer].map(|topic| self.disjoint(topic));
        let trials = trials.into_iter().filter(|chosen| !chosen.is_empty());
        let chosen = trials.max_by(|a, b| expected(a).total_cmp(&expected(b)))?;

        let mut trial = Vec::new();
        for (place, entry) in std::mem::take(&mut self.ranked).into_iter().enumerate() {
            match chosen.binary_search(&place) {
                Ok(_) => trial.push(entry.0),
                Err(_) => self.ranked.push(entry),
            }
        }
        Some(trial)
    }

    /// The places of the first candidates on `topic` whose regions do not meet.
    fn disjoint(&self, topic: Topic) -> Vec<usize> {
        let (mut chosen, mut taken) = (Vec::new(), BTreeSet::new());
        for (place, (candidate, _)) in self.ranked.iter().enumerate() {
            if candidate.flip.action.topic() == topic && candidate.region.is_disjoint(&taken) {
                taken.extend(&candidate.region);
                chosen.push(place);
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Measurement;

    /// 0 calls 1 and 2, and has 3 and 4 inlined. The source has decided on 2 and 4. 5 calls 6.
    fn measurement(cost_of_first: i32) -> Measurement {
        let call =
            |caller, callee, is_inlined, decision| Call { caller, callee, is_inlined, decision };
        let calls = [
            call(0, 1, false, Decision::Cost(cost_of_first)),
            call(0, 2, false, Decision::Forced),
            call(0, 3, true, Decision::Cost(-14_900)),
            call(0, 4, true, Decision::Forced),
            call(5, 6, false, Decision::Cost(40)),
        ];
        Measurement::made_up(&[900, 60, 60, 0, 0, 200, 60], &[], &calls)
    }

    fn inlining_flips(measurement: &Measurement, tried: &Tried) -> Vec<Candidate> {
        let mut open = candidates(&Graph::new(measurement), &Rules::default(), tried);
        open.retain(|candidate| candidate.flip.action.topic() == Topic::Inlining);
        open
    }

    fn keys(candidates: &[Candidate]) -> Vec<(FunctionId, Action)> {
        candidates.iter().map(|candidate| key(&candidate.flip)).collect()
    }

    #[test]
    fn flips_spare_what_the_source_decides_and_share_a_link_only_if_apart() {
        let open = inlining_flips(&measurement(40), &Tried::default());
        let mut queue = Queue::new(open, |candidate| 10.0 - candidate.flip.functions[0] as f32);
        let trials = Vec::from_iter(std::iter::from_fn(|| Some(keys(&queue.take_trial()?))));
        assert_eq!(
            trials,
            [vec![(1, Action::Inline), (6, Action::Inline)], vec![(3, Action::DoNotInline)]]
        );
    }

    #[test]
    fn a_flip_is_tried_again_only_once_its_function_has_changed() {
        let mut tried = Tried::default();
        inlining_flips(&measurement(40), &Tried::default()).iter().for_each(|it| tried.add(it));
        assert_eq!(keys(&inlining_flips(&measurement(40), &tried)), []);
        assert_eq!(keys(&inlining_flips(&measurement(25), &tried)), [(1, Action::Inline)]);
    }
}
