//! How vector environments start their next episodes.

/// When a vector environment resets one whose episode has ended. These are Gymnasium's modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Autoreset {
    /// On the next call, which ignores its action and only returns the first observation. The writer
    /// stores nothing for that call.
    NextStep,
    /// In the same call, which returns the new episode's first observation. The old one's last goes
    /// in [`VectorStep::final_observations`](crate::VectorStep::final_observations).
    SameStep,
    /// Only when the user says so. Every call is a transition.
    Disabled,
}
