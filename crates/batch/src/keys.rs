//! The key list that batches of one structure share.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Error, ErrorKind, MAX_DEPTH, Result};

/// The paths of a batch: those of its tensors, and those of its empty children.
///
/// Both lists are sorted as strings, so the order never depends on how a batch
/// was built. Cloning is cheap, and batches derived from one another share one
/// list, which makes `==` a comparison of pointers.
///
/// ```
/// use stepwell_batch::{Batch, Tensor, batch};
///
/// let step = batch! { "reward" => 1.0f32, "obs" => { "x" => 0 }, "info" => {} };
/// assert_eq!(step.keys().paths(), ["obs/x", "reward"]);
/// assert_eq!(step.keys().reserved(), ["info"]);
///
/// let tensors = vec![Tensor::from(5), Tensor::from(0.5f32)];
/// let next = Batch::from_parts(step.keys().clone(), tensors)?;
/// assert_eq!(next.scalar::<i32>("obs/x")?, 5);
/// # Ok::<(), stepwell_batch::Error>(())
/// ```
#[derive(Clone)]
pub struct Keys(Handle);

#[derive(Clone)]
enum Handle {
    /// The list of a `batch!` call site. Threads clone it without contending for a count.
    Static(&'static KeyList),
    Shared(Arc<KeyList>),
}

/// The most paths that a *short* list has, as that of nearly every batch is.
const SHORT_LIST: usize = 16;

/// No path occurs twice in these lists, or lies below another.
#[derive(Clone, Debug)]
pub(crate) struct KeyList {
    leaves: Vec<String>,
    reserved: Vec<String>,
    /// The position that was first removed from this list while it was shared, and what that left.
    /// A loop that takes one key out of each batch then copies no paths.
    first_removal: OnceLock<(usize, Arc<KeyList>)>,
}

impl KeyList {
    pub(crate) const fn new(leaves: Vec<String>, reserved: Vec<String>) -> Self {
        Self { leaves, reserved, first_removal: OnceLock::new() }
    }

    /// The list without one tensor, if that is remembered or can be. A long list remembers nothing,
    /// since taking it apart would leave a copy behind for each key.
    #[inline]
    fn without(&self, position: usize) -> Option<&Arc<Self>> {
        if self.leaves.len() > SHORT_LIST {
            return None;
        }
        let (removed, rest) = self.first_removal.get_or_init(|| {
            let leaves = [&self.leaves[..position], &self.leaves[position + 1..]].concat();
            (position, Arc::new(Self::new(leaves, self.reserved.clone())))
        });
        (*removed == position).then_some(rest)
    }
}

/// A path with its leaf, or with `None` for an empty child.
pub(crate) type Entry<T> = (String, Option<T>);

impl Keys {
    /// The keys of a batch with a tensor at each of `paths`, which are sorted here.
    pub fn new(paths: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let entries = paths.into_iter().map(|path| (path.into(), Some(())));
        Ok(Self::sort(entries.collect())?.0)
    }

    #[inline]
    pub(crate) const fn from_static(list: &'static KeyList) -> Self {
        Self(Handle::Static(list))
    }

    /// Checks the paths and sorts the leaves into their order.
    pub(crate) fn sort<T>(entries: Vec<Entry<T>>) -> Result<(Self, Vec<T>)> {
        entries.iter().try_for_each(|(path, _)| check_path(path))?;
        Self::sort_valid(entries)
    }

    /// As `sort`, for paths that are each known to be well formed.
    ///
    /// An empty child merges with any other child of its name.
    pub(crate) fn sort_valid<T>(mut entries: Vec<Entry<T>>) -> Result<(Self, Vec<T>)> {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut leaves, mut values) = (Vec::new(), Vec::with_capacity(entries.len()));
        let mut reserved = Vec::new();
        for (path, value) in entries {
            match value {
                Some(value) => {
                    leaves.push(path);
                    values.push(value);
                }
                None => reserved.push(path),
            }
        }
        reserved.dedup();
        let has_entries =
            |path| !below(&leaves, path).is_empty() || !below(&reserved, path).is_empty();
        for (i, path) in leaves.iter().enumerate() {
            if leaves.get(i + 1) == Some(path) {
                return Err(ErrorKind::DuplicateKey.at(path));
            }
            if has_entries(path) || reserved.binary_search(path).is_ok() {
                return Err(ErrorKind::NotABatch.at(path));
            }
        }
        let reserved = reserved.iter().filter(|path| !has_entries(path)).cloned().collect();
        Ok((Self(Handle::Shared(Arc::new(KeyList::new(leaves, reserved)))), values))
    }

