//! NumPy's memory as tensors, and tensors' memory as NumPy arrays.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{mem, ptr, slice};

use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyModuleNotFoundError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};
use stepwell::batch::{DType, Element, Tensor, bf16, f16};

use crate::error::Result;
use crate::lifetime::{Origin, callback};

/// Up to this many bytes are copied, which is faster than sharing them. It is also more than a
/// tensor holds inside itself, where the address would move.
const SMALL: usize = 64;

/// A dtype that NumPy has built in.
pub(super) struct Builtin {
    dtype: DType,
    descriptor: Py<PyArrayDescr>,
    /// The bytes of an element.
    size: usize,
    scalar: Py<PyType>,
    /// The same for all, but slow to ask for.
    array: Py<PyType>,
}

impl Builtin {
    #[inline]
    pub(super) fn dtype(&self) -> DType {
        self.dtype
    }

    /// The bytes of `value`, if it is a contiguous array of this dtype and of `shape`, and has any. They are lent
    /// as those of [`Lent`] are.
    #[inline(always)]
    pub(super) fn array_bytes<'a>(
        &self,
        value: &'a Bound<'_, PyAny>,
        shape: &[usize],
    ) -> Option<&'a [u8]> {
        if value.get_type_ptr().cast() != self.array.as_ptr() {
            return None;
        }
        // SAFETY: its type is that of arrays.
        let array = unsafe { value.cast_unchecked::<PyUntypedArray>() };
        // SAFETY: as above.
        let descriptor = unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).descr };
        let has_dtype = descriptor.cast() == self.descriptor.as_ptr()
            || array.dtype().is_equiv_to(self.descriptor.bind(value.py()));
        let fits = has_dtype && array.is_c_contiguous() && array.shape().iter().eq(shape);
        let len = shape.iter().fold(self.size, |len, axis| len * axis);
        // SAFETY: such an array has that many bytes, and `value` keeps them alive.
        (fits && len > 0).then(|| unsafe { slice::from_raw_parts(data(array), len) })
    }

    /// The bytes of `value`, if it is a NumPy scalar of this dtype.
    #[inline]
    pub(super) fn scalar_bytes<'a>(&self, value: &'a Bound<'_, PyAny>) -> Option<&'a [u8]> {
        let len =
            Some(self.size).filter(|_| value.get_type_ptr().cast() == self.scalar.as_ptr())?;
        // SAFETY: a scalar's value follows its header, which is how NumPy's own macro
        // `PyArrayScalar_VAL` reads it, and never changes.
        Some(unsafe { slice::from_raw_parts(value.as_ptr().add(1).cast(), len) })
    }
}

/// The commonest first.
pub(super) fn builtins(py: Python<'_>) -> PyResult<&'static [Builtin]> {
    use DType::*;
    static BUILTINS: PyOnceLock<Vec<Builtin>> = PyOnceLock::new();
    let builtin = |(dtype, code): (DType, &str)| {
        let descriptor = PyArrayDescr::new(py, code)?;
        Ok(Builtin {
            dtype,
            size: descriptor.itemsize(),
            scalar: descriptor.typeobj().unbind(),
            array: py.get_type::<PyUntypedArray>().unbind(),
            descriptor: descriptor.unbind(),
        })
    };
    let dtypes = [F32, Bool, I64, U8, F64, I32, U64, F16, I8, I16, U16, U32];
    let codes = ["f4", "?", "i8", "u1", "f8", "i4", "u8", "f2", "i1", "i2", "u2", "u4"];
    let make = || dtypes.into_iter().zip(codes).map(builtin).collect::<PyResult<_>>();
    Ok(BUILTINS.get_or_try_init(py, make)?)
}

/// The dtype that holds `descriptor`'s values, in whichever byte order.
pub(crate) fn dtype_from_numpy(descriptor: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    let py = descriptor.py();
    let builtins = builtins(py)?;
    let alike = |builtin: &&Builtin| {
        let own = builtin.descriptor.bind(py);
        (own.kind(), own.itemsize()) == (descriptor.kind(), descriptor.itemsize())
    };
    if let Some(builtin) = builtins.iter().find(|builtin| builtin.descriptor.is(descriptor)) {
        Ok(builtin.dtype)
    } else if matches!(descriptor.kind(), b'U' | b'T' | b'O') {
        Ok(DType::Str)
    } else if descriptor.getattr("name")?.eq("bfloat16")? {
        Ok(DType::BF16)
    } else if let Some(builtin) = builtins.iter().filter(|_| descriptor.num() < 256).find(alike) {
        // From 256 on, dtypes are other packages', whose kinds promise nothing.
        Ok(builtin.dtype)
    } else {
        let message = format!("expected bools, real numbers or strings, got dtype {descriptor}");
        Err(PyTypeError::new_err(message))
    }
}

/// Strings are objects, and bfloat16 is that of the package `ml_dtypes`.
pub(crate) fn dtype_to_numpy(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    match builtins(py)?.iter().find(|builtin| builtin.dtype == dtype) {
        Some(builtin) => Ok(builtin.descriptor.bind(py).clone()),
        None if dtype == DType::BF16 => {
            let advice = "NumPy's bfloat16 comes from a package: pip install ml_dtypes";
            let package =
                py.import("ml_dtypes").map_err(|_| PyModuleNotFoundError::new_err(advice));
            PyArrayDescr::new(py, package?.getattr("bfloat16")?)
        }
        None => Ok(PyArrayDescr::object(py)),
    }
}

/// The value of a NumPy scalar of a built-in dtype, or `None` for anything else.
#[inline]
pub(super) fn from_scalar(value: &Bound<'_, PyAny>) -> Result<Option<Tensor>> {
    let mut builtins = builtins(value.py())?.iter();
    let scalar = builtins.find_map(|builtin| Some((builtin.dtype, builtin.scalar_bytes(value)?)));
    Ok(scalar.map(|(dtype, bytes)| Tensor::from_bytes(dtype, &[], bytes)).transpose()?)
}

/// The bytes of a contiguous array, which is kept alive with them.
struct Lent {
    _array: Py<PyUntypedArray>,
    bytes: *const [u8],
}

// SAFETY: the pointer is only read, and `Py` may be dropped on any thread.
unsafe impl Send for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: NumPy neither frees nor resizes an array that has a reference. A thread that
        // writes to an array while another passes it to a call gets torn values, as in NumPy's own.
        unsafe { &*self.bytes }
    }
}

