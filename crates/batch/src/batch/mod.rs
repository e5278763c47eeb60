//! [`Batch`]: construction and whole-batch facts. Its operations are in the submodules.

mod access;
mod assign;
mod join;
mod pad;
mod rows;
mod split;
mod tree;

pub use self::split::Split;
use crate::error::AtKey;
use crate::keys::Entry;
use crate::{Error, Keys, Result, Tensor};

/// A tree of tensors, addressed by paths such as `"obs/image"`.
///
/// Build one with [`batch!`](crate::batch!), [`from_pairs`](Self::from_pairs) or
/// [`Spec::zeros`](crate::Spec::zeros). Tensors need not share a leading dimension. A child with no
/// keys *reserves* its name: indexing and joining keep it. Cloning copies no data.
///
/// ```
/// use stepwell_batch::batch;
///
/// let mut steps = batch! { "obs" => { "x" => [1, 2, 3] }, "done" => [false, false, true] };
/// steps.insert("reward", [0.0f32, 0.5, 1.0])?;
/// assert_eq!(steps.len()?, 3);
///
/// let last = steps.index_axis(0, -1)?;
/// assert_eq!(last, batch! { "obs/x" => 3, "done" => true, "reward" => 1.0f32 });
/// # Ok::<(), stepwell_batch::Error>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Batch {
    keys: Keys,
    /// One for each of `keys.paths()`, in that order.
    tensors: Vec<Tensor>,
}

/// What a key can hold. Whatever converts to a [`Tensor`] or a [`Batch`] converts to this.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A leaf.
    Tensor(Tensor),
    /// A child.
    Batch(Batch),
}

impl<T: Into<Tensor>> From<T> for Value {
    #[inline]
    fn from(tensor: T) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl From<Batch> for Value {
    #[inline]
    fn from(batch: Batch) -> Self {
        Self::Batch(batch)
    }
}

impl From<&Batch> for Value {
    fn from(batch: &Batch) -> Self {
        Self::Batch(batch.clone())
    }
}

impl Value {
    /// Adds the entries that this value has when it is at `path`.
    pub(crate) fn flatten_into(self, path: String, entries: &mut Vec<Entry<Tensor>>) {
        match self {
            Self::Tensor(tensor) => entries.push((path, Some(tensor))),
            Self::Batch(child) if child.keys.is_keyless() => entries.push((path, None)),
            Self::Batch(Batch { keys, tensors }) => {
                entries.extend(
                    keys.entries(tensors).map(|(rest, leaf)| (format!("{path}/{rest}"), leaf)),
                );
            }
        }
    }
}

impl Batch {
    /// A batch with no keys.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// A batch from paths known only at run time, in any order.
    ///
    /// A path that is malformed, repeated or below a tensor is an error.
    ///
    /// ```
    /// use stepwell_batch::Batch;
    ///
    /// let batch = Batch::from_pairs((0..2).map(|i| (format!("agent{i}/reward"), i as f32)))?;
    /// assert_eq!(batch.scalar::<f32>("agent1/reward")?, 1.0);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        for (path, value) in pairs {
            value.into().flatten_into(path.into(), &mut entries);
        }
        Self::from_entries(entries)
    }

    /// A batch from one tensor for each of `keys.paths()`, in that order.
    ///
    /// Only their number is checked: there is no hashing, sorting or string work.
    #[inline]
    pub fn from_parts(keys: Keys, tensors: Vec<Tensor>) -> Result<Self> {
        match keys.len() == tensors.len() {
            true => Ok(Self { keys, tensors }),
            false => Err(Error::length("tensors", keys.len(), tensors.len())),
        }
    }

    pub(crate) fn from_entries(entries: Vec<Entry<Tensor>>) -> Result<Self> {
        let (keys, tensors) = Keys::sort(entries)?;
        Ok(Self { keys, tensors })
    }

    /// The inverse of [`from_parts`](Self::from_parts).
    #[inline]
    pub fn into_parts(self) -> (Keys, Vec<Tensor>) {
        (self.keys, self.tensors)
    }

    /// The paths.
    #[inline]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The tensors, in the order of their paths.
    #[inline]
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensors, in the order of their paths, to be changed or replaced.
    #[inline]
    pub fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors
    }

    /// Each path with its tensor, sorted by path.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> + Clone {
        self.keys.paths().iter().map(String::as_str).zip(&self.tensors)
    }

    /// Each path with its tensor, sorted by path, to be changed or replaced.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (&str, &mut Tensor)> {
        self.keys.paths().iter().map(String::as_str).zip(&mut self.tensors)
    }

    /// The smallest leading dimension of any tensor, or 0 with no tensors. A scalar is an error.
    pub fn len(&self) -> Result<usize> {
        let mut lens = self.iter().map(|(path, tensor)| tensor.axis_len(0).at(path));
        let first = lens.next().unwrap_or(Ok(0))?;
        lens.try_fold(first, |least, len| Ok(least.min(len?)))
    }

    /// Whether [`len`](Self::len) is 0.
    pub fn is_empty(&self) -> bool {
        matches!(self.len(), Ok(0))
    }

    /// The least length of each axis that all tensors have: `[5, 3]` and `[3, 2, 2]` give `[3, 2]`.
    pub fn shape(&self) -> Vec<usize> {
        let shapes = self.tensors.iter().map(|tensor| tensor.shape().to_vec());
        let least = |a: Vec<usize>, b| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect();
        shapes.reduce(least).unwrap_or_default()
    }

    /// A batch with the same keys, and `f(path, tensor)` at each. An error gets the path.
    ///
    /// ```
    /// use stepwell_batch::batch;
    ///
    /// let batch = batch! { "a" => [1, 2], "b" => [0.5, 1.5] };
    /// let columns = batch.map(|_, tensor| tensor.reshape(&[2, 1]))?;
    /// assert_eq!(columns, batch! { "a" => [[1], [2]], "b" => [[0.5], [1.5]] });
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    #[inline]
    pub fn map(&self, mut f: impl FnMut(&str, &Tensor) -> Result<Tensor>) -> Result<Self> {
        Self::generate(&self.keys, |i, path| f(path, &self.tensors[i]))
    }

    /// A batch with `f(position, path)` at each path of `keys`.
    #[inline]
    fn generate(keys: &Keys, mut f: impl FnMut(usize, &str) -> Result<Tensor>) -> Result<Self> {
        let mut tensors = Vec::with_capacity(keys.len());
        for (i, path) in keys.paths().iter().enumerate() {
            tensors.push(f(i, path).at(path)?);
        }
        Ok(Self { keys: keys.clone(), tensors })
    }
}
