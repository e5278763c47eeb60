//! Every kernel against the CPU's `f64` result, on random inputs and poisoned outputs.

use anyhow::{Context, Result, ensure};
use ndarray::{Array2, ArrayRef2, Axis};
use stepwell_returns::cuda::{self, Buffer, Device, Layout, Stream};
use stepwell_returns::{self as cpu, Float};

pub(crate) const GAMMA: f64 = 0.99;
pub(crate) const LAMBDA: f64 = 0.95;

/// A row-major matrix's shape, and which axis is time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape(pub(crate) (usize, usize), pub(crate) Axis);

impl Shape {
    pub(crate) fn layout(self) -> Layout {
        match self {
            Self((steps, rows), Axis(0)) => Layout::time_major(steps, rows),
            Self((rows, steps), _) => Layout::time_contiguous(rows, steps),
        }
    }

    pub(crate) fn len(self) -> usize {
        self.0.0 * self.0.1
    }

    /// Numbers from -1 to 1 that are exact in `f32`.
    pub(crate) fn random(self) -> Array2<f64> {
        Array2::from_shape_simple_fn(self.0, || f64::from(2.0 * fastrand::f32() - 1.0))
    }
}

pub(crate) fn upload<F: Float>(stream: &Stream, array: &ArrayRef2<f64>) -> Result<Buffer<F>> {
    Ok(stream.upload(&array.iter().map(|&x| F::rounded(x)).collect::<Vec<_>>())?)
}

pub(crate) fn poisoned<F: Float>(stream: &Stream, len: usize) -> Result<Buffer<F>> {
    Ok(stream.upload(&vec![F::rounded(f64::NAN); len])?)
}

/// The error that a result of type `F` may have, relative to the size of the numbers around it.
fn precision<F>() -> f64 {
    if size_of::<F>() == 4 { 5e-6 } else { 1e-10 }
}

/// The root mean square, or 1 if that is more.
fn typical_size(array: &ArrayRef2<f64>) -> f64 {
    (array.fold(0.0, |sum, x| sum + x * x) / array.len() as f64).sqrt().max(1.0)
}

pub(crate) fn compare<F: Float>(
    stream: &Stream,
    got: &Buffer<F>,
    expected: &ArrayRef2<f64>,
) -> Result<()> {
    compare_within(stream, got, expected, precision::<F>() * typical_size(expected))
}

pub(crate) fn compare_within<'a, F: Float>(
    stream: &Stream,
    got: &Buffer<F>,
    expected: impl IntoIterator<Item = &'a f64>,
    bound: f64,
) -> Result<()> {
    for (i, (got, want)) in stream.download(got)?.into_iter().zip(expected).enumerate() {
        ensure!((got.into() - want).abs() <= bound, "element {i} is {got}, not {want}");
    }
    Ok(())
}

/// GAE's inputs on the device, and its outputs as the CPU computes them.
pub(crate) struct Rollout<F> {
    floats: [Buffer<F>; 3],
    flags: [Buffer<bool>; 2],
    layout: Layout,
    expected: (Array2<f64>, Array2<f64>),
    outputs: [Buffer<F>; 2],
}

impl<F: Float> Rollout<F> {
    pub(crate) fn new(stream: &Stream, shape: Shape, chance_of_end: f64) -> Result<Self> {
        let [reward, value, next_value] = &[(); 3].map(|()| shape.random());
        let flags =
            || Array2::from_shape_simple_fn(shape.0, || fastrand::f64() < chance_of_end / 2.0);
        let (terminated, truncated) = (&flags(), &flags());
        let steps = cpu::Steps::new(reward, next_value, terminated, truncated, shape.1)?;
        let flags =
            |flags: &Array2<bool>| stream.upload(flags.as_slice().expect("it is row-major"));
        Ok(Self {
            floats: [upload(stream, reward)?, upload(stream, value)?, upload(stream, next_value)?],
            flags: [flags(terminated)?, flags(truncated)?],
            layout: shape.layout(),
            expected: cpu::gae_and_returns(&steps, value, GAMMA, LAMBDA)?,
            outputs: [poisoned(stream, shape.len())?, poisoned(stream, shape.len())?],
        })
    }

    pub(crate) fn queue(&mut self, stream: &mut Stream) -> Result<()> {
        let ([reward, value, next_value], [terminated, truncated]) = (&self.floats, &self.flags);
        let steps = cuda::Steps::new(reward, next_value, terminated, truncated, self.layout);
        let [advantage, returns] = &mut self.outputs;
        Ok(stream.gae_and_returns_into(&steps, value, GAMMA, LAMBDA, advantage, returns)?)
    }

