//! Tables of 64-bit words as checkpoints hold them: little-endian, end to end.

pub(crate) fn encode(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().map(u64::to_le_bytes).collect::<Vec<_>>().into_flattened()
}

pub(crate) fn decode(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}
