//! One actor's way into the replay.

use std::fmt;
use std::time::Duration;

use stepwell_batch::Batch;

use super::replay::Replay;
use crate::config::Autoreset;
use crate::error::Result;
use crate::ops::{Adder, Input};

/// Adds one actor's steps, in order. No item ever joins the steps of two writers.
///
/// An episode ends after a step whose `is_last`, `terminated` or `truncated` is set, before one whose
/// `is_first` is, at [`end_episode`](Self::end_episode), and when the writer is closed or dropped.
/// None of those keys is required.
///
/// Adding allocates nothing but a chunk now and then, so for tiny steps keep one batch and write into it:
///
/// ```
/// use stepwell_replay::{Replay, batch};
///
/// let replay = Replay::builder().build()?;
/// let mut writer = replay.writer();
/// let mut step = batch! { "action" => 0i64, "reward" => 0.0f32 };
/// let action = step.key::<i64>("action")?;
/// for choice in 0..1000 {
///     step.set_scalar(&action, choice)?;
///     writer.add(&step)?;
/// }
/// assert_eq!(replay.len(), 1000);
///
/// let error = writer.add(&batch! { "action" => 0.75f32, "reward" => 0.0f32 }).unwrap_err();
/// assert_eq!(error.to_string(), "`action`: expected i64[], got f32[]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer(Adder);

impl Replay {
    /// A new writer. Make one for each actor, and send it to the actor's thread.
    pub fn writer(&self) -> Writer {
        Writer(
            Adder::new(&self.0, None, 1, Autoreset::Disabled)
                .expect("there is memory for one writer"),
        )
    }

    /// Like [`writer`](Self::writer), with a name that no other open writer has. If the replay was
    /// restored with [`resume_writer`](crate::Builder::resume_writer) for that name, the saved writer goes on.
    pub fn named_writer(&self, name: &str) -> Result<Writer> {
        Adder::new(&self.0, Some(name), 1, Autoreset::Disabled).map(Writer)
    }
}

impl Writer {
    /// Copies one step in. It waits only for a [rate limit](crate::Builder::rate_limit), or for a
    /// [save that has fallen behind](crate::Builder::save_buffer).
    pub fn add(&mut self, step: &Batch) -> Result<()> {
        self.0.add_one_step(step, None)
    }

    /// Like [`add`](Self::add), with a priority for the item that the step completes, or under
    /// [`step_priorities`](crate::Builder::step_priorities) for the step.
    pub fn add_with_priority(&mut self, step: &Batch, priority: f64) -> Result<()> {
        self.0.add_one_step(step, Some(priority))
    }

    /// Like [`add`](Self::add) or [`add_with_priority`](Self::add_with_priority), for a step that is in no
    /// [`Batch`]: the row-major bytes of each key, in the order of the replay's [spec](Replay::spec), which has
    /// no strings. Sizes are checked, but bytes do not tell their dtype.
    ///
    /// ```
    /// use stepwell_replay::{Replay, batch};
    ///
    /// let replay = Replay::builder().spec(batch! { "action" => 0u8, "reward" => 0.0f32 }.spec()).build()?;
    /// replay.writer().add_bytes(&[&[3], &0.5f32.to_le_bytes()], None)?;
    /// assert_eq!(replay.sample(1)?.as_slice::<f32>("reward")?, [0.5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_bytes(&mut self, values: &[&[u8]], priority: Option<f64>) -> Result<()> {
        self.0.add_bytes(values, priority)
    }

    /// Adds the steps along the first axis of `steps`, as one [`add`](Self::add) for each would.
    ///
    /// All are checked before any goes in, and a rate limit lets all through once it lets the first.
    /// If memory, the disk or the timeout gives out later, the error is [`Error::Partial`](crate::Error::Partial).
    pub fn add_many(&mut self, steps: &Batch) -> Result<()> {
        self.0.add_steps(Input::new(steps))
    }

    /// Like [`add_many`](Self::add_many), with a priority for each step.
    pub fn add_many_with_priorities(&mut self, steps: &Batch, priorities: &[f64]) -> Result<()> {
        self.0.add_steps(Input { priorities: Some(priorities), ..Input::new(steps) })
    }

    /// Ends the episode in progress, if there is one. In batches its last step then has `truncated`
    /// and `is_last` set, where those keys exist. With windows across episodes, `is_last` shows it
    /// only inside a window.
    pub fn end_episode(&mut self) {
        self.0.end_episodes(&[true]).expect("it has one environment");
    }

    /// Whether an episode is in progress: whether the last step, perhaps a restored one, left one open.
    pub fn in_episode(&self) -> bool {
        self.0.is_in_episode(0)
    }

    /// The number that the [ids](crate::StepId::writer) of its steps carry.
    pub fn number(&self) -> u64 {
        self.0.first_writer_number()
    }

    /// Makes each add give up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long. Default: never.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.0.set_timeout(timeout);
    }

    /// Whether its windows may enter the [online queue](crate::Windows::online). Default: true. Turn it
    /// off for steps that are not fresh, such as those from files. A checkpoint does not hold this.
    pub fn set_online(&mut self, online: bool) {
        self.0.set_online(online);
    }

    /// Ends the episode in progress and frees the unused part of the open chunk, as dropping does.
    pub fn close(self) {}
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("name", &self.0.name())
            .field("in_episode", &self.in_episode())
            .finish()
    }
}
