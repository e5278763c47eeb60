//! The [`batch!`](crate::batch!) macro and what it expands to. Nothing else here is public API.

use std::sync::OnceLock;

use crate::keys::KeyList;
use crate::{Batch, Keys, MAX_DEPTH, Tensor, Value};

/// Builds a [`Batch`] from literal keys.
///
/// A value is anything that converts to a [`Tensor`] (a scalar, string, array,
/// slice, `Vec` or ndarray), another `Batch`, or more pairs in braces. A key may
/// be a path. For keys known only at run time, see [`Batch::from_pairs`].
///
/// The keys are checked and sorted at compile time, and all batches from one call
/// site share them. A step of scalars and tiny arrays costs one allocation.
///
/// ```
/// use stepwell_batch::batch;
/// use stepwell_batch::ndarray::Array3;
///
/// let step = batch! {
///     "obs" => { "image" => Array3::<u8>::zeros((64, 64, 3)), "goal" => [0.5f32, 0.5] },
///     "reward" => 1.0f32,
///     "info/task" => "reach",
/// };
/// assert_eq!(step.keys().paths(), ["info/task", "obs/goal", "obs/image", "reward"]);
/// ```
///
/// A key that is malformed, repeated or below another does not compile:
///
/// ```compile_fail,E0080
/// stepwell_batch::batch! { "obs" => { "x" => 1 }, "obs/x" => 2 };
/// ```
#[macro_export]
macro_rules! batch {
    () => { $crate::Batch::new() };
    ($($pairs:tt)+) => { $crate::__batch!([] [] { $($pairs)+ }) };
}

/// Flattens nested pairs. Its input is the finished pairs, then a stack of
/// parents, each with the pairs that are left in it.
#[doc(hidden)]
#[macro_export]
macro_rules! __batch {
    ([$(($path:expr, $value:expr))*]) => {{
        const __BATCH_PATHS: &[&str] = &[$($path),*];
        static __BATCH_SITE: $crate::literal::Site = $crate::literal::Site::new(__BATCH_PATHS);
        let mut literal = $crate::literal::Literal::new(__BATCH_PATHS.len());
        $(literal.set(const { $crate::literal::position(__BATCH_PATHS, $path) }, $value);)*
        literal.finish(&__BATCH_SITE)
    }};
    ($done:tt $parents:tt {} $($stack:tt)*) => { $crate::__batch!($done $($stack)*) };
    ($done:tt [$($parent:literal)*]
        { $key:literal => { $first:tt => $($inner:tt)* } $(, $($rest:tt)*)? } $($stack:tt)*
    ) => {
        $crate::__batch!($done
            [$($parent)* $key] { $first => $($inner)* }
            [$($parent)*] { $($($rest)*)? } $($stack)*)
    };
    ($done:tt $parents:tt { $key:literal => {} $(, $($rest:tt)*)? } $($stack:tt)*) => {
        $crate::__batch!($done $parents { $key => $crate::Batch::new(), $($($rest)*)? } $($stack)*)
    };
    ([$($done:tt)*] [$($parent:literal)*]
        { $key:literal => $value:expr $(, $($rest:tt)*)? } $($stack:tt)*
    ) => {
        $crate::__batch!([$($done)* (::core::concat!($($parent, "/",)* $key), $value)]
            [$($parent)*] { $($($rest)*)? } $($stack)*)
    };
}

/// The keys of one call site.
#[derive(Debug)]
pub struct Site {
    paths: &'static [&'static str],
    list: OnceLock<KeyList>,
}

impl Site {
    /// Evaluated at compile time, where a panic is a compile error.
    pub const fn new(paths: &'static [&'static str]) -> Self {
        let mut i = 0;
        while i < paths.len() {
            let path = paths[i].as_bytes();
            assert!(
                is_well_formed(path),
                "a key of `batch!` is empty, has an empty part or is nested too deeply"
            );
            let mut j = 0;
            while j < paths.len() {
                assert!(
                    i == j || !is_within(paths[j].as_bytes(), path),
                    "a key of `batch!` occurs twice, or lies below another key"
                );
                j += 1;
            }
            i += 1;
        }
        Self { paths, list: OnceLock::new() }
    }

    #[inline]
    fn keys(&'static self) -> Keys {
        Keys::from_static(self.list.get_or_init(|| {
            let mut leaves: Vec<String> = self.paths.iter().map(|&path| path.to_owned()).collect();
            leaves.sort();
            KeyList::new(leaves, Vec::new())
        }))
    }
}

/// The position of `path` once `paths` are sorted.
pub const fn position(paths: &[&str], path: &str) -> usize {
    let path = path.as_bytes();
    let (mut i, mut smaller) = (0, 0);
    while i < paths.len() {
        let other = paths[i].as_bytes();
        let shared = shared_prefix(other, path);
        if shared < path.len() && (shared == other.len() || other[shared] < path[shared]) {
            smaller += 1;
        }
        i += 1;
    }
    smaller
}

const fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    while len < a.len() && len < b.len() && a[len] == b[len] {
        len += 1;
    }
    len
}

const fn is_within(path: &[u8], parent: &[u8]) -> bool {
    shared_prefix(path, parent) == parent.len()
        && (path.len() == parent.len() || path[parent.len()] == b'/')
}

const fn is_well_formed(path: &[u8]) -> bool {
    let (mut i, mut depth, mut previous) = (0, 1, b'/');
    while i < path.len() {
        if path[i] == b'/' {
            if previous == b'/' {
                return false;
            }
            depth += 1;
        }
        previous = path[i];
        i += 1;
    }
    previous != b'/' && depth <= MAX_DEPTH
}

/// The values of one evaluation.
#[derive(Debug)]
pub struct Literal {
    /// Sorted by path. The slot of a child keeps its placeholder.
    tensors: Vec<Tensor>,
    children: Vec<(usize, Batch)>,
}

impl Literal {
    #[inline(always)]
    pub fn new(len: usize) -> Self {
        let tensors = (0..len).map(|_| Tensor::from(false)).collect();
        Self { tensors, children: Vec::new() }
    }

    #[inline(always)]
    pub fn set(&mut self, position: usize, value: impl Into<Value>) {
        match value.into() {
            // The placeholder owns nothing, so there is no need to drop it.
            Value::Tensor(tensor) => {
                std::mem::forget(std::mem::replace(&mut self.tensors[position], tensor))
            }
            Value::Batch(child) => self.children.push((position, child)),
        }
    }

    #[inline(always)]
    pub fn finish(self, site: &'static Site) -> Batch {
        match self.children.is_empty() {
            true => Batch::from_parts(site.keys(), self.tensors).expect("one tensor a key"),
            false => graft(&site.keys(), self.tensors, self.children),
        }
    }
}

/// No key lies below another, so the children's paths cannot clash.
fn graft(keys: &Keys, tensors: Vec<Tensor>, children: Vec<(usize, Batch)>) -> Batch {
    let mut values: Vec<Value> = tensors.into_iter().map(Value::Tensor).collect();
    for (position, child) in children {
        values[position] = Value::Batch(child);
    }
    let mut entries = Vec::new();
    for (path, value) in keys.paths().iter().zip(values) {
        value.flatten_into(path.clone(), &mut entries);
    }
    Batch::from_tree(entries)
}
