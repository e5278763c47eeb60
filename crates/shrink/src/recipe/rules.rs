//! Rules: attributes that the linker adds to functions before it optimises them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::FunctionId;

/// What a rule does to its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Action {
    Inline,
    DoNotInline,
    /// A frame pointer costs a register, but shortens stack addresses and unwind tables.
    KeepFramePointer,
    OmitFramePointer,
}

/// What an action decides. A function has at most one rule on each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    Inlining,
    FramePointer,
}

impl Action {
    pub(crate) const ALL: [Self; 4] =
        [Self::Inline, Self::DoNotInline, Self::KeepFramePointer, Self::OmitFramePointer];

    pub(crate) fn topic(self) -> Topic {
        match self {
            Self::Inline | Self::DoNotInline => Topic::Inlining,
            Self::KeepFramePointer | Self::OmitFramePointer => Topic::FramePointer,
        }
    }

    /// LLVM's name for it.
    pub(super) fn attribute(self) -> &'static str {
        match self {
            // `alwaysinline` would also put AVX2 code into a caller that may not use it.
            Self::Inline => "function-inline-cost=-1000",
            Self::DoNotInline => "noinline",
            Self::KeepFramePointer => "frame-pointer=all",
            Self::OmitFramePointer => "frame-pointer=none",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules(BTreeMap<(FunctionId, Topic), Action>);

impl Rules {
    pub(crate) fn get(&self, function: FunctionId, topic: Topic) -> Option<Action> {
        self.0.get(&(function, topic)).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FunctionId, Action)> {
        self.0.iter().map(|(&(function, _), &action)| (function, action))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A new rule replaces its function's rule on the same topic.
impl Extend<(FunctionId, Action)> for Rules {
    fn extend<I: IntoIterator<Item = (FunctionId, Action)>>(&mut self, rules: I) {
        self.0.extend(rules.into_iter().map(|(id, action)| ((id, action.topic()), action)));
    }
}
