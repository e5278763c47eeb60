//! Launching a kernel. `Args` mirrors `kernels/args.h`.
#![allow(unsafe_code)]

use std::ptr;

use cust::sys;

use super::driver::{Scratch, Stream, check, failed};
use super::layout::Layout;
use super::memory::SliceMut;
use super::plan::{BLOCK, Estimator, Plan};
use crate::error::{Error, Result};
use crate::float::Float;

/// The bytes of the widest access.
const VECTOR: usize = 16;

/// What an operation gives its kernel. Arrays are addresses, zero for one that it lacks.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Operands {
    pub(super) gamma: f64,
    pub(super) lambda: f64,
    pub(super) row_gammas: u64,
    pub(super) floats: [u64; 4],
    pub(super) flags: [u64; 2],
    pub(super) outputs: [u64; 2],
    pub(super) grad_gamma: u64,
}

#[repr(C)]
struct Args {
    rows: u64,
    steps: u64,
    operands: Operands,
    scratch: u64,
    log2_threads_per_row: u32,
    time_major: bool,
    backward: bool,
    aligned: bool,
}

/// Where a scan starts: at the last step, or at the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Backward,
    Forward,
}

impl Operands {
    /// Whether every line of every array starts on a vector's boundary.
    fn are_aligned<F>(&self, layout: Layout) -> bool {
        let steps_per_vector = VECTOR / size_of::<F>();
        let line = if layout.is_strided() { layout.rows } else { layout.steps };
        let mut floats = self.floats.iter().chain(&self.outputs);
        line.is_multiple_of(steps_per_vector)
            && floats.all(|address| address.is_multiple_of(VECTOR as u64))
            && self.flags.iter().all(|address| address.is_multiple_of(steps_per_vector as u64))
    }
}

impl Stream {
    /// Has all later operations take their scratch memory from `scratch`. They then allocate nothing
    /// and never wait, so a CUDA graph can capture them.
    ///
    /// [`Layout::scratch_len`] says how much is enough, and an operation that needs more is an
    /// error. What it holds does not matter. By default a stream allocates its own, as it is needed.
    pub fn use_scratch(&mut self, scratch: SliceMut<'static, f64>) {
        self.scratch = Some(Scratch::Borrowed(scratch));
    }

    /// Queues `estimator`. The addresses in `operands` must come from `Slice::address`, with the
    /// lengths that `layout` gives.
    pub(super) fn scan<F: Float>(
        &mut self,
        estimator: Estimator,
        direction: Direction,
        layout: Layout,
        operands: Operands,
    ) -> Result<()> {
        let _context = self.device.enter()?;
        if layout.len() == 0 {
            let rows = if operands.grad_gamma == 0 { 0 } else { layout.rows };
            // SAFETY: gamma's gradient has an `f64` for each row.
            return unsafe { self.clear(operands.grad_gamma, rows * size_of::<f64>()) };
        }
        let plan = Plan::new(layout, estimator, size_of::<F>());
        if plan.blocks > i32::MAX as usize {
            let expected = "a size that takes fewer than 2^31 blocks";
            return Err(Error::Range { argument: "layout", expected, got: plan.blocks as f64 });
        }
        let mut args = Args {
            rows: layout.rows as u64,
            steps: layout.steps as u64,
            operands,
            scratch: self.zeroed_scratch(plan.scratch_len)?,
            log2_threads_per_row: plan.threads_per_row.ilog2(),
            time_major: layout.is_strided(),
            backward: direction == Direction::Backward,
            aligned: operands.are_aligned::<F>(layout),
        };
        let name = format!("{}_f{}", estimator.name(), 8 * size_of::<F>());
        let kernel = self.device.module().get_function(name).map_err(failed("find a kernel"))?;
        let mut parameters = [(&raw mut args).cast()];
        let (kernel, parameters) = (kernel.to_raw(), parameters.as_mut_ptr());
        let (grid, block, extra) = (plan.blocks as u32, BLOCK as u32, ptr::null_mut());
        // SAFETY: every kernel takes one `Args`, which the driver copies, and stays inside arrays
        // of the lengths that were checked.
        check("launch a kernel", unsafe {
            sys::cuLaunchKernel(kernel, grid, 1, 1, block, 1, 1, 0, self.raw, parameters, extra)
        })
    }

    /// Queues the zeroing of `len` elements, and gives their first aligned address, or 0 for none.
    fn zeroed_scratch(&mut self, len: usize) -> Result<u64> {
        if len == 0 {
            return Ok(0);
        }
        let address = match &self.scratch {
            Some(Scratch::Borrowed(scratch)) => {
                scratch.0.take(len).address("scratch", len, self)?
            }
            Some(Scratch::Own(scratch)) if scratch.len() >= len => scratch.as_raw(),
            _ => {
                let grown = self.allocate(len.next_power_of_two())?;
                let address = grown.as_raw();
                self.scratch = Some(Scratch::Own(grown));
                address
            }
        };
        // SAFETY: the scratch memory is at least that long.
        unsafe { self.clear(address, len * size_of::<f64>())? };
        Ok(address.next_multiple_of(VECTOR as u64))
    }
}
