//! Resolving anchors to runs of rows in chunks that are held on to. With a plan, gathering needs no lock.

use stepwell_streams::Rng;

use super::{Core, State};
use crate::config::{Edge, Reach, View, Windowing};
use crate::error::{Result, require};
use crate::id::Run;
use crate::index::{Index, Span, Timeline};
use crate::mem;
use crate::store::Segments;
use crate::sync::ReadPermit;

/// The most rows of one key that a batch may have, counting every step and frame.
pub(super) const MOST_ROWS: usize = 1 << 28;
/// What the index has about so many spans stays in the nearest cache from one list of rows to the next.
const SPANS_AT_ONCE: usize = 256;

/// What a plan has to find for each anchor: lists of steps, and the rows of frames at those steps.
pub(crate) struct Lookup {
    /// The first is the items' own, whose ids a plan has.
    views: Vec<View>,
    /// The views among whose steps a plan finds the episodes that were cut off.
    views_of_flags: Vec<usize>,
    frames: Vec<Frames>,
}

/// The rows that hold a key's frames, at each step of one view.
#[derive(PartialEq)]
struct Frames {
    view: usize,
    stack: View,
    is_shared: bool,
    is_before: bool,
}

/// The place of `value` in `list`, to which it is added if it is new.
fn place_in<T: PartialEq>(list: &mut Vec<T>, value: T) -> usize {
    list.iter().position(|known| *known == value).unwrap_or_else(|| {
        list.push(value);
        list.len() - 1
    })
}

impl Lookup {
    /// The number of the items' own view.
    pub(crate) const OWN_VIEW: usize = 0;

    pub(crate) fn new(own_view: View) -> Self {
        Self { views: vec![own_view], views_of_flags: Vec::new(), frames: Vec::new() }
    }

    /// Asks for the steps of `view`, and returns its number.
    pub(crate) fn add_view(&mut self, view: View) -> usize {
        place_in(&mut self.views, view)
    }

    /// How many steps a view has for each anchor, unless that depends on the batch.
    pub(crate) fn steps_in(&self, view: usize) -> Option<usize> {
        self.views[view].len()
    }

    pub(crate) fn add_cut_offs(&mut self, view: usize) {
        place_in(&mut self.views_of_flags, view);
    }

    /// Asks for rows as `Timeline::frames_at` finds them, and returns the number of that list.
    pub(crate) fn add_frames(
        &mut self,
        view: usize,
        stack: View,
        is_shared: bool,
        is_before: bool,
    ) -> usize {
        // One frame is where it is, whatever the episode.
        let is_shared = is_shared && stack.has_axis();
        place_in(&mut self.frames, Frames { view, stack, is_shared, is_before })
    }
}

pub(crate) struct Plan {
    anchors: usize,
    /// One for each view of the lookup.
    steps: Vec<StepList>,
    /// One for each list of frames. A run's chunk is a place in `chunks`.
    runs: Vec<Vec<Run>>,
    chunks: Vec<Segments>,
    /// The id of the first step of each span of the items' own view.
    first_ids: Vec<[u64; 2]>,
    weights: Vec<f32>,
    /// Keeps updates out until the rows have been read.
    permit: Option<ReadPermit>,
}

struct StepList {
    per_anchor: usize,
    spans: Vec<Span>,
    cut_offs: Vec<usize>,
}

impl Core {
    /// Plans the reading of each list of steps that `choose` finds, all at one moment.
    pub(crate) fn resolve<T>(
        &self,
        lookup: &Lookup,
        choose: impl FnOnce(&Index) -> Result<Vec<(Vec<Span>, T)>>,
    ) -> Result<Vec<(Plan, T)>> {
        let state = &mut *self.lock();
        let mut plans = Vec::new();
        for (steps, note) in choose(&state.index)? {
            mem::push(&mut plans, (self.plan(state, lookup, &steps, &mut Rng::new(0, 0))?, note))?;
        }
        Ok(plans)
    }

