//! What a client and its writers have in common.

use std::sync::OnceLock;

use pyo3::prelude::*;
use stepwell::batch::{Batch, Spec};
use stepwell::share;

use crate::arguments::Timeout;
use crate::error::Result;
use crate::replay::input::Input;
use crate::wait::{self, Gil};

pub(super) struct Remote {
    client: share::Client,
    input: Input,
    /// A copy, which can be looked at without the risk of waiting for the owner.
    spec: OnceLock<Spec>,
}

impl Remote {
    pub(super) fn new(client: share::Client, input: Input) -> Self {
        Self { client, input, spec: OnceLock::new() }
    }

    pub(super) fn client(&self) -> &share::Client {
        &self.client
    }

    /// Any call may wait for the owner, which may be this very process, so none keeps the GIL.
    pub(super) fn call<'a, T: Send>(
        &'a self,
        py: Python<'_>,
        timeout: Timeout,
        call: impl Fn(&'a share::Client) -> share::Result<T> + Sync,
    ) -> Result<T> {
        wait::call(py, Gil::Release, timeout.0, || Ok(call(&self.client)?))
    }

    #[inline]
    pub(super) fn spec(&self, py: Python<'_>, timeout: Timeout) -> Result<Option<&Spec>> {
        if self.spec.get().is_none()
            && let Some(spec) = self.call(py, timeout, share::Client::spec)?
        {
            _ = self.spec.set(spec.clone());
        }
        Ok(self.spec.get())
    }

    /// Reads steps, which have `axes` leading axes.
    #[inline]
    pub(super) fn read(
        &self,
        steps: &Bound<'_, PyAny>,
        axes: usize,
        timeout: Timeout,
    ) -> Result<Batch> {
        self.input.steps(steps, self.spec(steps.py(), timeout)?, axes)
    }

    pub(super) fn read_update(&self, values: &Bound<'_, PyAny>, timeout: Timeout) -> Result<Batch> {
        self.input.updates(values, self.spec(values.py(), timeout)?)
    }
}
