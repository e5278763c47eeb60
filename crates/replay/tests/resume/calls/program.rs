//! A program that makes the calls on one thread, and saves and resumes as a user's would.

use serde::{Deserialize, Serialize};
use stepwell_replay::{
    Autoreset, Batch, Builder, Episode, Error, Replay, Sampler, Stats, Stream, Tensor,
    VectorWriter, batch,
};
use stepwell_streams::checkpoint::Draft;
use stepwell_streams::{Checkpoint, Interrupt};

use super::cases::{Call, PLACES, SamplerSetup};
use crate::Result;

pub(super) struct Program {
    replay: Replay,
    writers: [Option<VectorWriter>; PLACES],
    samplers: [Option<Sampler>; PLACES],
    notes: Notes,
}

/// The program's own state.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// Of each writer, its environments and the steps that each has taken.
    writers: [Option<(usize, u32)>; PLACES],
    samplers: [Option<SamplerSetup>; PLACES],
    latest: Option<Batch>,
    has_text: bool,
}

/// What a call gave, and the replay's counts after it.
#[derive(Debug, PartialEq)]
pub(super) struct Entry(std::result::Result<Answer, String>, Stats);

#[derive(Debug, PartialEq)]
enum Answer {
    Nothing,
    Batch(Batch),
    Dropped(usize),
    Episodes(Vec<Episode>),
}

fn name(place: usize) -> String {
    format!("number {place}")
}

/// Step number `time` of each environment. Its text has a length that varies.
fn vector_step(environments: usize, time: u32, period: u32, has_text: bool) -> Result<Batch> {
    let step = |environment: u32| {
        let obs = 1000 * environment + time;
        batch! {
            "obs" => obs,
            "next/obs" => obs + 1,
            "goal" => 0u32,
            "image" => (obs / 2).to_le_bytes().repeat(100),
            "state" => 0u8,
            "text" => "x".repeat(obs as usize % 7 * 60).as_str(),
            "reward" => 1f32,
            "terminated" => (obs + 1).is_multiple_of(period),
            "truncated" => false,
        }
    };
    let steps = Batch::stack(&Vec::from_iter((0..environments as u32).map(step)), 0)?;
    Ok(steps.filter(|key| has_text || key != "text"))
}

/// Makes `call`, and interrupts it where it would wait. Then the saves `catch_up`, and it gets another try.
fn without_waiting<T>(
    catch_up: &mut dyn FnMut(),
    mut call: impl FnMut() -> stepwell_replay::Result<T>,
) -> stepwell_replay::Result<T> {
    let raised = Interrupt::new();
    raised.raise();
    match raised.scope(&mut call) {
        Err(Error::Interrupted) => catch_up(),
        other => return other,
    }
    raised.scope(call)
}

impl Program {
    pub(super) fn new(builder: Builder, has_text: bool) -> Result<Self> {
        let (writers, samplers) = Default::default();
        let notes = Notes { has_text, ..Notes::default() };
        Ok(Self { replay: builder.build()?, writers, samplers, notes })
    }

