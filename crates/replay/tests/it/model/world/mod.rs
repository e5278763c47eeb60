//! A replay and the model side by side.

mod adds;
mod restores;
mod setup;

use proptest::sample::Index;
use stepwell_replay::{Batch, Capacity, Replay, Selector, StepId, VectorWriter, Writer, batch};
use stepwell_streams::Checkpoints;
use tempfile::TempDir;

use super::cases::{Choice, MOST_ENVIRONMENTS, Op, Settings, WRITERS};
use super::naive::{At, Item, Naive};
use super::rows::id_tensor;
use crate::Outcome;
use crate::spy::Spy;
use setup::{builder, feasible};

const NAMES: [&str; WRITERS + 1] = ["a", "b", "c", "vector"];
const MAX_FRACTION: f64 = 0.25;

pub(super) struct World {
    naive: Naive,
    replay: Replay,
    spy: Spy<dyn Selector>,
    /// Each with its lane in the model, or its first.
    writers: [Option<(Writer, usize)>; WRITERS],
    vector: Option<(VectorWriter, usize)>,
    resetting: [bool; MOST_ENVIRONMENTS],
    /// The last number given to an observation or a value.
    serial: u32,
    checkpoints: Option<Checkpoints>,
    directory: TempDir,
}

#[track_caller]
fn assert_same(got: &Batch, expected: &Batch) {
    assert_eq!(got.keys().paths(), expected.keys().paths());
    for ((key, got), expected) in got.iter().zip(expected.tensors()) {
        let same_bytes = got.as_bytes().is_some() && got.as_bytes() == expected.as_bytes();
        let same = got.shape() == expected.shape() && (same_bytes || got == expected);
        assert!(same, "`{key}`: got {got}, expected {expected}");
    }
}

impl World {
    pub(super) fn new(settings: Settings, serial: u32) -> Outcome<Self> {
        let (settings, directory) = (feasible(settings), tempfile::tempdir()?);
        let (builder, spy) = builder(&settings, directory.path());
        let (naive, replay) = (Naive::new(settings), builder.build()?);
        let (writers, vector, resetting, checkpoints) = Default::default();
        Ok(Self { naive, replay, spy, writers, vector, resetting, serial, checkpoints, directory })
    }

    pub(super) fn has_steps_on_disk(&self) -> bool {
        self.replay.usage().disk > 0
    }

    pub(super) fn apply(&mut self, op: &Op) -> Outcome {
        match *op {
            Op::Add { writer, ref flags, at_once, with_priority } => {
                // What a budget evicts is learnt from the replay, which has to be done step by step.
                let at_once = at_once && !self.has_byte_capacity();
                for flags in flags.chunks(if at_once { flags.len() } else { 1 }) {
                    self.add(writer, flags, at_once, with_priority)?;
                }
            }
            Op::AddVector { ref flags, at_once, jump } => {
                let at_once = at_once && !self.has_byte_capacity();
                for flags in flags.chunks(if at_once { flags.len() } else { 1 }) {
                    self.add_vector(flags, at_once, jump)?;
                }
            }
            Op::EndEpisode(WRITERS) => {
                if let Some((writer, lane)) = &mut self.vector {
                    writer.end_episodes(&Vec::from_iter(
                        (0..self.naive.settings.environments).map(|at| at == 0),
                    ))?;
                    self.naive.cut(*lane, true);
                    self.resetting[0] = false;
                }
            }
            Op::EndEpisode(writer) => {
                if let Some((writer, lane)) = &mut self.writers[writer] {
                    writer.end_episode();
                    self.naive.cut(*lane, true);
                }
            }
            Op::Close(writer) => self.close(writer).into_iter().for_each(|at| self.naive.close(at)),
            Op::Sample(count) => self.sample(count.min(self.naive.live().count()))?,
            Op::Update(ref picks) => self.update(&self.runs(picks))?,
            Op::UpdatePriorities(ref picks) => self.update_priorities(&self.runs(picks))?,
            Op::Read(ref picks) => self.read(picks)?,
            Op::Append(shape, ref ops) => self.append(shape, ops)?,
            Op::Clear => {
                self.replay.clear();
                for lane in 0..self.naive.lanes.len() {
                    self.naive.evict_before((lane, self.naive.lanes[lane].steps.len()));
                }
            }
            Op::Save => _ = self.save()?,
            Op::Restore { resume, shape, keep_kind } => {
                let mut settings = self.naive.settings;
                let kind = settings.shape.kind;
                // Under a new budget, the order of evictions and closings could not be told apart.
                let is_bytes = |capacity| matches!(capacity, Capacity::Bytes(_));
                let shape = shape.filter(|shape| !is_bytes(shape.capacity));
                settings.shape = shape.unwrap_or(settings.shape);
                settings.shape.kind = if keep_kind { kind } else { settings.shape.kind };
                self.restore(feasible(settings), resume, shape.is_none())?;
            }
        }
        Ok(())
    }

