//! The `cuda/` rows of the benchmark. Each checks its answer before it is printed.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use ndarray::{Array2, Axis};
use stepwell_returns as cpu;
use stepwell_returns::cuda::{Buffer, Device};

use crate::checks::{GAMMA, Responses, Rollout, Shape, compare, compare_within, poisoned, upload};
use crate::timer::{Timer, Times};

/// How many times as long as a device copy of as many bytes a large scan may take.
const TARGET: f64 = 1.15;

pub(crate) fn run(device: &Device, small: bool) -> Result<()> {
    let timer = &mut Timer::new(device, if small { 1 } else { 31 })?;
    let size = |full, tiny| if small { tiny } else { full };
    println!("| Row | µs | Over three series | Against | µs | Ratio | Target | Met |");
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    cumsum(timer, size((1, 1 << 28), (1, 9000)), true)?;
    cumsum(timer, size((4096, 65_536), (2, 4096)), true)?;
    gae(timer, size((1024, 65_536), (16, 64)), Some(TARGET))?;
    gae(timer, size((2048, 64), (200, 4)), None)?;
    masked_gae(timer, size((512, 8192), (4, 64)))?;
    cumsum(timer, size((1, 100_000), (1, 100)), false)
}

fn print(name: &str, ours: Times, against: &str, theirs: f64, target: Option<f64>) {
    let ([fastest, ours, slowest], ratio) = (ours, ours[1] / theirs);
    let verdict = match target {
        Some(target) => format!("≤ {target}x | {}", if ratio <= target { "yes" } else { "NO" }),
        None => " | ".to_owned(),
    };
    let ours = format!("{ours:.1} | {fastest:.1} to {slowest:.1}");
    println!("| {name} | {ours} | {against} | {theirs:.1} | {ratio:.2}x | {verdict} |");
}

/// A `large` row is timed against a copy, and a small one, whose cost is its launch, the CPU.
fn cumsum(timer: &mut Timer, (rows, steps): (usize, usize), large: bool) -> Result<()> {
    let (name, shape) = (&format!("cuda/cumsum_{rows}x{steps}"), Shape((rows, steps), Axis(1)));
    let x = shape.random();
    let (input, mut y) = (upload::<f32>(&timer.stream, &x)?, poisoned(&timer.stream, shape.len())?);
    let ours = timer.time(|stream| {
        Ok(stream.discounted_cumsum_right_into(&input, GAMMA, shape.layout(), &mut y)?)
    })?;
    let expected = cpu::discounted_cumsum_right(&x, GAMMA, Axis(1))?;
    compare(&timer.stream, &y, &expected).with_context(|| name.clone())?;
    if large {
        print(name, ours, "a device copy", timer.time_copy(8 * shape.len())?[1], Some(TARGET));
    } else {
        against_cpu(name, ours, &x.mapv(|x| x as f32));
    }
    against_cub(timer, name, ours, &x, &input)
}

/// CUB takes all the rows as one, left to right, which is no more work.
fn against_cub(
    timer: &mut Timer,
    name: &str,
    ours: Times,
    x: &Array2<f64>,
    input: &Buffer<f32>,
) -> Result<()> {
    let expected = cpu::discounted_cumsum_left(&x.flatten(), GAMMA, Axis(0))?;
    let kinds = [("CUB, f64 pairs", true), ("CUB, f32 pairs", true), ("CUB, no discount", false)];
    for (kind, (against, same_sums)) in (0..).zip(kinds) {
        let mut y = poisoned(&timer.stream, x.len())?;
        match timer.time_cub(kind, input, GAMMA, &mut y) {
            Ok(theirs) => {
                if same_sums {
                    compare_within(&timer.stream, &y, &expected, 1e-3).context(against)?;
                }
                print(name, ours, against, theirs[1], same_sums.then_some(1.0));
            }
            Err(error) => println!("| {name} | | | {against} did not run: {error} | | | | |"),
        }
    }
    Ok(())
}

fn against_cpu(name: &str, ours: Times, x: &Array2<f32>) {
    fn median_micros(mut work: impl FnMut()) -> f64 {
        let mut times = [(); 101].map(|()| {
            let start = Instant::now();
            work();
            start.elapsed()
        });
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e6
    }
    let x = x.as_slice().expect("it is row-major");
    let mut y = vec![0.0; x.len()];
    let scalar = median_micros(|| {
        let steps = black_box(&mut y).iter_mut().zip(x).rev();
        steps.fold(0.0, |next, (y, x)| {
            *y = x + GAMMA as f32 * next;
            *y
        });
    });
    print(name, ours, "a scalar loop", scalar, None);
    let simd = median_micros(|| {
        let sum = cpu::discounted_cumsum_right_into(x, GAMMA, Axis(0), black_box(&mut y));
        sum.expect("the lengths are equal");
    });
    print(name, ours, cpu::SimdLevel::current().name(), simd, None);
}

fn gae(timer: &mut Timer, (steps, rows): (usize, usize), target: Option<f64>) -> Result<()> {
    let (name, shape) = (&format!("cuda/gae_{steps}x{rows}"), Shape((steps, rows), Axis(0)));
    let mut rollout = Rollout::<f32>::new(&timer.stream, shape, 0.01)?;
    let ours = timer.time(|stream| rollout.queue(stream))?;
    rollout.compare(&timer.stream).with_context(|| name.clone())?;
    // Three floats and two flags in, two floats out.
    print(name, ours, "a device copy", timer.time_copy(22 * shape.len())?[1], target);
    Ok(())
}

fn masked_gae(timer: &mut Timer, (rows, steps): (usize, usize)) -> Result<()> {
    let (name, shape) = (&format!("cuda/masked_gae_{rows}x{steps}"), Shape((rows, steps), Axis(1)));
    let mut responses = Responses::<f32>::new(&timer.stream, shape)?;
    let ours = timer.time(|stream| responses.queue(stream))?;
    responses.compare(&timer.stream).with_context(|| name.clone())?;
    // Two floats and a flag in, one float out.
    print(name, ours, "a device copy", timer.time_copy(13 * shape.len())?[1], None);
    Ok(())
}
