//! Copying to memory that nothing will read soon.
//!
//! An ordinary store first fetches the line that it overwrites, and pushes another out of the
//! cache. A non-temporal one does neither. `memcpy` uses those only for many megabytes at once.
#![allow(unsafe_code)]

/// A batch this large has left the nearer caches by the time that it is read.
pub(crate) const LARGE_BATCH: usize = 8 << 20;
/// A shorter copy does not repay the wait for its stores to land.
pub(crate) const SHORTEST: usize = 2048;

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
    const AHEAD: usize = 2048;

    assert_eq!(target.len(), source.len());
    let skip = target.as_ptr().addr().wrapping_neg() % LINE;
    let ((head, target), (first, source)) = (target.split_at_mut(skip), source.split_at(skip));
    let ((lines, tail), (middle, last)) =
        (target.as_chunks_mut::<LINE>(), source.as_chunks::<LINE>());
    // SAFETY: every x86-64 processor has these instructions, and a prefetch never faults. Each load
    // and store lies in its line, and the target's lines are aligned. The fence orders the stores
    // before any later access to them, by this thread or by one that it publishes them to.
    unsafe {
        for (to, from) in lines.iter_mut().zip(middle) {
            _mm_prefetch::<_MM_HINT_T0>(from.as_ptr().wrapping_add(AHEAD).cast());
            let (to, from) = (to.as_mut_ptr().cast::<__m128i>(), from.as_ptr().cast::<__m128i>());
            for part in 0..LINE / size_of::<__m128i>() {
                _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part)));
            }
        }
        _mm_sfence();
    }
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
}
