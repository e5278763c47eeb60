//! Memory and threads.

use ndarray::{Array1, Axis};
use stepwell_returns::*;

use crate::case::Case;

#[test]
fn into_forms_allocate_nothing() {
    let case = Case::random(0, (70, 21), 0.05);
    let Case { reward: x, value, log_rho, terminated, truncated, .. } = &case;
    let (mut a, mut b, mut mask) = (x.clone(), x.t().to_owned().reversed_axes(), truncated.clone());
    let (values, mut totals) = (Case::random(0, (71, 21), 0.0).value, Array1::zeros(21));
    let mut everything = || -> Result<()> {
        let steps = &Steps::new(x, &case.next_value, terminated, truncated, Axis(0))?;
        discounted_cumsum_right_into(x, 0.9, Axis(1), &mut a)?;
        discounted_cumsum_left_into(x, &[0.9; 21], Axis(0), &mut b)?;
        discounted_cumsum_right_grad_into(x, value, 0.9, Axis(0), &mut a, &mut totals)?;
        discounted_returns_into(steps, 0.9, &mut a)?;
        n_step_returns_into(steps, 0.9, 3, &mut a)?;
        gae_and_returns_into(steps, value, 0.9, 0.9, &mut a, &mut b)?;
        vtrace_into(steps, value, log_rho, 0.9, VTraceOptions::default(), &mut a, &mut b)?;
        retrace_into(steps, value, log_rho, 0.9, 0.9, &mut a)?;
        masked_gae_into(x, value, truncated, 0.9, 0.9, Axis(1), &mut a)?;
        masked_whiten_into(x, truncated, 1e-8, &mut b)?;
        let mode = Autoreset::NextStep { ended_before: &[false; 21] };
        bootstrap_into(&values, terminated, truncated, mode, &mut a, &mut mask)
    };
    assert_eq!(allocation_counter::measure(|| everything().unwrap()).count_total, 0);
}

#[cfg(target_pointer_width = "64")]
#[test]
fn a_result_too_large_for_memory_is_an_error() {
    let (one, no) = (ndarray::arr0(1.0f32), ndarray::arr0(false));
    let shape = (1 << 28, 1 << 28);
    let (x, flags) = (one.broadcast(shape).unwrap(), no.broadcast(shape).unwrap());
    let steps = &Steps::new(x, x, flags, flags, Axis(0)).unwrap();
    let no_steps = one.broadcast((0, 1 << 56)).unwrap();
    let results = [
        discounted_cumsum_right(x, 0.5, Axis(0)).map(drop),
        discounted_cumsum_right_grad(no_steps, no_steps, 0.5, Axis(0)).map(drop),
        gae(steps, x, 0.5, 0.5).map(drop),
        n_step_returns(steps, 0.5, 3).map(drop),
        masked_gae(x, x, flags, 0.5, 0.5, Axis(0)).map(drop),
        masked_whiten(x, flags, 0.0).map(drop),
        group_advantages(x, flags, GroupMethod::Rloo).map(drop),
        bootstrap(x, flags, flags, Autoreset::Disabled { final_values: &[] }).map(drop),
    ];
    for result in results {
        assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
    }
}

#[cfg(feature = "parallel")]
#[test]
fn the_bits_do_not_depend_on_the_number_of_threads() {
    use crate::case::Op;
    use crate::paths::{Backend, Layout, Path};

    let case = Case::random(0, (2003, 203), 0.01).varying();
    let backend = Backend::Cpu(SimdLevel::current());
    for (op, layout) in
        [(Op::Gae, Layout::TimeMajor), (Op::Grad { right: true }, Layout::TimeContiguous)]
    {
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| Path { backend, layout, is_f32: false }.run(op, &case))
        });
        assert!(one == three, "{op:?} in {layout:?}");
    }
}