/// A contiguous tensor with an array's values.
#[inline]
pub(super) fn from_array(array: &Bound<'_, PyUntypedArray>) -> Result<Tensor> {
    match dtype_from_numpy(&array.dtype())? {
        DType::Str => from_strings(array),
        // To NumPy any byte but 0 is true, and a tensor refuses those above 1.
        DType::Bool => from_numbers(array, DType::Bool)
            .or_else(|_| Ok(from_numbers(array, DType::U8)?.cast(DType::Bool)?)),
        dtype => from_numbers(array, dtype),
    }
}

fn from_strings(array: &Bound<'_, PyUntypedArray>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(DType::Str, array.shape())?;
    let elements = array.getattr(intern!(array.py(), "flat"))?.try_iter()?;
    for (string, element) in tensor.as_slice_mut::<String>()?.iter_mut().zip(elements) {
        let element = element?;
        let Ok(text) = element.cast::<PyString>() else {
            let class = element.get_type().name()?;
            let message = format!("expected bools, real numbers or strings, got `{class}`");
            return Err(PyTypeError::new_err(message).into());
        };
        let text = text.to_str()?;
        string.try_reserve_exact(text.len())?;
        string.push_str(text);
    }
    Ok(tensor)
}

/// A tensor over an array's memory, read as `dtype`, which has the size of its elements. An array
/// that is small, strided, unaligned or byte-swapped is copied.
pub(super) fn from_numbers(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> Result<Tensor> {
    let (shape, descriptor) = (array.shape(), array.dtype());
    let len = shape.iter().product::<usize>() * descriptor.itemsize();
    let data = data(array);
    let is_aligned = data.addr().is_multiple_of(dtype.size().unwrap_or(1));
    if len == 0 {
        return Ok(Tensor::zeros(dtype, shape)?);
    } else if !(array.is_c_contiguous() && is_aligned)
        || descriptor.is_native_byteorder() == Some(false)
    {
        let native = dtype_to_numpy(array.py(), dtype_from_numpy(&descriptor)?)?;
        let copy = callback(|_| array.call_method1("astype", (native, "C")))?;
        return from_numbers(copy.cast().map_err(PyErr::from)?, dtype);
    }
    let lent = Lent { _array: array.clone().unbind(), bytes: ptr::slice_from_raw_parts(data, len) };
    Ok(match len {
        ..=SMALL => Tensor::from_bytes(dtype, shape, lent.as_ref()),
        _ => Tensor::from_read_only(dtype, shape, lent),
    }?)
}

/// The bytes of a contiguous array that is lent to be written, and is kept alive with them.
struct Borrowed(Lent);

impl AsMut<[u8]> for Borrowed {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `Lent`, and the caller of `over_array` vouches for the rest.
        unsafe { &mut *self.0.bytes.cast_mut() }
    }
}

