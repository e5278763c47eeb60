//! Random settings and calls.

use std::path::Path;

use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use stepwell_replay::{
    Builder, Capacity, Fifo, Hindsight, Mixture, Offsets, Prioritized, Recency, Replay,
    SamplesPerInsert, Shuffled, StepPriorities, Transitions, Uniform, Windows,
};

/// How many writers, and how many samplers, a program may have at once.
pub(super) const PLACES: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Setup {
    items: u8,
    selector: u8,
    capacity: Capacity,
    chunk_steps: Option<usize>,
    is_queue: bool,
    has_step_priorities: bool,
    is_rate_limited: bool,
    is_stacked: bool,
    is_compressed: bool,
    spills: bool,
    shares_observations: bool,
    pub has_text: bool,
}

impl Setup {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        let capacity = prop_oneof![
            Just(Capacity::Unbounded),
            (8..150usize).prop_map(Capacity::Steps),
            (4..100usize).prop_map(Capacity::Items),
            (8..80usize).prop_map(Capacity::StepsPerWriter),
            (100_000..300_000usize).prop_map(Capacity::Bytes),
            (100_000..300_000usize).prop_map(Capacity::Bytes),
        ];
        let switches = proptest::array::uniform8(proptest::bool::weighted(0.3));
        let parts = (0..7u8, 0..5u8, capacity, proptest::option::of(2..9usize), switches);
        parts.prop_map(|(items, selector, capacity, chunk_steps, switches)| Self {
            items,
            selector,
            capacity,
            chunk_steps,
            is_queue: switches[0],
            has_step_priorities: switches[1],
            is_rate_limited: switches[2],
            is_stacked: switches[3],
            is_compressed: switches[4],
            spills: switches[5],
            shares_observations: !switches[6],
            has_text: switches[7],
        })
    }

    pub(super) fn builder(&self, spill_directory: &Path) -> Builder {
        let builder = Replay::builder().identity(1).seed(3).updatable(["state"]).save_buffer(2000);
        let hindsight = Hindsight::future("obs", "goal", |batch| {
            Ok(batch.get("goal")?.cast(stepwell_replay::DType::F32)?)
        });
        let builder = match self.items {
            0 => builder.transitions(Transitions::new().n_step(3, 0.5)),
            1 => builder.transitions(Transitions::new().hindsight(hindsight)),
            2 => builder.windows(Windows::new(3).online()),
            3 => builder.windows(Windows::new(3).stride(2).burn_in(1).padded()),
            4 => builder.windows(Windows::new(2).within_episodes()),
            5 => builder.offsets(Offsets::new().key("obs", [-2, 0, 3])),
            _ => builder.episodes(),
        };
        let recency = Recency::new([1.0, 2.0, 3.0]);
        let builder = match self.selector {
            0 => builder.selector(Uniform),
            1 => builder.selector(Prioritized::new(0.7).beta(0.5)),
            2 => builder.selector(Shuffled::new()),
            3 => builder.selector(Fifo::new()),
            _ => {
                builder.selector(Mixture::new().with(0.5, recency).with(0.5, Prioritized::new(1.0)))
            }
        };
        let options: [(bool, &dyn Fn(Builder) -> Builder); 6] = [
            (self.is_queue, &Builder::remove_on_sample),
            (self.has_step_priorities, &|own| {
                own.step_priorities(StepPriorities::new().zero_on_sample())
            }),
            (self.is_rate_limited, &|own| own.rate_limit(SamplesPerInsert::new(0.05, 150.0))),
            (self.is_stacked, &|own| own.stack(["image"], 2)),
            (self.is_compressed, &|own| own.compress(["image"])),
            (self.spills, &|own| own.spill(spill_directory, 120_000)),
        ];
        let builder =
            options.iter().filter(|(is_on, _)| *is_on).fold(builder, |own, (_, set)| set(own));
        let builder = self.chunk_steps.into_iter().fold(builder, Builder::chunk_steps);
        builder.capacity(self.capacity).share_observations(self.shares_observations)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct SamplerSetup {
    pub items: usize,
    pub ahead: usize,
    pub is_for_evaluation: bool,
    pub has_own_seed: bool,
    pub has_chosen_keys: bool,
}

/// Writers and samplers go by their places.
#[derive(Clone, Debug)]
pub(super) enum Call {
    Save,
    /// In the place of any that is there.
    MakeWriter {
        place: usize,
        environments: usize,
    },
    DropWriter(usize),
    /// Makes a plain writer if there is none. An episode ends at each multiple of `period`.
    Add {
        place: usize,
        steps: u32,
        period: u32,
    },
    EndEpisodes(usize),
    MakeSampler(usize, SamplerSetup),
    DropSampler(usize),
    Next(usize),
    Sample(usize),
    /// Of the latest batch.
    Update(u8),
    UpdatePriorities(u8),
    SetBeta(u8),
    Append(u32),
    Clear,
    TakeFinishedEpisodes,
    ReadAll,
}

impl Call {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        let sampler =
            (1..4usize, 0..3usize, any::<[bool; 3]>()).prop_map(|(items, ahead, switches)| {
                let [is_for_evaluation, has_own_seed, has_chosen_keys] = switches;
                SamplerSetup { items, ahead, is_for_evaluation, has_own_seed, has_chosen_keys }
            });
        prop_oneof![
            4 => Just(Self::Save),
            3 => (0..PLACES, prop_oneof![1..4usize, 8..10usize]).prop_map(|(place, environments)| Self::MakeWriter { place, environments }),
            1 => (0..PLACES).prop_map(Self::DropWriter),
            12 => (0..PLACES, 1..30u32, 2..20u32).prop_map(|(place, steps, period)| Self::Add { place, steps, period }),
            1 => (0..PLACES).prop_map(Self::EndEpisodes),
            5 => (0..PLACES, sampler).prop_map(|(place, setup)| Self::MakeSampler(place, setup)),
            1 => (0..PLACES).prop_map(Self::DropSampler),
            7 => (0..PLACES).prop_map(Self::Next),
            4 => (1..5usize).prop_map(Self::Sample),
            2 => any::<u8>().prop_map(Self::Update),
            2 => any::<u8>().prop_map(Self::UpdatePriorities),
            1 => any::<u8>().prop_map(Self::SetBeta),
            1 => (1..20u32).prop_map(Self::Append),
            1 => Just(Self::Clear),
            1 => Just(Self::TakeFinishedEpisodes),
            2 => Just(Self::ReadAll),
        ]
    }
}
