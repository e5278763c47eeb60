//! The one way to read: offsets from an anchor step, with a rule for the edges of its episode.
//!
//! | To read | Offsets | At an edge |
//! |---|---|---|
//! | a transition | 0 | |
//! | a window of 4 | 0 to 3 | go on into the next episode |
//! | a padded window of 4, with a burn-in of 2 | -2 to 3 | zeros |
//! | that window's first real step | -2 | repeat |
//! | the rewards of a 3-step transition | 0 to 2 | zeros |
//! | its next observation | 2 | repeat |
//! | a chunk of 50 actions | 0 to 49 | repeat or zeros |
//! | a stack of 4 frames, from each step that another view gives | -3 to 0 | repeat or zeros |

use std::ops::Range;

/// What stands for a step that lies outside the episode, in a [`Stack`](crate::Stack) or at an [offset](crate::Offsets).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// The episode's nearest step.
    #[default]
    Repeat,
    /// Zeros, `false` or empty strings.
    Zeros,
}

/// The steps that one key is read at, for each anchor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    reach: Reach,
    edge: Edge,
    /// Whether a batch has an axis for these steps. If not, there is just one.
    has_axis: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reach {
    /// These offsets, in order.
    Offsets(Vec<Range<i64>>),
    /// The offsets from 0 to the end of the batch's longest episode.
    WholeEpisode,
    /// With this chance a random one of the episode's steps from the anchor on, and otherwise padding.
    RandomFuture(f64),
}

/// What an offset outside the held steps of the anchor's episode reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    /// The writer's step at that offset, which the item is known to have.
    Cross,
    /// Padding.
    Zeros,
    /// The nearest step of the episode.
    Repeat,
}

impl From<Padding> for Edge {
    fn from(padding: Padding) -> Self {
        match padding {
            Padding::Repeat => Self::Repeat,
            Padding::Zeros => Self::Zeros,
        }
    }
}

impl View {
    /// The anchor itself.
    pub(crate) fn anchor() -> Self {
        Self::one_step(0)
    }

    /// The step at `offset`, or else the nearest one of the episode.
    pub(crate) fn one_step(offset: i64) -> Self {
        Self { has_axis: false, ..Self::steps(offset..offset + 1, Edge::Repeat) }
    }

    pub(crate) fn steps(offsets: Range<i64>, edge: Edge) -> Self {
        Self::ranges(vec![offsets], edge)
    }

    pub(super) fn ranges(offsets: Vec<Range<i64>>, edge: Edge) -> Self {
        Self { reach: Reach::Offsets(offsets), edge, has_axis: true }
    }

    pub(super) fn whole_episode() -> Self {
        Self { reach: Reach::WholeEpisode, edge: Edge::Zeros, has_axis: true }
    }

    pub(super) fn random_future(chance: f64) -> Self {
        Self { reach: Reach::RandomFuture(chance), edge: Edge::Zeros, has_axis: false }
    }

    pub(crate) fn reach(&self) -> &Reach {
        &self.reach
    }

    pub(crate) fn edge(&self) -> Edge {
        self.edge
    }

    pub(crate) fn has_axis(&self) -> bool {
        self.has_axis
    }

    /// How many steps it reads for each anchor, unless that depends on the batch.
    pub(crate) fn len(&self) -> Option<usize> {
        match &self.reach {
            Reach::Offsets(offsets) => {
                Some(offsets.iter().map(|range| (range.end - range.start) as usize).sum())
            }
            Reach::WholeEpisode => None,
            Reach::RandomFuture(_) => Some(1),
        }
    }
}