    /// Compares every step, every item with its priority, and every count.
    pub(super) fn compare(&mut self) -> Outcome {
        let (naive, held) = (&self.naive, self.naive.held());
        if self.replay.spec().is_some() {
            assert_same(&self.replay.positions().all()?, &naive.steps(&held));
        }
        let anchors: Vec<At> = naive.live().map(|item| item.at).collect();
        assert_eq!(self.replay.len(), anchors.len(), "expected the items {anchors:?}");
        if !anchors.is_empty() {
            assert_same(&self.spy.list(&self.replay), &naive.sampled(&anchors));
        }
        naive
            .live()
            .zip(self.spy.priorities())
            .for_each(|(item, got)| self.check_priority(item, got));

        let (got, mut expected) = (self.replay.stats(), naive.stats);
        (expected.items, expected.steps, expected.bytes) = (anchors.len(), held.len(), got.bytes);
        assert_eq!(got, expected);
        let finished = self.replay.take_finished_episodes().into_iter();
        let finished: Vec<_> =
            finished.map(|done| (done.writer, done.length, done.reward)).collect();
        assert_eq!(finished, std::mem::take(&mut self.naive.finished));
        Ok(())
    }

    fn check_priority(&self, item: &Item, got: Option<f64>) {
        if self.naive.settings.step_priorities.is_none() {
            return assert_eq!(got, item.priority);
        }
        let (lane, anchor) = (&self.naive.lanes[item.at.0], item.at.1);
        let start = anchor.saturating_sub(self.naive.grid().prefix).max(lane.steps[anchor].episode);
        // Evicting part of a burn-in leaves the window's priority as it was.
        if start >= lane.head {
            let steps = &lane.steps[self.naive.extent(item.at)];
            let masses = || steps.iter().map(|step| step.priority.powi(2));
            let (max, mean) =
                (masses().fold(0.0, f64::max), masses().sum::<f64>() / steps.len() as f64);
            let expected = MAX_FRACTION * max + (1.0 - MAX_FRACTION) * mean;
            approx::assert_relative_eq!(got.unwrap(), expected, max_relative = 1e-12);
        }
    }

