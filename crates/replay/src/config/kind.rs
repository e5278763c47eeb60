//! What each kind of item means for the rest of the replay. A new kind is a new arm in each match here.

use super::items::{Hindsight, RewardFunction, Transitions, Windows};
use super::keys::{NEXT, Role, covers_key};
use super::offsets::Offsets;
use super::require_step_count;
use super::view::{Edge, View};
use super::windowing::Windowing;
use crate::error::{Result, require};

#[derive(Clone, Debug)]
pub(crate) enum ItemKind {
    Windows(Windows),
    Transitions(Transitions),
    Offsets(Offsets),
    Episodes,
}

impl ItemKind {
    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Windows(windows) => {
                require_step_count("windows", windows.length)?;
                require_step_count("stride", windows.stride)?;
                require_step_count("burn_in", windows.burn_in.max(1))?;
                let is_plain = windows.stride == 1 && !windows.within_episodes;
                let expected = "windows of stride 1 that cross episodes";
                require(is_plain || !windows.online, "online", expected, "others")
            }
            Self::Transitions(transitions) => {
                let (n, gamma) = transitions.n_step.unwrap_or((1, 1.0));
                require_step_count("n_step", n)?;
                require((0.0..=1.0).contains(&gamma), "n_step", "a gamma in [0, 1]", gamma)?;
                let Some(Hindsight { ratio, .. }) = transitions.hindsight else { return Ok(()) };
                require((0.0..=1.0).contains(&ratio), "hindsight", "a ratio in [0, 1]", ratio)?;
                let got = format_args!("`n_step` {n}");
                require(n == 1, "hindsight", "transitions of one step", got)
            }
            Self::Offsets(offsets) => offsets.validate(),
            Self::Episodes => Ok(()),
        }
    }

    /// Gives hindsight a `new` function, and fails unless it then has one.
    pub(super) fn complete_hindsight(&mut self, new: Option<RewardFunction>) -> Result<()> {
        let Self::Transitions(Transitions { hindsight: Some(hindsight), .. }) = self else {
            return require(
                new.is_none(),
                "hindsight_reward",
                "transitions with hindsight",
                "other items",
            );
        };
        hindsight.reward = new.or(hindsight.reward.take());
        let expected =
            "the saved replay's reward function to be passed again, since no code is saved";
        require(hindsight.reward.is_some(), "hindsight_reward", expected, "none")
    }

    /// Whether it matters to a batch where episodes end.
    pub(super) fn depends_on_episodes(&self) -> bool {
        match self {
            Self::Windows(windows) => windows.within_episodes,
            Self::Transitions(_) => self.most_steps_read() > 1 || self.hindsight().is_some(),
            Self::Offsets(_) | Self::Episodes => true,
        }
    }

    pub(super) fn windowing(&self) -> Windowing {
        let single_steps = Windowing {
            length: 1,
            stride: 1,
            prefix: 0,
            within_episodes: true,
            padded: false,
            online: false,
        };
        match self {
            Self::Transitions(_) | Self::Offsets(_) => single_steps,
            Self::Episodes => Windowing {
                length: Windowing::ENDLESS,
                stride: Windowing::ENDLESS,
                padded: true,
                ..single_steps
            },
            Self::Windows(windows) => {
                // Without padding, a burn-in is just the start of a longer window.
                let prefix = if windows.padded { windows.burn_in } else { 0 };
                Windowing {
                    length: (windows.burn_in - prefix + windows.length) as u64,
                    stride: windows.stride as u64,
                    prefix: prefix as u64,
                    within_episodes: windows.within_episodes,
                    padded: windows.padded,
                    online: windows.online,
                }
            }
        }
    }

    /// An item's own steps, which its ids and its mask describe.
    pub(crate) fn view(&self) -> View {
        let Windowing { length, prefix, padded, .. } = self.windowing();
        match self {
            Self::Transitions(_) | Self::Offsets(_) => View::anchor(),
            Self::Episodes => View::whole_episode(),
            Self::Windows(_) => {
                let edge = if padded { Edge::Zeros } else { Edge::Cross };
                View::steps(-(prefix as i64)..length as i64, edge)
            }
        }
    }

    /// The steps that the key `path`, which may have a role, is read at.
    pub(crate) fn view_of(&self, path: &str, role: Option<Role>) -> View {
        let ends_episodes = role.is_some_and(|role| Role::END_FLAGS.contains(&role));
        match (self, self.n_step()) {
            (Self::Windows(windows), _)
                if windows.first_step_only.iter().any(|key| covers_key(key, path)) =>
            {
                View::one_step(-(self.windowing().prefix as i64))
            }
            (Self::Offsets(offsets), _) => offsets.view_of(path).unwrap_or_else(View::anchor),
            (_, Some((n @ 2.., _))) if role == Some(Role::Reward) => {
                View::steps(0..n as i64, Edge::Zeros)
            }
            (_, Some((n, _))) if ends_episodes || path.starts_with(NEXT) => {
                View::one_step(n as i64 - 1)
            }
            _ => self.view(),
        }
    }

    /// Whether batches say, for the key `path` alone, which of its steps are real.
    pub(crate) fn has_mask_of_its_own(&self, path: &str) -> bool {
        self.offsets().is_some_and(|offsets| offsets.view_of(path).is_some())
    }

    /// The most steps that any key is read at, or 1 if that depends on the batch.
    pub(crate) fn most_steps_read(&self) -> usize {
        match self {
            Self::Windows(windows) => windows.burn_in + windows.length,
            Self::Transitions(transitions) => transitions.n_step.map_or(1, |(n, _)| n),
            Self::Offsets(offsets) => offsets.most_steps().unwrap_or(1),
            Self::Episodes => 1,
        }
    }

    /// How many steps before its anchor an item may read.
    pub(super) fn steps_before_anchor(&self) -> u64 {
        self.offsets().map_or(self.windowing().prefix, Offsets::steps_before_anchor)
    }

    pub(crate) fn first_step_only(&self) -> &[String] {
        if let Self::Windows(windows) = self { &windows.first_step_only } else { &[] }
    }

    pub(crate) fn keys_with_offsets(&self) -> impl Iterator<Item = &String> {
        self.offsets().into_iter().flat_map(Offsets::keys)
    }

    /// How many steps a transition looks ahead, and the discount.
    pub(crate) fn n_step(&self) -> Option<(usize, f64)> {
        self.transitions()?.n_step
    }

    pub(crate) fn hindsight(&self) -> Option<&Hindsight> {
        self.transitions()?.hindsight.as_ref()
    }

    fn offsets(&self) -> Option<&Offsets> {
        if let Self::Offsets(offsets) = self { Some(offsets) } else { None }
    }

    fn transitions(&self) -> Option<&Transitions> {
        if let Self::Transitions(transitions) = self { Some(transitions) } else { None }
    }
}
