//! The function that `Writer.bind` returns.
//!
//! PyO3 would gather its values into a tuple, which takes a fifth of the whole add. So this is a function of
//! CPython's `METH_FASTCALL` convention, which leaves them on the caller's stack.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString, PyTuple};

use super::Object;
use crate::arguments::Timeout;
use crate::error::Result;

/// The arguments of one call.
pub(super) struct Call<'a, 'py> {
    keys: &'a [Py<PyString>],
    /// One for each key.
    pub(super) members: &'a [Object<'py>],
    pub(super) priority: Option<&'a Object<'py>>,
    pub(super) timeout: Timeout,
}

impl<'py> Call<'_, 'py> {
    /// The dict that the members stand for.
    pub(super) fn step(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.keys.iter().zip(self.members).into_py_dict(py)
    }
}

type Add = dyn for<'py> Fn(Python<'py>, &Call<'_, 'py>) -> Result<()> + Send + Sync;

#[pyclass(frozen, module = "stepwell._native.replay")]
struct BoundAdd {
    keys: Vec<Py<PyString>>,
    add: Box<Add>,
}

impl BoundAdd {
    /// The last of `arguments` are those with `keywords`.
    #[inline]
    fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: &[Object<'py>],
        positional: usize,
        keywords: Option<&Bound<'py, PyTuple>>,
    ) -> Result<()> {
        let (members, options) = arguments.split_at(positional);
        if members.len() != self.keys.len() {
            let keys = PyList::new(py, &self.keys)?;
            let message = format!("expected a value for each of {keys}, got {positional} values");
            return Err(PyTypeError::new_err(message).into());
        }
        let mut call = Call { keys: &self.keys, members, priority: None, timeout: Timeout::NONE };
        for (value, keyword) in options.iter().zip(keywords.into_iter().flatten()) {
            match keyword.extract()? {
                "priority" => call.priority = Some(value).filter(|own| !own.is_none()),
                "timeout" => call.timeout = value.extract()?,
                other => {
                    let message =
                        format!("expected `priority` or `timeout` by keyword, got `{other}`");
                    return Err(PyTypeError::new_err(message).into());
                }
            }
        }
        (self.add)(py, &call)
    }
}

/// A function that takes a value for each of `keys`, and passes them to `add`.
pub(super) fn bind<'py>(
    py: Python<'py>,
    keys: Vec<Py<PyString>>,
    add: impl for<'call> Fn(Python<'call>, &Call<'_, 'call>) -> Result<()> + Send + Sync + 'static,
) -> PyResult<Object<'py>> {
    static mut DEFINITION: ffi::PyMethodDef = ffi::PyMethodDef {
        ml_name: c"add".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: call_from_python },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: c"add($self, *values, priority=None, timeout=None)\n--\n\nAdds one step.".as_ptr(),
    };
    let bound = Bound::new(py, BoundAdd { keys, add: Box::new(add) })?;
    // SAFETY: Python only reads the definition, and the function takes a reference to `bound` of its own.
    unsafe {
        let function = ffi::PyCFunction_NewEx(&raw mut DEFINITION, bound.as_ptr(), ptr::null_mut());
        Bound::from_owned_ptr_or_err(py, function)
    }
}

unsafe extern "C" fn call_from_python(
    bound: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    let call = |py: Python<'_>| {
        // SAFETY: `bind` gave the function a `BoundAdd`. By the convention, `keywords` is null or a tuple, and
        // `arguments` has an object for each position and keyword, which outlive the call. A `Bound` is laid
        // out as a pointer.
        let (bound, keywords, arguments) = unsafe {
            let bound = Borrowed::from_ptr(py, bound).cast_unchecked::<BoundAdd>();
            let keywords =
                Borrowed::from_ptr_or_opt(py, keywords).map(|own| own.cast_unchecked::<PyTuple>());
            match positional as usize + keywords.map_or(0, |own| own.len()) {
                0 => (bound, keywords, &[][..]),
                count => (bound, keywords, slice::from_raw_parts(arguments.cast(), count)),
            }
        };
        let add = || bound.get().call(py, arguments, positional as usize, keywords.as_deref());
        match catch_unwind(AssertUnwindSafe(add)) {
            Ok(Ok(())) => return py.None().into_ptr(),
            Ok(Err(error)) => PyErr::from(error).restore(py),
            Err(_) => PanicException::new_err("the add panicked").restore(py),
        }
        ptr::null_mut()
    };
    // SAFETY: the interpreter has called this, so it is running.
    unsafe { Python::attach_unchecked(call) }
}
