//! Random settings and operations.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{collection, option};
use stepwell_replay::{Autoreset, Capacity};

/// The single writers. The next number stands for the vector writer.
pub(super) const WRITERS: usize = 3;
/// Enough to share a chunk.
pub(super) const MOST_ENVIRONMENTS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Store {
    Raw,
    Compressed,
    Spilled,
    CompressedAndSpilled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bounds {
    Across,
    Within,
    Padded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Transitions { n_step: Option<usize> },
    Windows { length: usize, stride: usize, burn_in: usize, bounds: Bounds, first_only: bool },
    Online { length: usize },
    Episodes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Absent,
    Shared,
    Separate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Choice {
    Uniform,
    Fifo,
    Lifo,
    Shuffled,
    Prioritized,
    Mixture,
}

/// What a restore may change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    pub(super) capacity: Capacity,
    pub(super) store: Store,
    pub(super) chunk_steps: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) shape: Shape,
    pub(super) next: Next,
    pub(super) strings: bool,
    pub(super) stack: Option<usize>,
    pub(super) choice: Choice,
    pub(super) remove_on_sample: bool,
    /// With whether sampling zeroes them.
    pub(super) step_priorities: Option<bool>,
    pub(super) autoreset: Autoreset,
    pub(super) environments: usize,
}

/// The flag that a step has set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flag {
    Plain,
    First,
    Last,
    Terminated,
    Truncated,
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Add {
        writer: usize,
        flags: Vec<Flag>,
        at_once: bool,
        with_priority: bool,
    },
    /// Time steps, in which `None` masks an environment. With `jump`, the very last observation does not follow on.
    AddVector {
        flags: Vec<[Option<Flag>; MOST_ENVIRONMENTS]>,
        at_once: bool,
        jump: bool,
    },
    EndEpisode(usize),
    Close(usize),
    Sample(usize),
    /// Runs of three steps, out of all that were ever added.
    Update(Vec<Index>),
    UpdatePriorities(Vec<Index>),
    Read(Vec<Index>),
    /// Of a replay of this shape that has been through these.
    Append(Shape, Vec<Op>),
    Clear,
    Save,
    Restore {
        resume: bool,
        shape: Option<Shape>,
        keep_kind: bool,
    },
}

fn kind() -> impl Strategy<Value = Kind> {
    let bounds = select(&[Bounds::Across, Bounds::Within, Bounds::Padded][..]);
    let windows = (1..5usize, 1..6usize, 0..3usize, bounds, any::<bool>()).prop_map(
        |(length, stride, burn_in, bounds, first_only)| Kind::Windows {
            length,
            stride,
            burn_in,
            bounds,
            first_only,
        },
    );
    prop_oneof![
        3 => option::of(1..5usize).prop_map(|n_step| Kind::Transitions { n_step }),
        7 => windows,
        1 => (1..4usize).prop_map(|length| Kind::Online { length }),
        1 => Just(Kind::Episodes),
    ]
}

fn shape(store: impl Strategy<Value = Store>) -> impl Strategy<Value = Shape> {
    let capacity = prop_oneof![
        1 => Just(Capacity::Unbounded),
        3 => (1..24usize).prop_map(Capacity::Steps),
        3 => (1..8usize).prop_map(Capacity::Items),
        2 => (1..10usize).prop_map(Capacity::StepsPerWriter),
        1 => (25_000..50_000usize).prop_map(Capacity::Bytes),
    ];
    (kind(), capacity, store, option::weighted(0.8, 1..6usize)).prop_map(
        |(kind, capacity, store, chunk_steps)| Shape { kind, capacity, store, chunk_steps },
    )
}

pub(super) fn settings(store: Store) -> impl Strategy<Value = Settings> {
    use Choice::*;
    let other = if store == Store::Spilled { Store::CompressedAndSpilled } else { store };
    (
        shape(select(vec![store, other])),
        select(&[Next::Absent, Next::Shared, Next::Shared, Next::Separate][..]),
        any::<bool>(),
        option::of(1..5usize),
        select(&[Uniform, Fifo, Lifo, Shuffled, Prioritized, Mixture][..]),
        prop::bool::weighted(0.3),
        option::weighted(0.3, any::<bool>()),
        select(&[Autoreset::Disabled, Autoreset::NextStep, Autoreset::SameStep][..]),
        select(&[2, MOST_ENVIRONMENTS][..]),
    )
        .prop_map(
            |(
                shape,
                next,
                strings,
                stack,
                choice,
                remove_on_sample,
                step_priorities,
                autoreset,
                environments,
            )| {
                Settings {
                    shape,
                    next,
                    strings,
                    stack,
                    choice,
                    remove_on_sample,
                    step_priorities,
                    autoreset,
                    environments,
                }
            },
        )
}

fn flag() -> impl Strategy<Value = Flag> {
    let set = select(&[Flag::First, Flag::Last, Flag::Terminated, Flag::Truncated][..]);
    prop_oneof![4 => Just(Flag::Plain), 1 => set]
}

/// What puts steps in, or ends their episodes.
fn writing() -> impl Strategy<Value = Op> {
    // Now and then a run long enough to fill a page of the index.
    let flags =
        prop_oneof![12 => collection::vec(flag(), 1..8), 1 => collection::vec(flag(), 50..70)];
    let add = (0..WRITERS, flags, any::<bool>(), any::<bool>()).prop_map(
        |(writer, flags, at_once, with_priority)| Op::Add { writer, flags, at_once, with_priority },
    );
    // Nearly all environments are stepped, or few, so that some keep their steps for long.
    let time_steps =
        |stepped| collection::vec(prop::array::uniform(option::weighted(stepped, flag())), 1..5);
    let vector = (
        prop_oneof![3 => time_steps(0.9), 1 => time_steps(0.3)],
        any::<bool>(),
        prop::bool::weighted(0.2),
    )
        .prop_map(|(flags, at_once, jump)| Op::AddVector { flags, at_once, jump });
    prop_oneof![
        9 => add,
        7 => vector,
        1 => (0..=WRITERS).prop_map(Op::EndEpisode),
        2 => (0..=WRITERS).prop_map(Op::Close),
    ]
}

pub(super) fn op() -> impl Strategy<Value = Op> {
    let stores = [Store::Raw, Store::Compressed, Store::Spilled, Store::CompressedAndSpilled];
    let restore = (any::<bool>(), option::of(shape(select(stores.to_vec()))), any::<bool>())
        .prop_map(|(resume, shape, keep_kind)| Op::Restore { resume, shape, keep_kind });
    let picks = || collection::vec(any::<Index>(), 1..5);
    prop_oneof![
        38 => writing(),
        8 => (1..6usize).prop_map(Op::Sample),
        4 => picks().prop_map(Op::Update),
        3 => picks().prop_map(Op::UpdatePriorities),
        2 => picks().prop_map(Op::Read),
        2 => (shape(Just(Store::Raw)), collection::vec(writing(), 1..6)).prop_map(|(shape, ops)| Op::Append(shape, ops)),
        1 => Just(Op::Clear),
        1 => Just(Op::Save),
        4 => restore,
    ]
}
