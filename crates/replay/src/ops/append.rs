//! Copying in the steps of another replay.

use std::sync::Arc;

use stepwell_streams::Interrupt;

use super::add::{Adder, Input};
use super::read::{Memory, gather};
use super::reading::Reading;
use super::shared::Shared;
use crate::config::Stacks;
use crate::error::{Error, Result, require};
use crate::index::{Index, Span};

/// About how many bytes are read and added at a time.
const BLOCK_BYTES: usize = 4 << 20;

/// Some steps of one episode.
struct Block {
    writer: u64,
    ends_episode: bool,
}

impl Shared {
    pub(crate) fn append(self: &Arc<Self>, other: &Arc<Self>) -> Result<()> {
        require(!Arc::ptr_eq(self, other), "append", "another replay", "this one")?;
        let Some(schema) = other.schema() else { return Ok(()) };
        let keys = Some(schema.spec().keys().paths());
        let reading = Reading::of_steps(schema, other.core().settings(), keys, &Stacks::default())?;
        let most_steps = BLOCK_BYTES.div_ceil(schema.row_bytes()) as u64;
        let plans = other.core().resolve(reading.lookup(), |index| blocks(index, most_steps))?;

        let mut plans = plans.into_iter().peekable();
        while let Some(&(_, Block { writer, .. })) = plans.peek() {
            let mut adder = Adder::for_copies(self)?;
            while let Some((mut plan, block)) = plans.next_if(|(_, block)| block.writer == writer) {
                if self.core().is_closed() {
                    return Err(Error::Closed);
                } else if Interrupt::current().is_some_and(|interrupt| interrupt.is_raised()) {
                    return Err(Error::Interrupted);
                }
                let steps = gather(other, &reading, &mut plan, Memory::StoreWherePossible)?
                    .with_new_rewards()?;
                drop(plan);
                adder.add_steps(Input::new(&steps))?;
                if block.ends_episode {
                    adder.end_episodes(&[true])?;
                }
            }
        }
        Ok(())
    }
}

/// All steps, writer by writer, in blocks that lie in one episode and one chunk.
fn blocks(index: &Index, most_steps: u64) -> Result<Vec<(Vec<Span>, Block)>> {
    let (timeline, mut blocks) = (index.timeline(), Vec::new());
    for lane in timeline.lanes() {
        let chunk_of = |row| timeline.location(timeline.slot(lane, row)).chunk;
        for mut episode in timeline.episodes(lane) {
            while !episode.is_empty() {
                // A chunk's first step may have its observation in the chunk before, and so goes alone.
                let is_alone = timeline.location(timeline.slot(lane, episode.start)).row == 0;
                let rows = episode.clone().take(if is_alone { 1 } else { most_steps as usize });
                let end = episode.start
                    + rows.take_while(|&row| chunk_of(row) == chunk_of(episode.start)).count()
                        as u64;
                let mut steps = Vec::new();
                timeline.push_spans(&mut steps, lane, episode.start..end)?;
                blocks.push((
                    steps,
                    Block { writer: timeline.writer_of(lane), ends_episode: end == episode.end },
                ));
                episode.start = end;
            }
        }
    }
    Ok(blocks)
}
