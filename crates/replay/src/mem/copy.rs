//! Moving short values between columns, where they lie end to end, and rows, where they lie apart.

pub(crate) use stepwell_batch::internal::copy_short as short;

/// Whether `a` and `b` are equal, with no call of `memcmp` for the usual size of a small observation.
#[inline(always)]
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    match (a.len(), a.len() == b.len()) {
        (16..=32, true) => {
            a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk()
        }
        _ => a == b,
    }
}

/// Runs `work(size)`, in a copy of its own for each common size, in which that is a constant.
#[inline(always)]
fn with_constant_size(size: usize, work: impl FnOnce(usize)) {
    match size {
        1 => work(1),
        4 => work(4),
        8 => work(8),
        16 => work(16),
        _ => work(size),
    }
}

/// Where a column's value lies in each row.
#[derive(Clone, Copy, Default)]
pub(crate) struct Field {
    pub offset: usize,
    pub size: usize,
}

/// Fills `column` with the `field` of each of `rows`.
pub(crate) fn column_from_rows<'a>(
    column: &mut [u8],
    field: Field,
    rows: impl Iterator<Item = &'a [u8]>,
) {
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            let end = field.offset.checked_add(size).expect("the field is inside the row");
            for (target, row) in column.chunks_exact_mut(size).zip(rows) {
                short(target, &row[field.offset..end]);
            }
        },
    );
}

/// For each `(value, row, count)`, copies that many values of `column` to the `field` of as many of `rows`.
#[inline(always)]
pub(crate) fn column_into_rows(
    column: &[u8],
    field: Field,
    rows: &mut [u8],
    stride: usize,
    moves: impl Iterator<Item = (usize, usize, usize)>,
) {
    with_constant_size(
        field.size,
        #[inline(always)]
        |size| {
            for (value, row, count) in moves {
                let values = &column[value * size..(value + count) * size];
                let mut to = row * stride + field.offset;
                if size == stride {
                    short(&mut rows[to..to + values.len()], values);
                    continue;
                }
                for value in values.chunks_exact(size) {
                    short(&mut rows[to..to + size], value);
                    to += stride;
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_short_length_is_copied_whole() {
        let source: Vec<u8> = (1..=255).cycle().take(300).collect();
        for len in 0..=300 {
            let mut target = vec![0; len];
            super::short(&mut target, &source[..len]);
            assert_eq!(target, source[..len]);
        }
    }
}
