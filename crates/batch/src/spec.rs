//! The structure of a batch, without its data.

use std::fmt;
use std::sync::Arc;

use crate::error::AtKey;
use crate::keys::Entry;
use crate::layout::{Dims, checked_size, dims};
use crate::{Batch, DType, Element, Error, Key, Keys, Result, Tensor};

/// The dtype and shape of one tensor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    dtype: DType,
    shape: Dims,
}

impl TensorSpec {
    /// Fails if no tensor could have this shape.
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        match checked_size(shape)?.checked_mul(dtype.width()) {
            Some(_) => Ok(Self { dtype, shape: dims(shape) }),
            None => Err(Error::too_large(shape)),
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of bytes, or `None` for strings.
    #[inline]
    pub fn byte_size(&self) -> Option<usize> {
        self.dtype.size()?.checked_mul(self.size())
    }

    /// Succeeds if `tensor` has this dtype and shape.
    #[inline]
    pub fn check(&self, tensor: &Tensor) -> Result<()> {
        tensor.expect_dtype(self.dtype)?;
        tensor.expect_shape(&self.shape)
    }
}

impl From<&Tensor> for TensorSpec {
    fn from(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: dims(tensor.shape()) }
    }
}

/// Shows the dtype and the shape, as `f32[2, 3]`.
impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())
    }
}

impl fmt::Debug for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The path, dtype and shape of each tensor of a batch, sorted by path. Cloning is cheap.
///
/// ```
/// use stepwell_batch::{DType, Spec, batch};
///
/// let spec = Spec::builder()
///     .leaf("reward", DType::F32, &[])
///     .leaf("obs/position", DType::F32, &[2])
///     .build()?;
/// let step = batch! { "obs" => { "position" => [0.0f32, 1.0] }, "reward" => 1.0f32 };
/// assert_eq!(step.spec(), spec);
///
/// let error = spec.check(&batch! { "obs/position" => [0.0f32], "reward" => 1.0f32 });
/// assert_eq!(error.unwrap_err().to_string(), "`obs/position`: expected shape [2], got [1]");
/// # Ok::<(), stepwell_batch::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Spec {
    keys: Keys,
    leaves: Arc<[TensorSpec]>,
}

impl Spec {
    /// Starts a spec with no keys.
    pub fn builder() -> SpecBuilder {
        SpecBuilder::default()
    }

    /// A spec from one leaf for each of `keys.paths()`, in that order.
    pub fn from_parts(keys: Keys, leaves: Vec<TensorSpec>) -> Result<Self> {
        match keys.len() == leaves.len() {
            true => Ok(Self { keys, leaves: leaves.into() }),
            false => Err(Error::length("tensors", keys.len(), leaves.len())),
        }
    }

    pub(crate) fn from_entries(entries: Vec<Entry<TensorSpec>>) -> Result<Self> {
        let (keys, leaves) = Keys::sort(entries)?;
        Self::from_parts(keys, leaves)
    }

    /// The paths.
    #[inline]
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The dtypes and shapes, in the order of the paths.
    #[inline]
    pub fn leaves(&self) -> &[TensorSpec] {
        &self.leaves
    }

    /// Each path with its dtype and shape.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &TensorSpec)> + Clone {
        self.keys.paths().iter().map(String::as_str).zip(self.leaves())
    }

    /// The dtype and shape at `path`.
    pub fn get(&self, path: &str) -> Result<&TensorSpec> {
        Ok(&self.leaves[self.keys.find(path)?])
    }

    /// Resolves `path`, which must hold `T`s.
    pub fn key<T: Element>(&self, path: &str) -> Result<Key<T>> {
        let position = self.keys.find(path)?;
        match self.leaves[position].dtype {
            dtype if dtype == T::DTYPE => Ok(Key::new(&self.keys, position)),
            dtype => Err(Error::dtype(T::DTYPE, dtype).at(path)),
        }
    }

    /// Succeeds if `batch` has exactly these keys, dtypes and shapes.
    pub fn check(&self, batch: &Batch) -> Result<()> {
        self.keys.check(batch.keys())?;
        let mut pairs = self.iter().zip(batch.tensors());
        pairs.try_for_each(|((path, leaf), tensor)| leaf.check(tensor).at(path))
    }

    /// A batch of 0, `false` and `""`, with the axes `leading` before each leaf's own.
    pub fn zeros(&self, leading: &[usize]) -> Result<Batch> {
        let zeros = |(path, leaf): (&str, &TensorSpec)| {
            Tensor::zeros(leaf.dtype, &[leading, leaf.shape()].concat()).at(path)
        };
        Batch::from_parts(self.keys.clone(), self.iter().map(zeros).collect::<Result<_>>()?)
    }
}

impl Batch {
    /// The structure without the data. It shares this batch's [`Keys`].
    pub fn spec(&self) -> Spec {
        self.into()
    }
}

impl From<&Batch> for Spec {
    fn from(batch: &Batch) -> Self {
        let leaves = batch.tensors().iter().map(TensorSpec::from).collect();
        Self { keys: batch.keys().clone(), leaves }
    }
}

/// Collects the leaves of a [`Spec`], in any order.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpecBuilder {
    entries: Vec<Entry<(DType, Dims)>>,
}

impl SpecBuilder {
    /// Adds a tensor.
    pub fn leaf(mut self, path: impl Into<String>, dtype: DType, shape: &[usize]) -> Self {
        self.entries.push((path.into(), Some((dtype, dims(shape)))));
        self
    }

    /// Adds a child with no keys.
    pub fn reserve(mut self, path: impl Into<String>) -> Self {
        self.entries.push((path.into(), None));
        self
    }

    /// Fails if a path is malformed, repeated or below a tensor, or a shape is past the limits.
    pub fn build(self) -> Result<Spec> {
        let (keys, leaves) = Keys::sort(self.entries)?;
        let leaves = keys.paths().iter().zip(leaves);
        let leaves = leaves.map(|(path, (dtype, shape))| TensorSpec::new(dtype, &shape).at(path));
        Ok(Spec { leaves: leaves.collect::<Result<_>>()?, keys })
    }
}
