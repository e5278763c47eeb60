//! Frame stacks: a step's value of a key, with those of the steps before it.

use stepwell_batch::{DType, TensorSpec};

use super::keys::covers_key;
use super::require_step_count;
use super::view::{Padding, View};
use crate::error::{Error, Result, require};

/// A frame stack, for [`Builder::stack_with`](crate::Builder::stack_with).
///
/// This is what Stable-Baselines3's `VecFrameStack` gives for frames with their channels last:
///
/// ```
/// use stepwell_replay::{Padding, Replay, Stack, batch};
///
/// let stack = Stack::new(3).pad(Padding::Zeros).axis(-1);
/// let replay = Replay::builder().stack_with(["frame"], stack).build()?;
/// let mut writer = replay.writer();
/// writer.add(&batch! { "frame" => [[1u8], [10]] })?;
/// writer.add(&batch! { "frame" => [[2u8], [20]] })?;
///
/// let second = replay.positions().get(&[1])?;
/// assert_eq!(second.get("frame")?.shape(), [1, 2, 3]);
/// assert_eq!(second.as_slice::<u8>("frame")?, [0, 1, 2, /**/ 0, 10, 20]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    pub(super) depth: usize,
    pub(super) padding: Padding,
    pub(super) join_axis: Option<isize>,
}

impl Stack {
    /// Each step's frame with the `depth - 1` before it, oldest first, on a new axis before the frame's own.
    pub fn new(depth: usize) -> Self {
        Self { depth, padding: Padding::Repeat, join_axis: None }
    }

    /// What stands for the frames before an episode's first, or before the oldest one held. Default: that frame.
    #[must_use]
    pub fn pad(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Concatenates the frames along an `axis` that they have. A negative one counts from the last.
    #[must_use]
    pub fn axis(self, axis: isize) -> Self {
        Self { join_axis: Some(axis), ..self }
    }

    pub(crate) fn view(self) -> View {
        View::steps(1 - self.depth as i64..1, self.padding.into())
    }

    /// The spec of a stack of the key `path`, and what it takes to join frames that lie end to end.
    pub(crate) fn of_frames(
        self,
        path: &str,
        frame: &TensorSpec,
    ) -> Result<(TensorSpec, Option<Join>)> {
        let Some(given) = self.join_axis else {
            let shape = [&[self.depth], frame.shape()].concat();
            return Ok((TensorSpec::new(frame.dtype(), &shape)?, None));
        };
        require(frame.dtype() != DType::Str, path, "numbers, for `stack` to join", "strings")?;
        let mut shape = frame.shape().to_vec();
        let axis = usize::try_from(given).ok().or(shape.len().checked_add_signed(given));
        let axis = axis.filter(|&axis| axis < shape.len()).ok_or_else(|| {
            Error::invalid(path, format_args!("an axis {given}, for `stack` to join along"), frame)
        })?;
        let (runs, frame_bytes) = (shape[..axis].iter().product(), frame.byte_size().unwrap_or(0));
        let join = (runs > 1 && frame_bytes > 0).then(|| Join {
            depth: self.depth,
            runs,
            run_bytes: frame_bytes / runs,
        });
        shape[axis] = shape[axis].saturating_mul(self.depth);
        Ok((TensorSpec::new(frame.dtype(), &shape)?, join))
    }
}

/// Frames that are joined along an inner axis take turns, each with one of its runs of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub depth: usize,
    pub runs: usize,
    pub run_bytes: usize,
}

/// Keys, or trees of keys, with their stacks. A later entry overrides an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stacks(pub(super) Vec<(String, Stack)>);

impl Stacks {
    pub(crate) fn add(&mut self, keys: impl IntoIterator<Item = impl Into<String>>, stack: Stack) {
        self.0.extend(keys.into_iter().map(|key| (key.into(), stack)));
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.0.iter().try_for_each(|(_, stack)| require_step_count("stack", stack.depth))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(key, _)| key)
    }

    pub(crate) fn of(&self, path: &str) -> Option<Stack> {
        self.0.iter().rev().find(|(key, _)| covers_key(key, path)).map(|(_, stack)| *stack)
    }

    pub(crate) fn deepest(&self) -> Option<usize> {
        self.0.iter().map(|(_, stack)| stack.depth).max()
    }
}
