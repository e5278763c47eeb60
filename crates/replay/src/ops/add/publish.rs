//! Handing steps to the index, once their rows are published.
//!
//! The index takes the steps of many environments in one call. Which go together decides what slots they get,
//! and so what a seed draws. It therefore follows from the steps alone, and never from the chunks that they are in.

use std::ops::Range;

use super::Checked;
use super::classify::{StepKind, unusual_places};
use super::environments::Environments;
use crate::core::Publishing;
use crate::id::Location;
use crate::index::{LaneId, LaneRange, NewSteps, Places};

/// The `steps` of a run of a writer that has one environment.
#[inline(always)]
pub(super) fn one_by_one(
    publishing: &mut Publishing<'_>,
    input: &Checked<'_>,
    kinds: &[StepKind],
    steps: Range<usize>,
    environments: &Environments,
) {
    let (lane, newest) = (environments.lanes.first(), environments.newest_rows[0]);
    for step in steps.clone() {
        if kinds[step].is_stored() {
            let location = Location { row: newest.row - (steps.end - 1 - step) as u32, ..newest };
            let mut call = Call::starting_at(0);
            call.note(0, kinds[step]);
            call.make(publishing, input, step, LaneRange::one(lane), &[location]);
        }
        note_reset(publishing, lane, kinds[step]);
    }
}

/// The time step whose first environment has the step `first`.
#[inline(never)]
pub(super) fn time_step(
    publishing: &mut Publishing<'_>,
    input: Checked<'_>,
    kinds: &[StepKind],
    first: usize,
    Environments { lanes, newest_rows, .. }: &Environments,
) {
    let (kinds, most) = (&kinds[first..][..lanes.len()], publishing.most_steps_at_once());
    let make = |publishing: &mut Publishing<'_>, call: Call, end: usize| {
        let own = call.environment..end;
        if !own.is_empty() {
            call.make(
                publishing,
                &input,
                first + own.start,
                lanes.part(own.clone()),
                &newest_rows[own],
            );
        }
    };
    for start in (0..lanes.len()).step_by(most) {
        let (mut call, end) = (Call::starting_at(start), lanes.len().min(start + most));
        for environment in unusual_places(&kinds[start..end]).map(|place| start + place) {
            let kind = kinds[environment];
            if !kind.is_stored() || kind.cuts_episode_off() {
                make(publishing, call, environment);
                call = Call::starting_at(environment + usize::from(!kind.is_stored()));
            }
            if kind.is_stored() {
                call.note(environment, kind);
            }
            note_reset(publishing, lanes.at(environment), kind);
        }
        make(publishing, call, end);
    }
}

#[inline(always)]
fn note_reset(publishing: &mut Publishing<'_>, lane: LaneId, kind: StepKind) {
    if kind.is_reset_or_end() {
        publishing.set_awaits_reset(lane, kind.awaits_reset());
    }
}

/// One call of the index, for the stored steps of some environments in a row.
#[derive(Clone, Copy)]
struct Call {
    /// The first of them.
    environment: usize,
    starts: Places,
    ends: Places,
}

impl Call {
    #[inline(always)]
    fn starting_at(environment: usize) -> Self {
        Self { environment, starts: Places::default(), ends: Places::default() }
    }

    #[inline(always)]
    fn note(&mut self, environment: usize, kind: StepKind) {
        let place = environment - self.environment;
        if kind.starts_episode() {
            self.starts.insert(place);
        }
        if kind.ends_episode() {
            self.ends.insert(place);
        }
    }

    #[inline(always)]
    fn make(
        self,
        publishing: &mut Publishing<'_>,
        input: &Checked<'_>,
        first_step: usize,
        lanes: LaneRange,
        locations: &[Location],
    ) {
        let (Self { starts, ends, .. }, reward_of) = (self, input.steps.rewards(input.schema));
        let priorities = input.priorities.map(|all| &all[first_step..][..lanes.len()]);
        let steps = NewSteps { lanes, locations, starts, ends, priorities };
        publishing.publish_steps(steps, move |place| reward_of(first_step + place));
    }
}
