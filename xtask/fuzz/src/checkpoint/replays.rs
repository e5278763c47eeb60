//! Replays that between them save every field and blob, and what is done with a restored one.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use stepwell::batch::{Batch, batch};
use stepwell::replay::{
    Autoreset, Builder, Capacity, Fifo, Mixture, Offsets, Prioritized, Recency, Replay,
    SamplesPerInsert, Shuffled, StepPriorities, Transitions, VectorWriter, Windows, Writer,
};

/// The names of the writers that are open at the save.
const WRITER: &str = "actor";
const VECTOR_WRITER: &str = "actors";

/// A replay's settings, and the steps that it takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    /// One of several that are filled and saved anew.
    Current(u8),
    // Those that the replay's tests keep in format version 1.
    OldWindows,
    OldFrames,
    OldVector,
}

impl Subject {
    pub(super) const COUNT: u8 = 12;

    pub(super) fn new(number: u8) -> Self {
        match number % Self::COUNT {
            0 => Self::OldWindows,
            1 => Self::OldFrames,
            2 => Self::OldVector,
            other => Self::Current(other - 3),
        }
    }

    /// The folder among the replay's test data, the checkpoint's number, and the entry.
    pub(super) fn in_version_1(self) -> Option<(&'static str, u8, &'static str)> {
        match self {
            Self::Current(_) => None,
            Self::OldWindows => Some(("checkpoint-v1", 2, "replay")),
            Self::OldFrames => Some(("checkpoint-v1-lz4", 1, "replay")),
            Self::OldVector => Some(("checkpoint-v1-vector", 1, "compressed")),
        }
    }

    pub(super) fn builder(self, folder: &Path) -> Builder {
        let builder = Replay::builder().identity(1).chunk_steps(5);
        let builder = builder.resume_writer(WRITER).resume_writer(VECTOR_WRITER);
        match self {
            Self::Current(settings) => current(builder.updatable(["state"]), settings, folder),
            Self::OldWindows => {
                let builder = builder.windows(4).capacity(Capacity::Steps(20));
                let builder = builder.rate_limit(SamplesPerInsert::new(1.0, 1000.0));
                builder.selector(Prioritized::new(1.0)).compress(["image"]).updatable(["state"])
            }
            Self::OldFrames => builder.stack(["obs"], 2).compress(["obs"]),
            Self::OldVector => {
                let builder = builder.capacity(Capacity::StepsPerWriter(12));
                builder.selector(Prioritized::new(1.0)).compress(["obs"])
            }
        }
    }

    fn step(self, time: u8) -> Batch {
        match self {
            Self::Current(_) => batch! {
                "obs" => [time; 80],
                "next/obs" => [time + 1; 80],
                "state" => [0.5f32; 20],
                "reward" => 1.0f32,
                "is_last" => time % 4 == 2,
                "terminated" => false,
                "note" => "text",
            },
            Self::OldWindows => batch! {
                "image" => [time; 128],
                "serial" => time,
                "next/serial" => time + 1,
                "state" => [0.5f32; 20],
                "is_first" => time % 4 == 3,
                "note" => "text",
            },
            Self::OldFrames => batch! {
                "obs" => [time; 200],
                "next/obs" => [time + 1; 200],
                "action" => 0u32,
                "terminated" => time % 4 == 2,
            },
            Self::OldVector => batch! {
                "obs" => [time; 80],
                "next/obs" => [time + 1; 80],
                "time" => 0u32,
                "terminated" => time % 4 == 2,
            },
        }
    }

    fn environments(self) -> (usize, Autoreset) {
        if self == Self::OldVector { (8, Autoreset::Disabled) } else { (2, Autoreset::NextStep) }
    }

    fn vector_writer(self, replay: &Replay) -> Result<VectorWriter> {
        let (environments, autoreset) = self.environments();
        Ok(replay.named_vector_writer(VECTOR_WRITER, environments, autoreset)?)
    }

    fn vector_step(self, time: u8) -> Batch {
        Batch::from_rows(vec![&self.step(time); self.environments().0]).expect("they are alike")
    }