    pub(super) fn save<'a>(&self, draft: Draft<'a>) -> Draft<'a> {
        let samplers =
            (0..PLACES).filter_map(|place| Some((place, self.samplers[place].as_ref()?)));
        let draft = draft.part("replay", &self.replay).value("notes", &self.notes);
        samplers.fold(draft, |draft, (place, sampler)| draft.stream(&name(place), sampler))
    }

    pub(super) fn resume(builder: Builder, checkpoint: &Checkpoint) -> Result<Self> {
        let notes: Notes = checkpoint.value("notes")?;
        let open = (0..PLACES).filter(|&place| notes.writers[place].is_some());
        let replay =
            open.map(name).fold(builder, Builder::resume_writer).restore(checkpoint, "replay")?;
        let (writers, samplers) = Default::default();
        let mut program = Self { replay, writers, samplers, notes };
        for place in 0..PLACES {
            if let Some((environments, _)) = program.notes.writers[place] {
                program.open_writer(place, environments)?;
            }
            if let Some(setup) = program.notes.samplers[place] {
                checkpoint.load_stream(&name(place), program.make_sampler(place, setup))?;
            }
        }
        Ok(program)
    }

    fn open_writer(&mut self, place: usize, environments: usize) -> Result {
        self.writers[place] = None;
        let writer =
            self.replay.named_vector_writer(&name(place), environments, Autoreset::Disabled)?;
        self.writers[place] = Some(writer);
        Ok(())
    }

    fn make_sampler(&mut self, place: usize, setup: SamplerSetup) -> &mut Sampler {
        let mut sampler = self.replay.sampler(setup.items).ahead(setup.ahead);
        if setup.is_for_evaluation {
            sampler = sampler.for_evaluation();
        }
        if setup.has_own_seed {
            sampler = sampler.seed(9);
        }
        if setup.has_chosen_keys {
            sampler = sampler.keys(["reward", "state", "step_id"]);
        }
        self.notes.samplers[place] = Some(setup);
        self.samplers[place].insert(sampler)
    }

    pub(super) fn run(&mut self, call: &Call, catch_up: &mut dyn FnMut()) -> Entry {
        let answer = self.answer(call, catch_up).map_err(|error| match error.downcast_ref() {
            // The budget that it suggests is an estimate.
            Some(Error::Budget { .. }) => "the budget is too small".to_owned(),
            _ => error.to_string(),
        });
        let mut stats = self.replay.stats();
        (stats.add_wait, stats.sample_wait) = Default::default();
        Entry(answer, stats)
    }

    fn answer(&mut self, call: &Call, catch_up: &mut dyn FnMut()) -> Result<Answer> {
        match *call {
            Call::Save => {}
            Call::MakeWriter { place, environments } => {
                self.open_writer(place, environments)?;
                self.notes.writers[place] = Some((environments, 0));
            }
            Call::DropWriter(place) => {
                (self.writers[place], self.notes.writers[place]) = (None, None)
            }
            Call::Add { place, steps, period } => {
                if self.writers[place].is_none() {
                    self.answer(&Call::MakeWriter { place, environments: 1 }, catch_up)?;
                }
                let writer = self.writers[place].as_mut().expect("it was made");
                let (environments, time) = self.notes.writers[place].as_mut().expect("it was made");
                for _ in 0..steps {
                    let step = vector_step(*environments, *time, period, self.notes.has_text)?;
                    without_waiting(catch_up, || writer.add(&step))?;
                    *time += 1;
                }
            }
            Call::EndEpisodes(place) => {
                let (environments, _) = self.notes.writers[place].ok_or("no writer")?;
                self.writers[place]
                    .as_mut()
                    .ok_or("no writer")?
                    .end_episodes(&vec![true; environments])?;
            }
            Call::MakeSampler(place, setup) => _ = self.make_sampler(place, setup),
            Call::DropSampler(place) => {
                (self.samplers[place], self.notes.samplers[place]) = (None, None)
            }
            Call::Next(place) => {
                let sampler = self.samplers[place].as_mut().ok_or("no sampler")?;
                let batch = without_waiting(&mut || {}, || Ok(sampler.next()?))?;
                return Ok(Answer::Batch(self.notes.latest.insert(batch).clone()));
            }
            Call::Sample(items) => {
                let batch = without_waiting(&mut || {}, || self.replay.sample(items))?;
                return Ok(Answer::Batch(self.notes.latest.insert(batch).clone()));
            }
            Call::Update(value) => {
                let ids = self.latest_ids()?;
                let state = Tensor::from(value).broadcast(&ids.shape()[..ids.rank() - 1])?;
                let values = batch! { "state" => state };
                // It may also have to wait for the batches that are gathered ahead.
                let dropped = without_waiting(catch_up, || self.replay.update(ids, &values));
                return Ok(Answer::Dropped(dropped.or_else(|_| self.replay.update(ids, &values))?));
            }
            Call::UpdatePriorities(priority) => {
                let ids = self.latest_ids()?;
                let one_each = |count| self.replay.update_priorities(ids, &vec![priority; count]);
                let (items, steps) = (ids.shape()[0], ids.size() / 2);
                return Ok(Answer::Dropped(one_each(items).or_else(|_| one_each(steps))?));
            }
            Call::SetBeta(beta) => self.replay.set_beta(f64::from(beta) / 255.0)?,
            Call::Append(steps) => {
                let other = Replay::builder().build()?;
                let mut writer = other.vector_writer(2, Autoreset::Disabled);
                (0..steps).try_for_each(|time| {
                    Ok::<_, stepwell_replay::BoxError>(writer.add(&vector_step(
                        2,
                        time,
                        5,
                        self.notes.has_text,
                    )?)?)
                })?;
                // It would wait for the save, and cannot be tried again.
                catch_up();
                self.replay.append(&other)?;
            }
            Call::Clear => self.replay.clear(),
            Call::TakeFinishedEpisodes => {
                return Ok(Answer::Episodes(self.replay.take_finished_episodes()));
            }
            Call::ReadAll => return Ok(Answer::Batch(self.replay.positions().all()?)),
        }
        Ok(Answer::Nothing)
    }

    fn latest_ids(&self) -> Result<&Tensor> {
        Ok(self.notes.latest.as_ref().ok_or("no batch")?.get("step_id")?)
    }
}
