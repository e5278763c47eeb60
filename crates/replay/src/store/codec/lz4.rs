//! Decoding LZ4 blocks.
//!
//! lz4_flex writes the blocks, but decodes a match that overlaps its own output one byte at a time.
//! Images are mostly such matches, and copying them in wide runs decodes Atari frames about three
//! times as fast.

/// Short literals and matches are copied as this many bytes; later ones overwrite the excess.
const WIDE: usize = 16;

/// For each short period: the number that repeats it when multiplied, and the bytes of the whole
/// periods in one wide copy.
const REPEATS: [(u128, usize); WIDE] = {
    let (mut table, mut period) = ([(0, 0); WIDE], 1);
    while period < WIDE {
        let (mut ones, mut byte) = (0, 0);
        while byte < WIDE {
            ones |= 1 << (8 * byte);
            byte += period;
        }
        table[period] = (ones, WIDE - WIDE % period);
        period += 1;
    }
    table
};

/// Decodes `block`, which must fill `out` exactly.
pub(super) fn decode(block: &[u8], out: &mut [u8]) -> Option<()> {
    (decode_within(block, out)? == out.len()).then_some(())
}

/// Decodes `block` into the start of `out`, and returns its length. May change the rest too.
pub(super) fn decode_within(mut block: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        let token = *block.split_off_first()?;
        let literals = length(token >> 4, &mut block)?;
        match (block.first_chunk::<WIDE>(), out.get_mut(at..)?.first_chunk_mut::<WIDE>()) {
            (Some(source), Some(target)) if literals <= WIDE => *target = *source,
            _ => out[at..].get_mut(..literals)?.copy_from_slice(block.get(..literals)?),
        }
        (at, block) = (at + literals, &block[literals..]);
        let Some((offset, rest)) = block.split_first_chunk() else {
            return block.is_empty().then_some(at);
        };
        block = rest;
        let offset = usize::from(u16::from_le_bytes(*offset));
        let (from, len) =
            (at.checked_sub(offset).filter(|_| offset > 0)?, length(token & 15, &mut block)? + 4);
        let end = at.checked_add(len).filter(|&end| end <= out.len())?;
        if len <= 2 * WIDE && offset >= WIDE && at + 2 * WIDE <= out.len() {
            out.copy_within(from..from + WIDE, at);
            out.copy_within(from + WIDE..from + 2 * WIDE, at + WIDE);
        } else if offset < WIDE && end + WIDE <= out.len() {
            let period =
                u128::from_le_bytes(*out[from..].first_chunk()?) & ((1 << (8 * offset)) - 1);
            let (ones, whole_periods) = REPEATS[offset];
            let pattern = period.wrapping_mul(ones).to_le_bytes();
            while at < end {
                *out[at..].first_chunk_mut()? = pattern;
                at += whole_periods;
            }
        } else {
            // Each copy doubles the whole periods that the next can take.
            while at < end {
                let run = (at - from).min(end - at);
                out.copy_within(from..from + run, at);
                at += run;
            }
        }
        at = end;
    }
}

/// A length whose four bits in the token may be continued by bytes.
#[inline(always)]
fn length(bits: u8, block: &mut &[u8]) -> Option<usize> {
    let (mut length, mut more) = (usize::from(bits), bits == 15);
    while more {
        let byte = *block.split_off_first()?;
        (length, more) = (length.checked_add(byte.into())?, byte == 255);
    }
    Some(length)
}

#[cfg(test)]
mod tests {
    use stepwell_streams::Rng;

    use super::decode;

    /// Noise mixed with repeats of every period and length.
    fn sample(rng: &mut Rng) -> Vec<u8> {
        let mut data = vec![rng.u64() as u8];
        for _ in 0..rng.below(12) {
            let (longest, farthest) = (1 << rng.below(10), 1 << rng.below(8));
            let (len, period) = (rng.below(longest), 1 + rng.below(farthest) as usize);
            let repeats = rng.below(3) > 0 && period <= data.len();
            for _ in 0..len {
                data.push(if repeats { data[data.len() - period] } else { rng.u64() as u8 });
            }
        }
        data
    }

    #[test]
    fn blocks_decode_to_what_was_compressed_and_to_no_other_length() {
        for case in 0..3000 {
            let data = sample(&mut Rng::new(1, case));
            let (block, mut out) = (lz4_flex::block::compress(&data), vec![0xAA; data.len() + 1]);
            assert_eq!(decode(&block, &mut out), None);
            assert_eq!(decode(&block, &mut out[..data.len() - 1]), None);
            out.fill(0xAA);
            assert_eq!(decode(&block, &mut out[..data.len()]), Some(()));
            assert_eq!(out[..data.len()], data);
        }
    }

    #[test]
    fn a_damaged_block_is_refused_or_decoded_as_lz4_flex_does() {
        for case in 0..3000 {
            let mut rng = Rng::new(2, case);
            let data = sample(&mut rng);
            let mut block = lz4_flex::block::compress(&data);
            let (at, mut out) = (rng.below(block.len() as u64) as usize, vec![0; data.len()]);
            assert_eq!(decode(&block[..at], &mut out), None);
            block[at] = rng.u64() as u8;
            if decode(&block, &mut out).is_some() {
                assert_eq!(lz4_flex::block::decompress(&block, data.len()).unwrap(), out);
            }
        }
    }
}