    #[inline]
    fn list(&self) -> &KeyList {
        match &self.0 {
            Handle::Static(list) => list,
            Handle::Shared(list) => list,
        }
    }

    /// The list, to be changed. It is copied first if it is shared.
    fn list_mut(&mut self) -> &mut KeyList {
        if let Handle::Static(list) = self.0 {
            self.0 = Handle::Shared(Arc::new(list.clone()));
        }
        let Handle::Shared(list) = &mut self.0 else { unreachable!("it was just replaced") };
        let list = Arc::make_mut(list);
        list.first_removal.take();
        list
    }

    /// Takes out the path of one tensor.
    pub(crate) fn remove(&mut self, position: usize) {
        let remembered = match &self.0 {
            Handle::Static(list) => list.without(position).map(|rest| Handle::Static(rest)),
            Handle::Shared(list) if Arc::strong_count(list) == 1 => None,
            Handle::Shared(list) => list.without(position).cloned().map(Handle::Shared),
        };
        match remembered {
            Some(rest) => self.0 = rest,
            None => _ = self.list_mut().leaves.remove(position),
        }
    }

    /// Puts the keys of `child` below `path`, or for `None` one tensor at `path`, in place of whatever
    /// was there. Returns the positions of the tensors that went, and then that of the first new one.
    pub(crate) fn replace(
        &mut self,
        path: &str,
        child: Option<&Keys>,
    ) -> Result<(Range<usize>, usize)> {
        let below_path =
            |paths: &[String]| Vec::from_iter(paths.iter().map(|rest| [path, "/", rest].concat()));
        let (leaves, reserved) = match child {
            None => (vec![path.to_owned()], Vec::new()),
            Some(child) if child.is_keyless() => (Vec::new(), vec![path.to_owned()]),
            Some(child) => (below_path(child.paths()), below_path(child.reserved())),
        };
        leaves.iter().chain(&reserved).try_for_each(|path| check_path(path))?;
        let mut parents = path.match_indices('/').map(|(end, _)| &path[..end]);
        if let Some(tensor) = parents.find(|parent| self.position(parent).is_some()) {
            return Err(ErrorKind::NotABatch.at(tensor));
        }

        let gone = self.position(path).map_or_else(|| below(self.paths(), path), |at| at..at + 1);
        let list = self.list_mut();
        list.leaves.drain(gone.clone());
        let first = list.leaves.partition_point(|known| Some(known) < leaves.first());
        list.leaves.splice(first..first, leaves);
        // An empty child above `path` is empty no longer.
        list.reserved.retain(|known| relative(known, path).or(relative(path, known)).is_none());
        list.reserved.extend(reserved);
        list.reserved.sort();
        Ok((gone, first))
    }

    /// The paths of the tensors, sorted.
    #[inline]
    pub fn paths(&self) -> &[String] {
        &self.list().leaves
    }

    /// The paths of the children that have no keys, sorted.
    #[inline]
    pub fn reserved(&self) -> &[String] {
        &self.list().reserved
    }

    /// The number of tensors.
    #[inline]
    pub fn len(&self) -> usize {
        self.paths().len()
    }

