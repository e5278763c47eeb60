//! Copying runs of one group's rows out of a plan's chunks.

use super::buffer::Buffer;
use crate::core::Plan;
use crate::error::Result;
use crate::id::Run;
use crate::mem::copy::{self, FetchedRows, Field};
use crate::mem::{self, uncached};
use crate::schema::Schema;
use crate::store::{RowReader, Segment, Segments};
use crate::sync::run_on_threads;

/// A copy has to be this long for each thread before starting one pays.
const BYTES_PER_THREAD: usize = 1 << 20;

/// About so many bytes of the coming runs are on their way from memory while one is copied.
const BYTES_FETCHED_AHEAD: usize = 2048;

pub(super) struct GroupRows<'a> {
    chunks: &'a [Segments],
    /// Each chunk's rows, or nothing where they have to be locked, decoded or read.
    in_place: Vec<&'a [u8]>,
    group: usize,
    stride: usize,
    is_uncached: bool,
}

impl<'a> GroupRows<'a> {
    pub(super) fn new(schema: &Schema, plan: &'a Plan, group: usize, is_large_batch: bool) -> Self {
        let (chunks, layout) = (plan.chunks(), &schema.groups()[group]);
        let in_place =
            chunks.iter().map(|chunk| chunk[group].in_place().unwrap_or_default()).collect();
        // Rows that columns share are read again at once, to be split.
        let is_uncached = is_large_batch && layout.members().len() == 1;
        Self { chunks, in_place, group, stride: layout.stride(), is_uncached }
    }

