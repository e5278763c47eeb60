//! How much a replay holds.

/// How much a replay holds. Past it the oldest goes, whatever the selector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capacity {
    /// Nothing is evicted.
    #[default]
    Unbounded,
    /// Steps over all writers. An item goes when its first step does, so a whole episode that is
    /// longer than this never becomes one.
    Steps(usize),
    /// Items, as in DreamerV3. A step stays while an item, or one yet to be completed, needs it.
    Items(usize),
    /// Steps of each writer, as in Tianshou's vector buffer. A new writer takes over the room of a
    /// closed one, and evicts its steps first.
    StepsPerWriter(usize),
    /// Bytes of everything that the replay holds: chunks, pools, indexes and priorities. With
    /// [`spill`](crate::Builder::spill), in memory and on disk together.
    Bytes(usize),
}
