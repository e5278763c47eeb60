//! Copying to memory that nothing will read soon.
//!
//! An ordinary store first fetches the line that it overwrites, and pushes another out of the
//! cache. A non-temporal one does neither. `memcpy` uses those only for many megabytes at once.
#![allow(unsafe_code)]

use std::sync::LazyLock;

/// A batch this large has left the fast caches by the time that it is read. On AMD's processors the last level is
/// one of those, while on Intel's servers it is hardly faster than memory.
pub(crate) static LARGE_BATCH: LazyLock<usize> =
    LazyLock::new(|| if is_made_by_amd() { 32 << 20 } else { 8 << 20 });
/// A shorter copy does not repay the wait for its stores to land.
pub(crate) const SHORTEST: usize = 2048;

/// Whether the processor's vendor is `AuthenticAMD`.
fn is_made_by_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// As `copy_from_slice`, past the caches where the processor can and the copy is long enough.
#[inline]
pub(crate) fn copy(target: &mut [u8], source: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if source.len() >= SHORTEST {
        return by_lines(target, source);
    }
    target.copy_from_slice(source);
}

#[cfg(target_arch = "x86_64")]
fn by_lines(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{
        __m128i, _MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128,
    };
    const LINE: usize = 64;
    const AHEAD: isize = 2048;
    const PAGE: usize = 4096;

    assert_eq!(target.len(), source.len());
    // A load waits for an earlier store to the same place in any page, and these stores are slow to land. Going
    // forward, every load would wait where the target lies a little further into its page, as NumPy's arrays do.
    let lead = target.as_ptr().addr().wrapping_sub(source.as_ptr().addr()) % PAGE;
    let goes_backward = (1..2 * LINE).contains(&lead);
    let skip = target.as_ptr().addr().wrapping_neg() % LINE;
    let ((head, target), (first, source)) = (target.split_at_mut(skip), source.split_at(skip));
    let ((lines, tail), (middle, last)) =
        (target.as_chunks_mut::<LINE>(), source.as_chunks::<LINE>());
    let copy_line = |to: &mut [u8; LINE], from: &[u8; LINE], ahead: isize| {
        let (to, from) = (to.as_mut_ptr().cast::<__m128i>(), from.as_ptr().cast::<__m128i>());
        // SAFETY: every x86-64 processor has these instructions, and a prefetch never faults. Each load
        // and store lies in its line, and the target's lines are aligned. The fence below orders the stores
        // before any later access to them, by this thread or by one that it publishes them to.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(from.wrapping_byte_offset(ahead).cast());
            let parts = [0, 1, 2, 3].map(|part| (to.add(part), _mm_loadu_si128(from.add(part))));
            parts.into_iter().for_each(|(to, part)| _mm_stream_si128(to, part));
        }
    };
    let pairs = lines.iter_mut().zip(middle);
    if goes_backward {
        pairs.rev().for_each(|(to, from)| copy_line(to, from, -AHEAD));
    } else {
        pairs.for_each(|(to, from)| copy_line(to, from, AHEAD));
    }
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _mm_sfence() };
    head.copy_from_slice(first);
    tail.copy_from_slice(last);
}

#[cfg(test)]
mod tests {
    use super::{SHORTEST, copy};

    #[test]
    fn every_alignment_is_copied_whole_and_no_further() {
        let source = Vec::from_iter((0..SHORTEST + 200).map(|at| (at % 251 + 1) as u8));
        for start in 0..=64 {
            for len in SHORTEST - 1..=SHORTEST + 64 {
                let (mut target, source) = (vec![0; source.len()], &source[start % 7..][..len]);
                let mut expected = target.clone();
                expected[start..][..len].copy_from_slice(source);
                copy(&mut target[start..][..len], source);
                assert!(target == expected, "{len} bytes at {start}");
            }
        }
    }

    #[test]
    fn a_target_a_little_further_into_its_page_is_copied_whole() {
        for lead in 0..200 {
            let mut bytes = Vec::from_iter((0..8192).map(|at| (at % 251) as u8));
            let (source, target) = bytes.split_at_mut(4096 + lead);
            copy(&mut target[..3000], &source[..3000]);
            assert!(target[..3000] == source[..3000], "{lead} bytes further");
        }
    }
}