    fn number(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// The step that each row of a batch has at `time`.
    fn steps_at(&self, batch: &Batch, time: usize) -> Outcome<Vec<At>> {
        let ids = StepId::from_tensor(batch.get("step_id")?)?;
        let find = |id: &StepId| {
            let steps = &self.naive.lanes[id.writer() as usize].steps;
            let place = steps.iter().position(|step| step.index as u64 == id.index());
            (id.writer() as usize, place.expect("the id is a step's"))
        };
        Ok(ids.chunks(ids.len() / batch.len()?).map(|item| find(&item[time])).collect())
    }

    fn sample(&mut self, count: usize) -> Outcome {
        if count == 0 {
            return Ok(());
        }
        let batch = self.replay.sample(count)?;
        let anchors = self.steps_at(&batch, self.naive.grid().prefix)?;
        let (settings, naive) = (self.naive.settings, &mut self.naive);
        assert_same(&batch, &naive.sampled(&anchors));
        for &at in &anchors {
            let live: Vec<At> = naive.live().map(|item| item.at).collect();
            naive.online.retain(|queued| live.contains(queued));
            match settings.choice {
                _ if !naive.online.is_empty() => assert_eq!(at, naive.online.remove(0)),
                Choice::Fifo => assert_eq!(Some(&at), live.first()),
                Choice::Lifo => assert_eq!(Some(&at), live.last()),
                _ => assert!(live.contains(&at)),
            }
            let steps = naive.extent(at);
            naive.stats.samples += 1;
            naive.stats.sampled_steps += steps.len() as u64;
            if settings.step_priorities == Some(true) {
                naive.lanes[at.0].steps[steps].iter_mut().for_each(|step| step.priority = 0.0);
            }
            naive.items.iter_mut().for_each(|item| {
                item.live &= !(settings.remove_on_sample && item.at == at);
            });
        }
        anchors.iter().filter(|_| settings.remove_on_sample).for_each(|at| naive.trim(at.0));
        Ok(())
    }

    /// Up to three steps on from each pick, among each writer's latest, evicted or not.
    fn runs(&self, picks: &[Index]) -> Vec<At> {
        let lanes = self.naive.lanes.iter().enumerate();
        let steps: Vec<At> = lanes
            .flat_map(|(at, lane)| {
                (lane.head.saturating_sub(2)..lane.steps.len()).map(move |place| (at, place))
            })
            .collect();
        let picks = picks.iter().filter(|_| !steps.is_empty());
        picks.flat_map(|pick| steps[pick.index(steps.len())..].iter().take(3).copied()).collect()
    }

    /// The ids of `steps`, and then one of padding.
    fn padded_ids(&self, steps: &[At]) -> stepwell_replay::Tensor {
        let ids: Vec<_> = steps.iter().map(|&at| self.naive.id(at)).chain([[0; 2]]).collect();
        id_tensor(&ids, &[ids.len()])
    }

    fn count_updates(&mut self, steps: usize, applied: usize, dropped: usize) {
        assert_eq!(dropped, steps - applied);
        self.naive.stats.updates += steps as u64;
        self.naive.stats.dropped_updates += dropped as u64;
    }

    fn update(&mut self, steps: &[At]) -> Outcome {
        if steps.is_empty() {
            return Ok(());
        }
        let values: Vec<u32> = (0..=steps.len()).map(|_| self.number()).collect();
        let dropped =
            self.replay.update(&self.padded_ids(steps), &batch! { "state" => &values })?;
        let mut applied = 0;
        for (&(lane, place), value) in steps.iter().zip(values) {
            self.naive.lanes[lane].steps[place].row.state = value;
            applied += usize::from(place >= self.naive.lanes[lane].head);
        }
        self.count_updates(steps.len(), applied, dropped);
        Ok(())
    }

    fn update_priorities(&mut self, steps: &[At]) -> Outcome {
        let values: Vec<f64> = (0..=steps.len()).map(|_| f64::from(self.number() % 7)).collect();
        let dropped = self.replay.update_priorities(&self.padded_ids(steps), &values)?;
        let (naive, mut applied) = (&mut self.naive, 0);
        for (&at, value) in steps.iter().zip(values) {
            if naive.settings.step_priorities.is_some() {
                naive.lanes[at.0].steps[at.1].priority = value;
                applied += usize::from(at.1 >= naive.lanes[at.0].head);
            } else if let Some(item) =
                naive.items.iter_mut().find(|item| item.live && item.at == at)
            {
                item.priority = Some(value);
                applied += 1;
            }
        }
        self.count_updates(steps.len(), applied, dropped);
        Ok(())
    }

    fn read(&self, picks: &[Index]) -> Outcome {
        let (held, lanes, positions) =
            (self.naive.held(), &self.naive.lanes, self.replay.positions());
        let is_unfinished =
            |&(lane, place): &At| lanes[lane].in_episode && place + 1 == lanes[lane].steps.len();
        let unfinished = (0..).zip(&held).filter(|(_, at)| is_unfinished(at)).map(|(at, _)| at);
        assert_eq!(positions.unfinished(), unfinished.collect::<Vec<isize>>());
        if held.is_empty() {
            return Ok(());
        }
        let picked: Vec<isize> = picks.iter().map(|pick| pick.index(held.len()) as isize).collect();
        let steps: Vec<At> = picked.iter().map(|&position| held[position as usize]).collect();
        let from_end: Vec<isize> = picked.iter().map(|at| at - held.len() as isize).collect();
        assert_same(&positions.get(&from_end)?, &self.naive.steps(&steps));
        for (&position, (lane, place)) in picked.iter().zip(steps) {
            let episode = lanes[lane].episode(place);
            let earlier: Vec<At> = (lanes[lane].head..place).map(|place| (lane, place)).collect();
            let indices = 0..self.naive.step((lane, place)).index as u64;
            assert_same(
                &positions.pin([(lane as u64, indices)])?.read()?,
                &self.naive.steps(&earlier),
            );
            assert_eq!(
                positions.previous(&[position])?,
                [position - isize::from(place > episode.start)]
            );
            assert_eq!(
                positions.next(&[position])?,
                [position + isize::from(place + 1 < episode.end)]
            );
        }
        Ok(())
    }
}
