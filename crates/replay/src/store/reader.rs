//! Reading a segment's rows as they were added, whatever its codec and wherever it is.

use std::ops::Range;

use parking_lot::RwLockReadGuard;

use super::codec::{self, Decoder};
use super::segment::{Bytes, Segment};
use crate::error::Result;
use crate::format::Codec;
use crate::mem::{self, Ragged, RowEnds};

/// Reads rows of one group. Between reads it keeps the frames that later ones are decoded from, so
/// that a stack and its next stack cost one chain.
pub(crate) struct RowReader<'a> {
    stride: usize,
    /// Made for the first compressed segment, and with it the one whose frames it holds.
    decoder: Option<(Decoder, &'a Segment)>,
}

impl<'a> RowReader<'a> {
    pub(crate) fn new(stride: usize) -> Self {
        Self { stride, decoder: None }
    }

    /// Fills `out` with whole rows of `segment`, from row `first` on.
    pub(crate) fn read(
        &mut self,
        segment: &'a Segment,
        first: usize,
        out: &mut [u8],
    ) -> Result<()> {
        if segment.codec == Codec::Raw {
            return segment.read_bytes(first * self.stride, out);
        }
        let rows = first..first + out.len() / self.stride;
        let encoded = EncodedRows::needed_for(segment, rows.clone())?;
        let mut frames = rows.zip(out.chunks_exact_mut(self.stride));
        if segment.codec == Codec::Lz4 {
            return frames.try_for_each(|(row, out)| codec::decode_lz4_row(encoded.row(row), out));
        }
        let decoder = self.decoder_for(segment)?;
        for (row, out) in frames {
            let frame = decoder.frame(&|row| encoded.row(row), row);
            out.copy_from_slice(frame.ok_or_else(codec::undecodable)?);
        }
        Ok(())
    }

    fn decoder_for(&mut self, segment: &'a Segment) -> Result<&mut Decoder> {
        let (decoder, last_segment) = match &mut self.decoder {
            Some(made) => made,
            none => none.insert((codec::new_decoder(self.stride)?, segment)),
        };
        if !std::mem::replace(last_segment, segment).is_same_as(segment) {
            decoder.forget();
        }
        Ok(decoder)
    }
}

impl Segment {
    /// Fills `out` with the strings of `rows`.
    pub(crate) fn read_strings(&self, rows: Range<usize>, out: &mut [String]) -> Result<()> {
        let (encoded, per_row) =
            (EncodedRows::needed_for(self, rows.clone())?, out.len() / rows.len());
        rows.zip(out.chunks_exact_mut(per_row))
            .try_for_each(|(row, strings)| mem::decode_strings(encoded.row(row), strings))
    }

    /// A copy of one row as it was staged: decompressed, but with strings still encoded.
    pub(crate) fn copy_of_row(&self, row: usize, stride: usize) -> Result<Vec<u8>> {
        if self.codec == Codec::Strings {
            return self.copy_as_kept(row..row + 1, stride);
        }
        let mut bytes = mem::filled(0, stride)?;
        RowReader::new(stride).read(self, row, &mut bytes)?;
        Ok(bytes)
    }
}

/// Some rows of a segment that is not raw, in its codec.
enum EncodedRows<'a> {
    InMemory(RwLockReadGuard<'a, Ragged>),
    /// Two stretches of the file in its order, each with the byte that it starts at.
    FromFile(&'a RowEnds, [(usize, Vec<u8>); 2]),
}

impl<'a> EncodedRows<'a> {
    /// Those that it takes to decode `rows`.
    fn needed_for(segment: &'a Segment, rows: Range<usize>) -> Result<Self> {
        if let Bytes::Ragged(rows) = &segment.bytes {
            return Ok(Self::InMemory(rows.read()));
        }
        let ends = segment.file().and_then(|file| file.row_ends()).expect("it is not raw");
        let [first, second] = segment.rows_needed_for(rows).map(|rows| -> Result<_> {
            let start = ends.bytes_of(rows.clone()).start;
            Ok((start, if rows.is_empty() { Vec::new() } else { segment.copy_as_kept(rows, 0)? }))
        });
        Ok(Self::FromFile(ends, [first?, second?]))
    }

    #[inline]
    fn row(&self, row: usize) -> &[u8] {
        match self {
            Self::InMemory(rows) => rows.row(row),
            Self::FromFile(ends, [first, second]) => {
                let bytes = ends.bytes_of(row..row + 1);
                let (start, copy) = if bytes.start < second.0 { first } else { second };
                &copy[bytes.start - start..bytes.end - start]
            }
        }
    }
}