    pub(super) fn plan(
        &self,
        state: &mut State,
        lookup: &Lookup,
        anchors: &[Span],
        rng: &mut Rng,
    ) -> Result<Plan> {
        let (timeline, mut chunks) = (state.index.timeline(), state.store.hold_chunks());
        let (anchor_count, _) = Span::count_steps(anchors);
        let mut steps = Vec::with_capacity(lookup.views.len());
        for (number, view) in lookup.views.iter().enumerate() {
            let (per_anchor, spans) = steps_of_view(timeline, anchors, view, rng)?;
            let has_flags = lookup.views_of_flags.contains(&number);
            let cut_offs = if has_flags { timeline.cut_offs_among(&spans) } else { Vec::new() };
            steps.push(StepList { per_anchor, spans, cut_offs });
        }
        let mut runs = Vec::with_capacity(lookup.frames.len());
        for Frames { view, stack, .. } in &lookup.frames {
            if let Some(depth) = stack.len().filter(|_| stack.has_axis()) {
                let (count, most) = (anchor_count * steps[*view].per_anchor, MOST_ROWS / depth);
                let expected = format_args!("at most {most} with stacks of {depth}");
                require(count <= most, "positions", expected, count)?;
            }
            runs.push(mem::with_capacity(steps[*view].spans.len())?);
        }
        let mut first_ids = mem::with_capacity(steps[Lookup::OWN_VIEW].spans.len())?;
        let most_spans = steps.iter().map(|list| list.spans.len()).max().unwrap_or(0);
        for round in 0..most_spans.div_ceil(SPANS_AT_ONCE) {
            let spans_of = |view: usize| {
                steps[view].spans.chunks(SPANS_AT_ONCE).nth(round).unwrap_or_default()
            };
            timeline.push_first_ids(&mut first_ids, spans_of(Lookup::OWN_VIEW), self.identity)?;
            for (Frames { view, stack, is_shared, is_before }, runs) in
                lookup.frames.iter().zip(&mut runs)
            {
                let rows = timeline.frames_at(spans_of(*view), stack, *is_shared, *is_before)?;
                let earlier = runs.len();
                timeline.push_runs(runs, &rows)?;
                chunks.hold(&mut runs[earlier..]);
            }
        }
        let chunks = chunks.into_list();
        Ok(Plan {
            anchors: anchor_count,
            steps,
            runs,
            chunks,
            first_ids,
            weights: Vec::new(),
            permit: None,
        })
    }
}

/// How many steps `view` reads for each anchor, and those steps.
fn steps_of_view(
    timeline: &Timeline,
    anchors: &[Span],
    view: &View,
    rng: &mut Rng,
) -> Result<(usize, Vec<Span>)> {
    // Views whose offsets are not listed belong to items, each of whose spans is one anchor.
    let rests_of_episodes = anchors.iter().filter_map(|span| span.first()).map(|slot| {
        let (lane, row) = timeline.lane_and_row(slot);
        (lane, row, move || timeline.steps_from(lane, row, Windowing::ENDLESS))
    });
    match *view.reach() {
        Reach::Offsets(_) => Ok((view.len().unwrap_or(0), timeline.steps_at(anchors, view)?)),
        Reach::WholeEpisode => {
            let longest = rests_of_episodes.map(|(_, _, steps)| steps()).max().unwrap_or(0);
            steps_of_view(timeline, anchors, &View::steps(0..longest as i64, Edge::Zeros), rng)
        }
        Reach::RandomFuture(chance) => {
            let mut spans = mem::with_capacity(anchors.len())?;
            spans.extend(rests_of_episodes.map(|(lane, row, steps)| match rng.f64() < chance {
                true => Span::of(timeline.slot(lane, row + rng.below(steps()))),
                false => Span::padding(1),
            }));
            Ok((1, spans))
        }
    }
}

impl Plan {
    pub(crate) fn with(self, weights: Vec<f32>, permit: Option<ReadPermit>) -> Self {
        Self { weights, permit, ..self }
    }

    /// The steps of the items' own view that are not padding.
    pub(super) fn real_steps(&self) -> u64 {
        Span::count_steps(self.spans(Lookup::OWN_VIEW)).1 as u64
    }

    /// The length of the batch's first axis.
    pub(crate) fn anchors(&self) -> usize {
        self.anchors
    }

    pub(crate) fn steps_per_anchor(&self, view: usize) -> usize {
        self.steps[view].per_anchor
    }

    pub(crate) fn spans(&self, view: usize) -> &[Span] {
        &self.steps[view].spans
    }

    /// The places among a view's steps after which an episode ended although no flag says so.
    pub(crate) fn cut_offs(&self, view: usize) -> &[usize] {
        &self.steps[view].cut_offs
    }

    pub(crate) fn runs(&self, frames: usize) -> &[Run] {
        &self.runs[frames]
    }

    /// The chunks that runs refer to.
    pub(crate) fn chunks(&self) -> &[Segments] {
        &self.chunks
    }

    pub(crate) fn first_ids(&self) -> &[[u64; 2]] {
        &self.first_ids
    }

    pub(crate) fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// What has kept updates out since the select, for whoever reads the rows.
    pub(crate) fn take_permit(&mut self) -> Option<ReadPermit> {
        self.permit.take()
    }
}
