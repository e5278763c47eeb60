//! The bytes in which a frame differs from another.
//!
//! A patch is a list of *runs*. Each says how many bytes to leave alone and how many to replace, and
//! then has the new ones. From `aaaaaaaaaa` to `aabcaaaada` it is "skip 2, write `bc`; skip 4, write
//! `d`". Runs are short, so that applying one is a masked store with no branch on its length.

/// A run starts with a little-endian `u16`: its skip above these bits, and its length less one in them.
const LENGTH_BITS: u32 = 4;
const LONGEST_RUN: usize = 1 << LENGTH_BITS;
const LONGEST_SKIP: usize = (u16::MAX >> LENGTH_BITS) as usize;

/// For each length less one, ones in that many low bytes.
const MASKS: [u128; LONGEST_RUN] = {
    let (mut masks, mut index) = ([0; LONGEST_RUN], 0);
    while index < LONGEST_RUN {
        masks[index] = u128::MAX >> (8 * (LONGEST_RUN - 1 - index));
        index += 1;
    }
    masks
};

/// Appends to `patch` what turns `old` into `new`, which is as long. Gives up, with `None`, if
/// `patch` would become as long as they are.
pub(super) fn encode(old: &[u8], new: &[u8], patch: &mut Vec<u8>) -> Option<()> {
    let mut done = 0;
    while let Some(mut skip) = first_difference(&old[done..], &new[done..]) {
        // A longer gap is bridged by runs that write a byte which has not changed.
        while skip > LONGEST_SKIP {
            push_run(patch, LONGEST_SKIP, 1, window(&new[done + LONGEST_SKIP..]));
            done += LONGEST_SKIP + 1;
            skip -= LONGEST_SKIP + 1;
        }
        done += skip;
        let bytes = window(&new[done..]);
        let length = run_length(bytes ^ window(&old[done..]));
        push_run(patch, skip, length, bytes);
        done += length;
        if patch.len() >= new.len() {
            return None;
        }
    }
    Some(())
}

/// Applies `patch` to `frame`. `None` if it is cut short or reaches past the frame.
pub(super) fn apply(mut patch: &[u8], mut frame: &mut [u8]) -> Option<()> {
    while let Some((header, bytes)) = patch.split_first_chunk() {
        let header = usize::from(u16::from_le_bytes(*header));
        let (skip, length) = (header >> LENGTH_BITS, header % LONGEST_RUN + 1);
        frame = frame.get_mut(skip..)?;
        if let (Some(new), Some(old)) = (bytes.first_chunk(), frame.first_chunk_mut()) {
            let mask = MASKS[length - 1];
            let merged = u128::from_le_bytes(*new) & mask | u128::from_le_bytes(*old) & !mask;
            *old = merged.to_le_bytes();
        } else {
            frame.get_mut(..length)?.copy_from_slice(bytes.get(..length)?);
        }
        (patch, frame) = (&bytes[length..], &mut frame[length..]);
    }
    patch.is_empty().then_some(())
}

#[inline]
fn push_run(patch: &mut Vec<u8>, skip: usize, length: usize, bytes: u128) {
    let header = (skip << LENGTH_BITS | (length - 1)) as u16;
    patch.extend_from_slice(&header.to_le_bytes());
    // A copy of a fixed size and a cut are quicker than a copy of `length` bytes.
    patch.extend_from_slice(&bytes.to_le_bytes());
    patch.truncate(patch.len() - (LONGEST_RUN - length));
}

/// The bytes that one run can reach, with zeros past the end.
#[inline]
fn window(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(whole) => u128::from_le_bytes(*whole),
        None => bytes.iter().rfold(0, |window, &byte| window << 8 | u128::from(byte)),
    }
}

#[inline]
fn first_difference(old: &[u8], new: &[u8]) -> Option<usize> {
    let windows = old.as_chunks::<LONGEST_RUN>().0.iter().zip(new.as_chunks().0);
    let equal = LONGEST_RUN * windows.take_while(|(old, new)| old == new).count();
    let changes = window(&old[equal..]) ^ window(&new[equal..]);
    (changes != 0).then(|| equal + changes.trailing_zeros() as usize / 8)
}

/// The bytes of `changes` before the first three zeros in a row, which cost more than a new run.
#[inline]
fn run_length(changes: u128) -> usize {
    const ONES: u128 = u128::MAX / 255;
    let ahead = changes | changes >> 8 | changes >> 16;
    // Subtracting one sets the top bit of the lowest zero byte, and newly sets none below it.
    let zeros = ahead.wrapping_sub(ONES) & !ahead & ONES << 7;
    zeros.trailing_zeros() as usize / 8
}
