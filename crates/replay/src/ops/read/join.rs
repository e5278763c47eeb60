//! Joining the frames of each stack along an inner axis.
//!
//! Frames are gathered end to end, and then take turns. With a depth of 2 and runs of 2 bytes:
//!
//! ```text
//! gathered   a a b b   A A B B
//! joined     a a A A   b b B B
//! ```

use crate::config::Join;
use crate::error::Result;
use crate::mem::{self, copy};

pub(super) fn join_frames(stacks: &mut [u8], join: Join) -> Result<()> {
    let Join { depth, runs, run_bytes } = join;
    let mut frames = mem::filled(0, stacks.len().min(depth * runs * run_bytes))?;
    for stack in stacks.chunks_exact_mut(depth * runs * run_bytes) {
        frames.copy_from_slice(stack);
        // The usual stacks of grey and of colour images get loops of their own.
        match (depth, run_bytes) {
            (4, 1) => interleave::<4, 1>(stack, &frames),
            (3, 3) => interleave::<3, 3>(stack, &frames),
            (4, 3) => interleave::<4, 3>(stack, &frames),
            _ => interleave_any(stack, &frames, join),
        }
    }
    Ok(())
}

fn interleave<const DEPTH: usize, const RUN: usize>(stack: &mut [u8], frames: &[u8]) {
    let stack = stack.as_chunks_mut::<RUN>().0.as_chunks_mut::<DEPTH>().0;
    let (runs, frames) = (stack.len(), frames.as_chunks::<RUN>().0);
    let frames: [_; DEPTH] = std::array::from_fn(|frame| &frames[frame * runs..][..runs]);
    for run in 0..runs {
        stack[run] = std::array::from_fn(|frame| frames[frame][run]);
    }
}

fn interleave_any(stack: &mut [u8], frames: &[u8], Join { depth, runs, run_bytes }: Join) {
    for (number, frame) in frames.chunks_exact(runs * run_bytes).enumerate() {
        let field = copy::Field { offset: number * run_bytes, size: run_bytes };
        copy::column_into_rows(frame, runs, field, stack, depth * run_bytes);
    }
}
