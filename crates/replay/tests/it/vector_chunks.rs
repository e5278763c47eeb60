//! The memory of environments that share chunks, and the ways of adding that the model test lacks.

use stepwell_replay::{Autoreset, Batch, Capacity, Replay, Tensor, VectorStep, batch};

use crate::Outcome;
use crate::common::assert_error;

const ENVIRONMENTS: usize = 64;
const STEP_BYTES: usize = 1000;

fn steps() -> Outcome<Batch> {
    Ok(
        batch! { "x" => Tensor::from_vec(&[ENVIRONMENTS, STEP_BYTES], vec![1u8; ENVIRONMENTS * STEP_BYTES])? },
    )
}

#[test]
fn environments_that_are_seldom_stepped_do_not_keep_the_others_steps_in_memory() -> Outcome {
    let (replay, steps) =
        (Replay::builder().capacity(Capacity::StepsPerWriter(100)).build()?, steps()?);
    let mut writer = replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled);
    for time in 0..1500 {
        let mask = Vec::from_iter((0..ENVIRONMENTS).map(|at| at > 0 || time % 20 == 0));
        writer.add(VectorStep::new(&steps).mask(&mask))?;
    }
    // Sharing throughout would hold all 1,500 time steps.
    assert!(replay.usage().chunks < 2 * replay.stats().bytes, "{:?}", replay.usage());
    Ok(())
}

#[test]
fn a_rollout_has_its_time_steps_first() -> Outcome {
    let replay = Replay::builder().build()?;
    let mut writer = replay.vector_writer(2, Autoreset::Disabled);
    assert_error(writer.add_many(&batch! { "x" => [[0u8; 3]; 2] }), "time steps of 2 environments");
    let rollout = batch! { "x" => [[0u8; 2]; 3] };
    assert_error(writer.add_many(VectorStep::new(&rollout).mask(&[true; 2])), "each of 6 steps");
    assert!(replay.spec().is_none());
    Ok(())
}

#[test]
fn bytes_are_checked_as_far_as_they_can_be() -> Outcome {
    assert_error(Replay::builder().build()?.writer().add_bytes(&[&[0]], None), "`spec`");
    let step = batch! { "action" => 1u16, "terminated" => true };
    let replay = Replay::builder().spec(step.spec()).build()?;
    let mut writer = replay.writer();
    assert_error(writer.add_bytes(&[&[1, 0]], None), "one for each of 2 keys");
    assert_error(writer.add_bytes(&[&[1], &[1]], None), "`action`: expected the 2 bytes");
    assert_error(writer.add_bytes(&[&[1, 0], &[2]], None), "0 or 1");
    assert_error(writer.add_bytes(&[&[1, 0], &[1]], Some(-1.0)), "priority");
    writer.add_bytes(&[&[1, 0], &[1]], None)?;
    assert_eq!(replay.positions().all()?.exclude(["step_id"])?, Batch::stack([&step], 0)?);

    let texts = Replay::builder().spec(batch! { "note" => "text" }.spec()).build()?;
    assert_error(texts.writer().add_bytes(&[b"text"], None), "strings");
    Ok(())
}
