//! The operations on ndarray arrays, which go to the device and come back.

use ndarray::{Array, Array1, ArrayRef, ArrayView, AsArray, Axis, Dimension};

use super::driver::{Device, Stream};
use super::launch::Direction;
use super::layout::Layout;
use super::memory::{Buffer, Plain};
use super::ops;
use crate::cumsum::CumsumGrad;
use crate::error::{Result, check_axis, check_shape};
use crate::float::Float;
use crate::gamma::{Gamma, Rates};
use crate::steps::{Steps, Termination};

impl Device {
    /// [`crate::discounted_cumsum_right`] on this device.
    ///
    /// ```
    /// # use {ndarray::{Axis, array}, stepwell_cuda_forward as _, stepwell_returns::cuda::Device};
    /// if let Ok(device) = Device::new(0) {
    ///     let sums = device.discounted_cumsum_right(&[1.0, 0.0, 4.0], 0.5, Axis(0))?;
    ///     assert_eq!(sums, array![2.0, 2.0, 4.0]);
    /// }
    /// # Ok::<(), stepwell_returns::Error>(())
    /// ```
    pub fn discounted_cumsum_right<'a, 'g, F: Float, D: Dimension>(
        &self,
        x: impl AsArray<'a, F, D>,
        gamma: impl Into<Gamma<'g>>,
        time: Axis,
    ) -> Result<Array<F, D>> {
        self.sum(Direction::Backward, x.into(), gamma.into(), time)
    }

    /// [`crate::discounted_cumsum_left`] on this device.
    pub fn discounted_cumsum_left<'a, 'g, F: Float, D: Dimension>(
        &self,
        x: impl AsArray<'a, F, D>,
        gamma: impl Into<Gamma<'g>>,
        time: Axis,
    ) -> Result<Array<F, D>> {
        self.sum(Direction::Forward, x.into(), gamma.into(), time)
    }

    /// [`crate::discounted_cumsum_right_grad`] on this device.
    pub fn discounted_cumsum_right_grad<'a, 'g, F: Float, D: Dimension>(
        &self,
        grad_y: impl AsArray<'a, F, D>,
        y: impl AsArray<'a, F, D>,
        gamma: impl Into<Gamma<'g>>,
        time: Axis,
    ) -> Result<CumsumGrad<F, D>> {
        self.grad(Direction::Forward, grad_y.into(), y.into(), gamma.into(), time)
    }

    /// [`crate::discounted_cumsum_left_grad`] on this device.
    pub fn discounted_cumsum_left_grad<'a, 'g, F: Float, D: Dimension>(
        &self,
        grad_y: impl AsArray<'a, F, D>,
        y: impl AsArray<'a, F, D>,
        gamma: impl Into<Gamma<'g>>,
        time: Axis,
    ) -> Result<CumsumGrad<F, D>> {
        self.grad(Direction::Backward, grad_y.into(), y.into(), gamma.into(), time)
    }