    /// Adds the steps of one closed writer and of the open ones, which it returns.
    pub(super) fn fill(self, replay: &Replay) -> Result<(Writer, VectorWriter)> {
        let (mut closed, mut open) = (replay.writer(), replay.named_writer(WRITER)?);
        let mut vector = self.vector_writer(replay)?;
        for time in 0..8 {
            closed.add(&self.step(time))?;
            open.add(&self.step(time))?;
            if matches!(self, Self::Current(settings) if settings % 2 == 1) {
                vector.add(&self.vector_step(time))?;
            }
        }
        replay.sample(1)?;
        Ok((open, vector))
    }

    /// Errors are fine here.
    pub(super) fn exercise(self, replay: &Replay) {
        let mut writers =
            Vec::from_iter(replay.named_writer(WRITER).into_iter().chain([replay.writer()]));
        writers.iter_mut().for_each(|writer| writer.set_timeout(Some(Duration::ZERO)));
        let mut vector = self.vector_writer(replay).ok();
        vector.iter_mut().for_each(|vector| vector.set_timeout(Some(Duration::ZERO)));
        if self.in_version_1().is_some() {
            // Their episodes were made of other steps than these.
            writers.iter_mut().for_each(Writer::end_episode);
            let all = vec![true; self.environments().0];
            vector.iter_mut().for_each(|vector| _ = vector.end_episodes(&all));
        }
        let reads = !has_long_items(replay);
        for time in 8..15 {
            if reads && time % 3 == 2 {
                _ = replay.sample_timeout(3, Duration::ZERO);
                _ = update(replay);
            }
            let (step, steps) = (self.step(time), self.vector_step(time));
            writers.iter_mut().for_each(|writer| _ = writer.add(&step));
            vector.iter_mut().for_each(|vector| _ = vector.add(&steps));
        }
        _ = (replay.usage(), replay.stats(), replay.take_finished_episodes());
    }
}

fn current(builder: Builder, settings: u8, folder: &Path) -> Builder {
    let mixture = Mixture::new().with(0.5, Prioritized::new(1.0)).with(0.5, Shuffled::new());
    match settings {
        0 => builder.compress(["obs"]),
        1 => {
            let builder = builder.windows(Windows::new(3).online()).capacity(Capacity::Items(9));
            builder.selector(mixture).step_priorities(StepPriorities::new()).compress(["obs"])
        }
        2 => {
            let builder = builder.windows(Windows::new(2).stride(2).burn_in(1).padded());
            builder.stack(["obs"], 2).capacity(Capacity::Steps(14)).selector(Prioritized::new(0.5))
        }
        3 => {
            let builder = builder.transitions(Transitions::new().n_step(2, 0.9));
            builder.capacity(Capacity::StepsPerWriter(6)).selector(Recency::new([3.0, 2.0, 1.0]))
        }
        4 => builder.episodes().selector(Fifo::new()).remove_on_sample(),
        5 => builder.windows(2).capacity(Capacity::Bytes(100_000)).compress(["obs"]),
        6 => spilling(builder.windows(Windows::new(2).within_episodes()), folder),
        7 => builder.share_observations(false).rate_limit(SamplesPerInsert::new(1.0, 1000.0)),
        _ => builder.offsets(Offsets::new().key("obs", [-1, 0]).key("reward", 0..3)),
    }
}

pub(super) fn spilling(builder: Builder, folder: &Path) -> Builder {
    builder.spill(folder.join("spill"), 100_000)
}

/// Whether edited settings ask for items of so many steps that reading them rightly takes seconds.
fn has_long_items(replay: &Replay) -> bool {
    let spec = replay.request(1).spec().ok().flatten();
    spec.is_some_and(|spec| spec.leaves().iter().any(|leaf| leaf.size() > 100_000))
}

fn update(replay: &Replay) -> Result<()> {
    _ = (replay.positions().unfinished(), replay.positions().previous(&[0, -1]));
    let steps = replay.positions().unstacked().all()?;
    _ = replay.update_priorities(steps.get("step_id")?, &vec![2.0; steps.len()?]);
    replay.update_timeout(steps.get("step_id")?, &steps.select(["state"])?, Duration::ZERO)?;
    Ok(())
}
