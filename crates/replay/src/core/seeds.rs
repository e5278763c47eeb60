//! The seeds of samplers that are given none.
//!
//! A seed follows from when its sampler is made, and not from how many were made before, so that a resumed
//! run's later samplers are those of a run left alone. The *clock* is the number of steps added and items
//! sampled, and samplers that are made while it stands still take turns.
//!
//! A resumed run makes each saved sampler once more, and loads its state. That one gives its turn back:
//!
//! ```text
//! left alone   save                                   make B: turn 0
//! resumed      restore   make A: turn 0   A loads     make B: turn 0
//! ```

use std::collections::BTreeSet;

use stepwell_streams::Rng;

use super::Core;
use crate::format;

#[derive(Default)]
pub(super) struct SamplerSeeds {
    /// Where the clock stood when the last sampler was made.
    clock: u64,
    /// How many turns have been given out since it got there.
    turns: u64,
    /// Those that have come back.
    free_turns: BTreeSet<u64>,
}

pub(crate) struct SeedTurn {
    replay_seed: u64,
    clock: u64,
    number: u64,
}

impl SeedTurn {
    pub(crate) fn seed(&self) -> u64 {
        Rng::new(Rng::new(self.replay_seed, !self.number).u64(), self.clock).u64()
    }
}

impl Core {
    pub(crate) fn take_seed_turn(&self) -> SeedTurn {
        let state = &mut *self.lock();
        let (clock, seeds) =
            (state.counters.inserts + state.counters.samples, &mut state.sampler_seeds);
        if clock != seeds.clock {
            *seeds = SamplerSeeds { clock, ..SamplerSeeds::default() };
        }
        let number = seeds.free_turns.pop_first().unwrap_or(seeds.turns);
        seeds.turns = seeds.turns.max(number.saturating_add(1));
        SeedTurn { replay_seed: self.settings.choices().seed, clock, number }
    }

    pub(crate) fn give_seed_turn_back(&self, turn: SeedTurn) {
        let seeds = &mut self.lock().sampler_seeds;
        if turn.clock == seeds.clock {
            seeds.free_turns.insert(turn.number);
        }
    }
}

impl SamplerSeeds {
    pub(super) fn saved(&self) -> format::SamplerSeeds {
        let free_turns = self.free_turns.iter().copied().collect();
        format::SamplerSeeds { clock: self.clock, turns: self.turns, free_turns }
    }

    pub(super) fn restore(saved: &format::SamplerSeeds) -> Self {
        let free_turns = saved.free_turns.iter().copied().collect();
        Self { clock: saved.clock, turns: saved.turns, free_turns }
    }
}
