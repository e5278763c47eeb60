//! Deciding what each step of an add is.

use super::Checked;
use crate::config::{Autoreset, NEXT, Role};
use crate::error::{Error, Result};
use crate::mem;

/// A few bits, so that the steps of many environments are classified at once by vector instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StepKind(u8);

const STORED: u8 = 1;
const STARTS_EPISODE: u8 = 2;
const ENDS_EPISODE: u8 = 4;
/// The environment's next call only resets it.
const AWAITS_RESET: u8 = 8;
/// It is that call.
const RESETS: u8 = 16;

impl StepKind {
    /// Its environment was not stepped.
    pub(super) const MASKED: Self = Self(0);
    /// It is stored, and neither starts nor ends an episode.
    pub(super) const ORDINARY: Self = Self(STORED);

    /// A step that leaves its environment in this state.
    pub(super) fn leaving(is_in_episode: bool, awaits_reset: bool) -> Self {
        match (is_in_episode, awaits_reset) {
            (_, true) => Self(STORED | ENDS_EPISODE | AWAITS_RESET),
            (true, false) => Self::ORDINARY,
            (false, false) => Self(RESETS),
        }
    }

    #[inline(always)]
    pub(super) fn is_stored(self) -> bool {
        self.0 & STORED != 0
    }

    #[inline(always)]
    pub(super) fn starts_episode(self) -> bool {
        self.0 & STARTS_EPISODE != 0
    }

    #[inline(always)]
    pub(super) fn ends_episode(self) -> bool {
        self.0 & ENDS_EPISODE != 0
    }

    /// Whether it is stored, in the episode of the step before.
    #[inline(always)]
    pub(super) fn continues_episode(self) -> bool {
        self.0 & (STORED | STARTS_EPISODE) == STORED
    }

    #[inline(always)]
    pub(super) fn leaves_episode_open(self) -> bool {
        self.0 & (STORED | ENDS_EPISODE) == STORED
    }

    #[inline(always)]
    pub(super) fn awaits_reset(self) -> bool {
        self.0 & AWAITS_RESET != 0
    }

    #[inline(always)]
    pub(super) fn changes_awaiting_reset(self) -> bool {
        self.0 & (AWAITS_RESET | RESETS) != 0
    }

    /// The last step of an environment that was not masked, if that was `earlier` before this one.
    #[inline(always)]
    pub(super) fn or_if_masked(self, earlier: Self) -> Self {
        if self == Self::MASKED { earlier } else { self }
    }

    /// What a step with these flags is when it comes after `previous`.
    #[inline(always)]
    fn after(self, previous: Self, is_reset_by_next_step: bool) -> Self {
        let starts = if previous.leaves_episode_open() { 0 } else { STARTS_EPISODE };
        let awaits = if self.ends_episode() & is_reset_by_next_step { AWAITS_RESET } else { 0 };
        let stepped = if previous.awaits_reset() {
            RESETS | (self.0 & ENDS_EPISODE)
        } else {
            self.0 | starts | awaits
        };
        if self == Self::MASKED { self } else { Self(stepped) }
    }
}

/// The kind of each step of the add in progress. It is kept so that an add allocates nothing.
#[derive(Default)]
pub(super) struct Classifier {
    kinds: Vec<StepKind>,
    /// For each environment, its last step so far that was not masked.
    previous: Vec<StepKind>,
}

impl Classifier {
    /// The kind of each step, for environments whose `latest` steps were of those kinds.
    #[inline(always)]
    pub(super) fn classify(
        &mut self,
        input: &Checked<'_, '_>,
        latest: &[StepKind],
        autoreset: Autoreset,
    ) -> Result<&[StepKind]> {
        let Checked { schema, steps, mask, environments, .. } = *input;
        let kinds = scratch(&mut self.kinds, steps.len())?;
        kinds.fill(StepKind::ORDINARY);
        let [is_last, terminated, truncated] = Role::END_FLAGS.map(|flag| (flag, ENDS_EPISODE));
        for (flag, bit) in [(Role::IsFirst, STARTS_EPISODE), is_last, terminated, truncated] {
            for (kind, &is_set) in kinds.iter_mut().zip(steps.flags(schema, flag)) {
                kind.0 |= if is_set != 0 { bit } else { 0 };
            }
        }
        for (kind, &is_stepped) in kinds.iter_mut().zip(mask.unwrap_or_default()) {
            *kind = if is_stepped { *kind } else { StepKind::MASKED };
        }

        let previous = scratch(&mut self.previous, environments)?;
        previous.copy_from_slice(&latest[..environments]);
        for time_step in kinds.chunks_exact_mut(environments) {
            for (kind, previous) in time_step.iter_mut().zip(&mut *previous) {
                *kind = kind.after(*previous, autoreset == Autoreset::NextStep);
                *previous = kind.or_if_masked(*previous);
            }
        }

        let lacks_finals = autoreset == Autoreset::SameStep
            && input.final_steps.is_none()
            && schema.spec().keys().paths().iter().any(|path| path.starts_with(NEXT));
        let is_unexpected_end =
            |kind: &StepKind| kind.ends_episode() & (lacks_finals | !kind.is_stored());
        if kinds.iter().fold(false, |any, kind| any | is_unexpected_end(kind)) {
            let step = kinds.iter().position(is_unexpected_end).expect("there is one");
            return Err(unexpected_end(step % environments, !kinds[step].is_stored()));
        }
        Ok(kinds)
    }
}

#[inline(always)]
fn scratch(kinds: &mut Vec<StepKind>, len: usize) -> Result<&mut [StepKind]> {
    if kinds.len() < len {
        *kinds = mem::filled(StepKind::MASKED, len)?;
    }
    Ok(&mut kinds[..len])
}

#[cold]
fn unexpected_end(environment: usize, awaits_reset: bool) -> Error {
    if awaits_reset {
        let got = format_args!("an episode's end in environment {environment}");
        Error::invalid("autoreset", "only a reset after an end, under `NextStep`", got)
    } else {
        Error::invalid(
            "final_observations",
            format_args!("that of environment {environment}"),
            "none",
        )
    }
}