    /// Whether there are no tensors. There may still be empty children.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.paths().is_empty()
    }

    /// The position of the tensor at `path`.
    #[inline]
    pub fn position(&self, path: &str) -> Option<usize> {
        self.short_position(path).or_else(|| self.search(path))
    }

    /// The position of a short path in a short list. It makes no call, so it is worth inlining.
    #[inline]
    fn short_position(&self, path: &str) -> Option<usize> {
        let paths = Some(self.paths()).filter(|paths| paths.len() <= SHORT_LIST)?;
        match path.len() {
            2..4 => position_by_ends::<2>(paths, path),
            4..8 => position_by_ends::<4>(paths, path),
            8..=16 => position_by_ends::<8>(paths, path),
            _ => None,
        }
    }

    #[inline(never)]
    fn search(&self, path: &str) -> Option<usize> {
        let paths = self.paths();
        // Equality rejects most paths by their length, which beats ordering them.
        match paths.len() {
            ..=SHORT_LIST => paths.iter().position(|known| known == path),
            _ => paths.binary_search_by(|known| known.as_str().cmp(path)).ok(),
        }
    }

    /// Whether `path` names a tensor or a child.
    pub fn contains(&self, path: &str) -> bool {
        self.position(path).is_some() || self.has_child(path)
    }

    /// Whether both are the very same list, not merely equal ones.
    #[inline]
    pub fn ptr_eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.list(), other.list())
    }

    /// Succeeds if `other` is equal, and otherwise names a key that it lacks or adds.
    #[inline]
    pub fn check(&self, other: &Self) -> Result<()> {
        match self == other {
            true => Ok(()),
            false => Err(self.difference(other)),
        }
    }

    #[cold]
    fn difference(&self, other: &Self) -> Error {
        if let Some(path) = other.paths().iter().find(|path| !self.contains(path)) {
            return ErrorKind::UnexpectedKey.at(path);
        }
        if let Some(error) = self.paths().iter().find_map(|path| other.find(path).err()) {
            return error;
        }
        if let Some(path) = other.paths().iter().find(|path| self.position(path).is_none()) {
            return ErrorKind::NotABatch.at(path);
        }
        if let Some(path) = self.reserved().iter().find(|path| !other.contains(path)) {
            return ErrorKind::MissingKey.at(path);
        }
        match other.reserved().iter().find(|path| !self.contains(path)) {
            Some(path) => ErrorKind::UnexpectedKey.at(path),
            None => unreachable!("the lists differ"),
        }
    }

    /// The position of the tensor at `path`, or why there is none.
    #[inline]
    pub(crate) fn find(&self, path: &str) -> Result<usize> {
        #[inline(never)]
        fn search(keys: &Keys, path: &str) -> Result<usize> {
            keys.search(path).ok_or_else(|| keys.no_tensor(path))
        }
        self.short_position(path).map_or_else(|| search(self, path), Ok)
    }

    #[cold]
    fn no_tensor(&self, path: &str) -> Error {
        match self.has_child(path) {
            true => ErrorKind::NotATensor.at(path),
            false => ErrorKind::MissingKey.at(path),
        }
    }

    fn has_child(&self, path: &str) -> bool {
        let reserved = self.reserved();
        !below(self.paths(), path).is_empty()
            || !below(reserved, path).is_empty()
            || reserved.binary_search_by(|known| known.as_str().cmp(path)).is_ok()
    }

    /// Whether there are neither tensors nor children.
    #[inline]
    pub(crate) fn is_keyless(&self) -> bool {
        self.is_empty() && self.reserved().is_empty()
    }

    /// Every path with its value of `leaves`, then every empty child.
    pub(crate) fn entries<T>(
        &self,
        leaves: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = (&str, Option<T>)> {
        let leaves =
            self.paths().iter().zip(leaves).map(|(path, leaf)| (path.as_str(), Some(leaf)));
        leaves.chain(self.reserved().iter().map(|path| (path.as_str(), None)))
    }
}

impl Default for Keys {
    #[inline]
    fn default() -> Self {
        static EMPTY: KeyList = KeyList::new(Vec::new(), Vec::new());
        Self::from_static(&EMPTY)
    }
}

impl PartialEq for Keys {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.ptr_eq(other) || (self.paths() == other.paths() && self.reserved() == other.reserved())
    }
}

impl Eq for Keys {}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let children = self.reserved().iter().map(|path| format!("{path}/"));
        f.debug_list().entries(self.paths()).entries(children).finish()
    }
}

/// Finds a path of `N` to `2 * N` bytes by its first and last `N`, which takes no call to `memcmp`.
#[inline]
fn position_by_ends<const N: usize>(paths: &[String], path: &str) -> Option<usize> {
    let ends = |path: &str| {
        let bytes = path.as_bytes();
        (bytes.first_chunk::<N>().copied(), bytes.last_chunk::<N>().copied())
    };
    paths.iter().position(|known| known.len() == path.len() && ends(known) == ends(path))
}

/// The positions of the paths below `parent`, which sorting has made adjacent.
fn below(paths: &[String], parent: &str) -> Range<usize> {
    let before =
        |last: u8| paths.partition_point(|path| path.bytes().lt(parent.bytes().chain([last])));
    before(b'/')..before(b'/' + 1)
}

/// The rest of `path` if it lies below `parent`, and `""` if it is `parent`.
pub(crate) fn relative<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    match path.strip_prefix(parent)? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

pub(crate) fn check_path(path: &str) -> Result<()> {
    for (depth, name) in path.split('/').enumerate() {
        if name.is_empty() {
            return Err(ErrorKind::InvalidKey.at(path));
        }
        if depth == MAX_DEPTH {
            return Err(ErrorKind::TooDeep.at(path));
        }
    }
    Ok(())
}