/// A tensor of `dtype` whose writes go to the array's memory.
///
/// # Safety
///
/// The array must be of numbers, writable and C-contiguous, and no other tensor may be over its memory.
pub(super) unsafe fn over_array(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> Result<Tensor> {
    let len = addresses(array).len();
    if len == 0 {
        return Ok(Tensor::zeros(dtype, array.shape())?);
    }
    let bytes = ptr::slice_from_raw_parts(data(array), len);
    let mut memory = Borrowed(Lent { _array: array.clone().unbind(), bytes });
    if dtype == DType::Bool {
        // `np.empty` leaves any bytes, and a tensor refuses those above 1.
        memory.as_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(Tensor::from_owner(dtype, array.shape(), memory)?)
}

/// Those of a contiguous array's bytes.
pub(super) fn addresses(array: &Bound<'_, PyUntypedArray>) -> Range<usize> {
    let start = data(array).addr();
    start..start + array.len() * array.dtype().itemsize()
}

#[inline]
fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the object is an array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The base of an array whose memory is a tensor's.
#[pyclass(frozen, module = "stepwell._native")]
struct Memory(Option<Tensor>, Origin);

impl Drop for Memory {
    fn drop(&mut self) {
        // The memory goes back to a pool, whose lock a thread may have held at the fork.
        if !self.1.is_here() {
            mem::forget(self.0.take());
        }
    }
}

/// A writable, contiguous array that takes over the tensor's memory. Memory that is shared, as with a
/// stream's saved state, is copied first.
#[inline]
pub(crate) fn to_array(py: Python<'_>, tensor: Tensor) -> Result<Bound<'_, PyAny>> {
    to_array_of(py, tensor.dtype(), tensor)
}

/// As [`to_array`], but bfloat16, which NumPy lacks, comes as `uint16`.
pub(super) fn to_array_of_bits(py: Python<'_>, tensor: Tensor) -> Result<Bound<'_, PyAny>> {
    let dtype = if tensor.dtype() == DType::BF16 { DType::U16 } else { tensor.dtype() };
    to_array_of(py, dtype, tensor)
}

/// `dtype` has the size of the tensor's.
fn to_array_of(py: Python<'_>, dtype: DType, mut tensor: Tensor) -> Result<Bound<'_, PyAny>> {
    fn start<T: Element>(tensor: &mut Tensor) -> Result<(*mut u8, usize)> {
        let elements = tensor.as_slice_mut::<T>()?;
        Ok((elements.as_mut_ptr().cast(), size_of_val(elements)))
    }
    let (start, len) = match tensor.dtype() {
        DType::Bool => start::<bool>(&mut tensor),
        DType::U8 => start::<u8>(&mut tensor),
        DType::U16 => start::<u16>(&mut tensor),
        DType::U32 => start::<u32>(&mut tensor),
        DType::U64 => start::<u64>(&mut tensor),
        DType::I8 => start::<i8>(&mut tensor),
        DType::I16 => start::<i16>(&mut tensor),
        DType::I32 => start::<i32>(&mut tensor),
        DType::I64 => start::<i64>(&mut tensor),
        DType::F16 => start::<f16>(&mut tensor),
        DType::BF16 => start::<bf16>(&mut tensor),
        DType::F32 => start::<f32>(&mut tensor),
        DType::F64 => start::<f64>(&mut tensor),
        _ => return strings_to_array(py, &tensor),
    }?;
    let (shared, descriptor) = (len > SMALL, dtype_to_numpy(py, dtype)?);
    // SAFETY: the call takes over `descriptor`, and only reads the shape, whose lengths fit `isize`.
    // Given no memory, it allocates. Otherwise `start` has this shape and dtype, is aligned, belongs
    // to `tensor` alone, and stays where it is while the array's base holds that.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            tensor.rank() as c_int,
            tensor.shape().as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            if shared { start.cast::<c_void>() } else { ptr::null_mut() },
            if shared { npyffi::NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if shared {
            let base = Bound::new(py, Memory(Some(tensor), Origin::here()))?;
            if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) < 0 {
                return Err(PyErr::fetch(py).into());
            }
        } else if let Some(bytes) = tensor.as_bytes() {
            slice::from_raw_parts_mut(data(array.cast_unchecked()), len).copy_from_slice(bytes);
        }
        Ok(array)
    }
}

fn strings_to_array<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Bound<'py, PyAny>> {
    let (tensor, mut objects) = (tensor.to_contiguous()?, Vec::new());
    objects.try_reserve_exact(tensor.size())?;
    for text in tensor.as_slice::<String>()? {
        objects.push(PyString::from_bytes(py, text.as_bytes())?.into_any().unbind());
    }
    Ok(PyArray1::from_vec(py, objects).call_method1("reshape", (tensor.shape(),))?)
}
