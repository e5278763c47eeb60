//! Deciding what each step of an add is.

use super::Checked;
use crate::config::{Autoreset, NEXT, Role};
use crate::error::{Error, Result};
use crate::index::Places;
use crate::schema::warn;

/// A few bits, so that the steps of many environments are classified at once by vector instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StepKind(u8);

// What the step does. One that does none of these is masked.
const STORED: u8 = 1;
const STARTS_EPISODE: u8 = 2;
const ENDS_EPISODE: u8 = 4;
/// It is the call that only resets its environment.
const RESETS: u8 = 8;
/// It starts an episode although the one before has not ended.
const CUTS_OFF: u8 = 64;
// How it leaves its environment.
const IN_EPISODE: u8 = 16;
const AWAITS_RESET: u8 = 32;

impl StepKind {
    /// It is stored, and neither starts nor ends an episode.
    pub(super) const ORDINARY: Self = Self(STORED | IN_EPISODE);

    /// A masked step of an environment in this state.
    pub(super) fn leaving(is_in_episode: bool, awaits_reset: bool) -> Self {
        Self(bit_if(is_in_episode, IN_EPISODE) | bit_if(awaits_reset, AWAITS_RESET))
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

    #[inline(always)]
    pub(super) fn cuts_episode_off(self) -> bool {
        self.0 & CUTS_OFF != 0
    }

    /// Whether it is stored, in the episode of the step before.
    #[inline(always)]
    pub(super) fn continues_episode(self) -> bool {
        self.0 & (STORED | STARTS_EPISODE) == STORED
    }

    #[inline(always)]
    pub(super) fn leaves_episode_open(self) -> bool {
        self.0 & IN_EPISODE != 0
    }

    #[inline(always)]
    pub(super) fn awaits_reset(self) -> bool {
        self.0 & AWAITS_RESET != 0
    }

    #[inline(always)]
    fn is_reset(self) -> bool {
        self.0 & RESETS != 0
    }

    #[inline(always)]
    pub(super) fn is_reset_or_end(self) -> bool {
        self.0 & (RESETS | ENDS_EPISODE) != 0
    }

    /// What a step with these flags is when it comes after `previous`.
    #[inline(always)]
    fn after(self, previous: Self, is_reset_by_next_step: bool) -> Self {
        let state = if self.ends_episode() {
            bit_if(is_reset_by_next_step, AWAITS_RESET)
        } else {
            IN_EPISODE
        };
        let start = if previous.leaves_episode_open() {
            bit_if(self.starts_episode(), CUTS_OFF)
        } else {
            STARTS_EPISODE
        };
        let stored = self.0 | start | state;
        let stepped =
            if previous.awaits_reset() { RESETS | (self.0 & ENDS_EPISODE) } else { stored };
        Self(if self.is_stored() { stepped } else { previous.0 & (IN_EPISODE | AWAITS_RESET) })
    }
}

/// How many of the first `kinds` continue their episodes.
#[inline(always)]
pub(super) fn count_continuing(kinds: &[StepKind]) -> usize {
    let all_continue = |eight: &&[StepKind; 8]| {
        word_of(eight) & in_each_byte(STORED | STARTS_EPISODE) == in_each_byte(STORED)
    };
    let skipped = 8 * kinds.as_chunks().0.iter().take_while(all_continue).count();
    skipped + kinds[skipped..].iter().take_while(|kind| kind.continues_episode()).count()
}

/// The places of those of `kinds` that are not [ordinary](StepKind::ORDINARY).
#[inline(always)]
pub(super) fn unusual_places(kinds: &[StepKind]) -> Places {
    /// A product with it has the top bit of each byte of the other factor in its own top byte.
    const GATHER_TOP_BITS: u64 = 0x0002_0408_1020_4081;
    let (eights, rest) = kinds.as_chunks();
    let of_rest =
        rest.iter().rfold(0, |bits, &kind| bits << 1 | u128::from(kind != StepKind::ORDINARY));
    Places::from_bits(eights.iter().rfold(of_rest, |bits, eight| {
        let differences = word_of(eight) ^ in_each_byte(StepKind::ORDINARY.0);
        // No kind has its top bit set, so the sum sets that of just the bytes that differ.
        let top_bits = (differences + in_each_byte(0x7f)) & in_each_byte(0x80);
        bits << 8 | u128::from(top_bits.wrapping_mul(GATHER_TOP_BITS) >> 56)
    }))
}

#[inline(always)]
fn word_of(kinds: &[StepKind; 8]) -> u64 {
    u64::from_le_bytes(kinds.map(|kind| kind.0))
}

const fn in_each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

#[inline(always)]
fn bit_if(holds: bool, bit: u8) -> u8 {
    if holds { bit } else { 0 }
}

/// Fills `kinds` with one for each step, for environments whose `latest` steps were of those kinds.
#[inline(always)]
pub(super) fn classify(
    input: &Checked<'_>,
    latest: &[StepKind],
    autoreset: Autoreset,
    kinds: &mut [StepKind],
) -> Result<()> {
    let Checked { schema, steps, mask, environments, .. } = *input;
    kinds.fill(StepKind(STORED));
    let [is_last, terminated, truncated] = Role::END_FLAGS;
    mark(kinds, steps.values_of(schema, Role::IsFirst), STARTS_EPISODE);
    mark(kinds, steps.values_of(schema, is_last), ENDS_EPISODE);
    mark(kinds, steps.values_of(schema, terminated), ENDS_EPISODE);
    mark(kinds, steps.values_of(schema, truncated), ENDS_EPISODE);
    for (kind, &is_stepped) in kinds.iter_mut().zip(mask.unwrap_or_default()) {
        kind.0 = bit_if(is_stepped, kind.0);
    }

    let mut previous = &latest[..environments];
    for time_step in kinds.chunks_exact_mut(environments) {
        for (kind, &previous) in time_step.iter_mut().zip(previous) {
            *kind = kind.after(previous, autoreset == Autoreset::NextStep);
        }
        previous = time_step;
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
    Ok(())
}

#[inline(always)]
fn mark(kinds: &mut [StepKind], flags: &[u8], bit: u8) {
    for (kind, &flag) in kinds.iter_mut().zip(flags) {
        kind.0 |= bit_if(flag != 0, bit);
    }
}

/// Warns of the first step that was dropped as a reset although it has a reward. False if there is none.
#[inline(never)]
pub(super) fn warn_of_rewarded_reset(input: Checked<'_>, kinds: &[StepKind]) -> bool {
    let reward_of = input.steps.rewards(input.schema);
    let is_rewarded_reset = |&step: &usize| kinds[step].is_reset() && reward_of(step).abs() > 0.0;
    let Some(step) = (0..kinds.len()).find(is_rewarded_reset) else { return false };
    warn(&format!(
        "environment {} had a reward of {} in the call after an episode's end, which `Autoreset::NextStep` \
         takes for a reset and does not store. If the environment goes on without a reset there, as after a lost life, \
         use `Autoreset::Disabled`",
        step % input.environments,
        reward_of(step),
    ));
    true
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