    /// Padding has none.
    fn segment(&self, run: Run) -> Option<&'a Segment> {
        self.chunks.get(run.chunk as usize).map(|chunk| &chunk[self.group])
    }

    #[inline(always)]
    fn rows_in_place(&self, run: Run) -> Option<&'a [u8]> {
        let start = run.row as usize * self.stride;
        self.in_place.get(run.chunk as usize)?.get(start..start + run.len as usize * self.stride)
    }

    /// Goes through `runs`, and has the processor fetch the starts of those that come next.
    #[inline(always)]
    fn fetching_ahead(&self, runs: &[Run]) -> impl Iterator<Item = Run> {
        let run_bytes = runs.first().map_or(0, |run| run.len as usize * self.stride);
        let mut upcoming = runs.iter().map(|&run| self.rows_in_place(run).unwrap_or_default());
        let ahead = (BYTES_FETCHED_AHEAD / run_bytes.max(64)).max(1);
        upcoming.by_ref().take(ahead).for_each(mem::prefetch_start);
        runs.iter()
            .copied()
            .inspect(move |_| mem::prefetch_start(upcoming.next().unwrap_or_default()))
    }

    pub(super) fn start_reading(&self, runs: &[Run]) {
        for &run in runs {
            self.segment(run).inspect(|segment| segment.start_reading(run.rows(), self.stride));
        }
    }

    pub(super) fn copy_on_threads(
        &self,
        threads: usize,
        runs: &[Run],
        mut out: &mut [u8],
    ) -> Result<()> {
        let threads = threads.min(out.len() / BYTES_PER_THREAD);
        if threads <= 1 {
            return self.copy(runs, out);
        }
        let tasks = runs.chunks(runs.len().div_ceil(8 * threads)).map(|runs| {
            let rows: usize = runs.iter().map(|run| run.len as usize).sum();
            let out = out.split_off_mut(..rows * self.stride).expect("the runs fill the output");
            move || self.copy(runs, out)
        });
        run_on_threads(threads, tasks)
    }

    fn copy(&self, runs: &[Run], mut out: &mut [u8]) -> Result<()> {
        let reader = &mut RowReader::new(self.stride);
        for run in self.fetching_ahead(runs) {
            let target = out.split_off_mut(..run.len as usize * self.stride);
            self.copy_run(reader, run, target.expect("the runs fill the output"))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn copy_run(&self, reader: &mut RowReader<'a>, run: Run, target: &mut [u8]) -> Result<()> {
        let is_cached = !self.is_uncached || target.len() < uncached::SHORTEST;
        if let Some(rows) = self.rows_in_place(run).filter(|_| is_cached) {
            copy::short(target, rows);
            return Ok(());
        }
        match self.segment(run).map(|segment| (segment, segment.log())) {
            None => target.fill(0),
            Some((_, Some(log))) if self.is_uncached => {
                let bytes = run.rows().start * self.stride..run.rows().end * self.stride;
                log.read(|rows| uncached::copy(target, &rows[bytes]));
            }
            Some((segment, _)) => reader.read(segment, run.row as usize, target)?,
        }
        Ok(())
    }

    /// Fills two outputs by turns, such as an observation's stack and the next one's. Their rows lie
    /// together in the store, and those that they share are decoded, or read from disk, once.
    pub(super) fn copy_by_turns(
        &self,
        [(first_runs, first), (second_runs, second)]: [(&[Run], &mut [u8]); 2],
    ) -> Result<()> {
        let reader = &mut RowReader::new(self.stride);
        let bytes = |rows: u32| rows as usize * self.stride;
        let (mut first_runs, mut first_end, mut second_end) =
            (self.fetching_ahead(first_runs), 0, 0);
        // The run that `first` ends with so far.
        let mut latest = Run::padding(0);
        for run in self.fetching_ahead(second_runs) {
            let target = &mut second[second_end..][..bytes(run.len)];
            second_end += target.len();
            while first_end < second_end
                && let Some(own) = first_runs.next()
            {
                self.copy_run(reader, own, &mut first[first_end..][..bytes(own.len)])?;
                (first_end, latest) = (first_end + bytes(own.len), own);
            }
            let common = run.row.max(latest.row)..(run.row + run.len).min(latest.row + latest.len);
            let is_costly = || self.segment(run).is_some_and(|segment| segment.log().is_none());
            if run.chunk != latest.chunk || common.is_empty() || !is_costly() {
                self.copy_run(reader, run, target)?;
                continue;
            }
            let (before, rest) = target.split_at_mut(bytes(common.start - run.row));
            let (shared, after) = rest.split_at_mut(bytes(common.end - common.start));
            shared.copy_from_slice(
                &first[first_end - bytes(latest.row + latest.len - common.start)..][..shared.len()],
            );
            for (row, target) in [(run.row, before), (common.end, after)] {
                if !target.is_empty() {
                    self.copy_run(
                        reader,
                        Run { row, len: (target.len() / self.stride) as u32, ..run },
                        target,
                    )?;
                }
            }
        }
        self.copy(&Vec::from_iter(first_runs), &mut first[first_end..])
    }

    pub(super) fn copy_strings(&self, runs: &[Run], mut strings: &mut [String]) -> Result<()> {
        let per_row = strings.len() / runs.iter().map(|run| run.len as usize).sum::<usize>().max(1);
        for &run in runs {
            let target = strings
                .split_off_mut(..run.len as usize * per_row)
                .expect("the runs fill the output");
            self.segment(run).map_or(Ok(()), |segment| segment.read_strings(run.rows(), target))?;
        }
        Ok(())
    }

    /// Fills each of `outputs` from its field of the rows, which small columns share.
    pub(super) fn split_into_columns(
        &self,
        runs: &[Run],
        outputs: &[(usize, Field)],
        buffers: &mut [Buffer<'_>],
    ) -> Result<()> {
        let (mut rows, mut done) = (FetchedRows::new(self.stride), 0);
        for runs in runs.chunks(FetchedRows::MOST) {
            if rows.fetch(&self.in_place, runs) {
                for &(output, field) in outputs {
                    rows.copy_field(field, &mut buffers[output].bytes()[done * field.size..]);
                }
                done += runs.len();
                continue;
            }
            self.for_each_run(runs, |rows, count| {
                for &(output, field) in outputs {
                    let column = &mut buffers[output].bytes()[done * field.size..];
                    copy::rows_into_column(rows, count, self.stride, field, column);
                }
                done += count;
            })?;
        }
        Ok(())
    }

    /// Hands over the rows of each run, and their count: in the store, or as a copy where they are padding or on disk.
    fn for_each_run(&self, runs: &[Run], mut visit: impl FnMut(&[u8], usize)) -> Result<()> {
        let (reader, mut copy) = (&mut RowReader::new(self.stride), Vec::new());
        for run in self.fetching_ahead(runs) {
            if let Some(rows) = self.rows_in_place(run) {
                visit(rows, run.len as usize);
                continue;
            }
            let len = run.len as usize * self.stride;
            if copy.len() < len {
                copy = mem::filled(0, len)?;
            }
            self.copy_run(reader, run, &mut copy[..len])?;
            visit(&copy[..len], run.len as usize);
        }
        Ok(())
    }
}