    pub(crate) fn compare(&self, stream: &Stream) -> Result<()> {
        compare(stream, &self.outputs[0], &self.expected.0).context("the advantage")?;
        compare(stream, &self.outputs[1], &self.expected.1).context("the returns")
    }
}

/// Masked GAE's inputs on the device, and its output as the CPU computes it.
pub(crate) struct Responses<F> {
    floats: [Buffer<F>; 2],
    mask: Buffer<bool>,
    layout: Layout,
    expected: Array2<f64>,
    output: Buffer<F>,
}

impl<F: Float> Responses<F> {
    pub(crate) fn new(stream: &Stream, shape: Shape) -> Result<Self> {
        let (reward, value) = (&shape.random(), &shape.random());
        let mask = &Array2::from_shape_simple_fn(shape.0, || fastrand::f64() < 0.25);
        Ok(Self {
            floats: [upload(stream, reward)?, upload(stream, value)?],
            mask: stream.upload(mask.as_slice().expect("it is row-major"))?,
            layout: shape.layout(),
            expected: cpu::masked_gae(reward, value, mask, GAMMA, LAMBDA, shape.1)?,
            output: poisoned(stream, shape.len())?,
        })
    }

    pub(crate) fn queue(&mut self, stream: &mut Stream) -> Result<()> {
        let Self { floats: [reward, value], mask, layout, output, .. } = self;
        Ok(stream.masked_gae_into(&*reward, &*value, &*mask, GAMMA, LAMBDA, *layout, output)?)
    }

    pub(crate) fn compare(&self, stream: &Stream) -> Result<()> {
        compare(stream, &self.output, &self.expected).context("the masked advantage")
    }
}

/// Returns how many shapes and types it checked.
pub(crate) fn run(device: &Device, small: bool) -> Result<usize> {
    let mut shapes = vec![(1, 1), (9, 127), (2, 16_388), (67, 33), (600, 36)];
    if !small {
        shapes.extend([(70_000, 3), (300, 20_000), (300, 20_001), (1, 20_000_003), (3, 3_000_000)]);
    }
    let mut stream = device.stream()?;
    for &shape in &shapes {
        for shape in [Shape(shape, Axis(0)), Shape(shape, Axis(1))] {
            check::<f32>(&mut stream, shape).with_context(|| format!("f32, {shape:?}"))?;
            check::<f64>(&mut stream, shape).with_context(|| format!("f64, {shape:?}"))?;
        }
    }
    Ok(4 * shapes.len())
}

fn check<F: Float>(stream: &mut Stream, shape: Shape) -> Result<()> {
    let (layout, time) = (shape.layout(), shape.1);
    let (x, y) = (shape.random(), shape.random());
    // Near 1, so that a carry matters many tiles later.
    let rows = shape.len() / x.len_of(time);
    let gammas: Vec<_> = (0..rows).map(|_| 1.0 - fastrand::f64() / 1e4).collect();
    let on_device = (upload::<F>(stream, &x)?, upload::<F>(stream, &y)?, stream.upload(&gammas)?);
    let (device_x, device_y, device_gammas) = (&on_device.0, &on_device.1, &on_device.2);

    let mut sums = poisoned(stream, shape.len())?;
    stream.discounted_cumsum_right_into(device_x, device_gammas, layout, &mut sums)?;
    let expected = cpu::discounted_cumsum_right(&x, &gammas, time)?;
    compare(stream, &sums, &expected).context("the right sum")?;

    // This runs the left sum too.
    let (mut grad_x, mut grad_gamma) = (poisoned(stream, shape.len())?, poisoned(stream, rows)?);
    let outputs = (&mut grad_x, &mut grad_gamma);
    stream.discounted_cumsum_right_grad_into(
        device_x,
        device_y,
        device_gammas,
        layout,
        outputs.0,
        outputs.1,
    )?;
    let expected = cpu::discounted_cumsum_right_grad(&x, &y, &gammas, time)?;
    compare(stream, &grad_x, &expected.x).context("the gradient for x")?;
    let size = typical_size(&expected.x) * (x.len_of(time) as f64).sqrt();
    compare_within(stream, &grad_gamma, &expected.gamma_per_row, precision::<F>() * size)
        .context("the gradient for gamma")?;

    let mut responses = Responses::<F>::new(stream, shape)?;
    responses.queue(stream)?;
    responses.compare(stream)?;

    let mut rollout = Rollout::<F>::new(stream, shape, 1e-3)?;
    rollout.queue(stream)?;
    rollout.compare(stream)
}