    /// [`crate::gae_and_returns`] on this device.
    pub fn gae_and_returns<'a, F: Float, D: Dimension>(
        &self,
        steps: &Steps<'_, F, D>,
        value: impl AsArray<'a, F, D>,
        gamma: f64,
        lambda: f64,
    ) -> Result<(Array<F, D>, Array<F, D>)> {
        let mut trip = Trip::new(self, &steps.reward, steps.time)?;
        let value = trip.send("value", &value.into())?;
        let reward = trip.send("reward", &steps.reward)?;
        let next_value = trip.send("next_value", &steps.next_value)?;
        let truncated = trip.send("truncated", &steps.truncated)?;
        let (terminated, discount);
        let steps = match &steps.termination {
            Termination::Flags(flags) => {
                terminated = trip.send("terminated", flags)?;
                ops::Steps::new(&reward, &next_value, &terminated, &truncated, trip.layout)
            }
            Termination::Discount(each) => {
                discount = trip.send("discount", each)?;
                ops::Steps::with_discount(&reward, &next_value, &discount, &truncated, trip.layout)
            }
        };
        let (mut advantage, mut returns) = (trip.output()?, trip.output()?);
        trip.stream.gae_and_returns_into(
            &steps,
            &value,
            gamma,
            lambda,
            &mut advantage,
            &mut returns,
        )?;
        Ok((trip.fetch(&advantage)?, trip.fetch(&returns)?))
    }

    /// [`crate::masked_gae`] on this device.
    pub fn masked_gae<'a, F: Float, D: Dimension>(
        &self,
        reward: impl AsArray<'a, F, D>,
        value: impl AsArray<'a, F, D>,
        mask: impl AsArray<'a, bool, D>,
        gamma: f64,
        lambda: f64,
        time: Axis,
    ) -> Result<Array<F, D>> {
        let reward = reward.into();
        let mut trip = Trip::new(self, &reward, time)?;
        let reward = trip.send("reward", &reward)?;
        let value = trip.send("value", &value.into())?;
        let mask = trip.send("mask", &mask.into())?;
        let (mut advantage, layout) = (trip.output()?, trip.layout);
        trip.stream.masked_gae_into(
            &reward,
            &value,
            &mask,
            gamma,
            lambda,
            layout,
            &mut advantage,
        )?;
        trip.fetch(&advantage)
    }

    fn sum<F: Float, D: Dimension>(
        &self,
        direction: Direction,
        x: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
    ) -> Result<Array<F, D>> {
        let (mut trip, mut gammas) = (Trip::new(self, &x, time)?, None);
        let gamma = trip.send_gamma(gamma, &mut gammas)?;
        let (x, mut y) = (trip.send("x", &x)?, trip.output()?);
        trip.stream.sum(direction, (&x).into(), gamma, trip.layout, (&mut y).into())?;
        trip.fetch(&y)
    }

    fn grad<F: Float, D: Dimension>(
        &self,
        direction: Direction,
        grad_y: ArrayView<'_, F, D>,
        y: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
    ) -> Result<CumsumGrad<F, D>> {
        let (mut trip, mut gammas) = (Trip::new(self, &y, time)?, None);
        let gamma = trip.send_gamma(gamma, &mut gammas)?;
        let inputs = [trip.send("grad_y", &grad_y)?, trip.send("y", &y)?];
        let (mut grad_x, mut grad_gamma) =
            (trip.output()?, trip.stream.allocate(trip.layout.rows)?);
        let (inputs, layout) = (inputs.each_ref().map(Into::into), trip.layout);
        trip.stream.grad(
            direction,
            inputs,
            gamma,
            layout,
            (&mut grad_x).into(),
            (&mut grad_gamma).into(),
        )?;
        let gamma_per_row = Array1::from(trip.stream.download(&grad_gamma)?);
        Ok(CumsumGrad { x: trip.fetch(&grad_x)?, gamma: gamma_per_row.sum(), gamma_per_row })
    }
}

/// One call's stream, and how its arrays lie on the device.
struct Trip<D> {
    stream: Stream,
    shape: D,
    /// The axes in the device's order: time first or last, and the others as they were.
    order: D,
    layout: Layout,
}

impl<D: Dimension> Trip<D> {
    /// Takes the layout that spares `first` a transposition, if one does.
    fn new<T>(device: &Device, first: &ArrayRef<T, D>, time: Axis) -> Result<Self> {
        check_axis(time, first.ndim())?;
        let mut order = D::zeros(first.ndim());
        order.slice_mut().iter_mut().enumerate().for_each(|(place, axis)| *axis = place);
        order.slice_mut()[..=time.index()].rotate_right(1);
        let rows = order.slice()[1..].iter().map(|&axis| first.len_of(Axis(axis))).product();
        let time_major = first.view().permuted_axes(order.clone()).is_standard_layout();
        if !time_major {
            order.slice_mut().rotate_left(1);
        }
        let layout = Layout { rows, steps: first.len_of(time), time_major };
        Ok(Self { stream: device.stream()?, shape: first.raw_dim(), order, layout })
    }

    fn send<T: Plain>(&self, name: &'static str, array: &ArrayRef<T, D>) -> Result<Buffer<T>> {
        check_shape(name, self.shape.slice(), array.shape())?;
        let ordered = array.view().permuted_axes(self.order.clone());
        self.stream.upload(ordered.as_standard_layout().as_slice().expect("it is standard"))
    }

    fn send_gamma<'a>(
        &self,
        gamma: Gamma<'_>,
        buffer: &'a mut Option<Buffer<f64>>,
    ) -> Result<ops::Gamma<'a>> {
        gamma.check(self.layout.rows)?;
        Ok(match gamma.0 {
            Rates::Shared(gamma) => gamma.into(),
            Rates::PerRow(gammas) => {
                (&*buffer.insert(self.stream.upload(&gammas.to_vec())?)).into()
            }
        })
    }

    fn output<T: Plain>(&self) -> Result<Buffer<T>> {
        self.stream.allocate(self.layout.len())
    }

    fn fetch<T: Plain>(&self, buffer: &Buffer<T>) -> Result<Array<T, D>> {
        let (mut shape, mut inverse) = (self.shape.clone(), self.order.clone());
        for (place, &axis) in self.order.slice().iter().enumerate() {
            (shape[place], inverse[axis]) = (self.shape[axis], place);
        }
        let ordered = Array::from_shape_vec(shape, self.stream.download(buffer)?);
        Ok(ordered.expect("the buffer has the layout's length").permuted_axes(inverse))
    }
}
