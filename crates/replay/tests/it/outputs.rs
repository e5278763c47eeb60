//! Chosen keys and the caller's memory give what a plain sample does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use stepwell_replay::{
    Batch, Builder, DType, Error, Fifo, Hindsight, Offsets, Padding, Prioritized, Replay, Stack,
    StepId, Stream, Tensor, Transitions, Windows, batch,
};

use crate::Outcome;
use crate::common::{assert_error, filled, noise, xs};

/// One replay of each kind of item, with every key that batches can get.
fn kinds() -> [fn() -> Builder; 6] {
    [
        || Replay::builder().selector(Prioritized::new(0.5).beta(0.4)),
        || Replay::builder().transitions(Transitions::new().n_step(3, 0.5)).compress(["obs/image"]),
        || Replay::builder().windows(4).stack_with(["obs/image"], Stack::new(2).axis(1)),
        || Replay::builder().windows(Windows::new(3).burn_in(1).padded().first_step_only(["text"])),
        || Replay::builder().offsets(Offsets::new().key("obs", [-2, 0]).pad(Padding::Zeros)),
        || {
            let hindsight = Hindsight::future("obs/at", "goal", |batch| {
                Ok(batch.get("goal")?.cast(DType::F32)?)
            });
            Replay::builder().transitions(Transitions::new().n_step(1, 0.5).hindsight(hindsight))
        },
    ]
}

fn varied(builder: Builder) -> Outcome<Replay> {
    let (replay, images) = (builder.identity(7).build()?, noise(&[21, 10, 10], 1));
    let each = |step: fn(i16) -> bool| Vec::from_iter((0..20).map(step));
    replay.writer().add_many(&batch! {
        "obs" => { "at" => Vec::from_iter(0..20i16), "image" => images.slice(0, ..20)? },
        "next/obs" => { "at" => Vec::from_iter(1..21i16), "image" => images.slice(0, 1..)? },
        "goal" => [99i16; 20],
        "reward" => Vec::from_iter((0..20u8).map(f32::from)),
        "is_first" => each(|step| step % 5 == 0),
        "is_last" => each(|_| false),
        "terminated" => each(|step| step == 9),
        "text" => Vec::from_iter((0..20).map(|step| format!("step {step}"))),
    })?;
    Ok(replay)
}

#[test]
fn each_key_alone_is_as_in_the_whole_batch() -> Outcome {
    for kind in kinds() {
        let (all, chosen) = (varied(kind())?, varied(kind())?);
        let spec = all.request(9).spec()?.unwrap();
        for key in spec.keys().paths().iter().map(String::as_str).chain(["obs", "next"]) {
            let expected = all.sample(9)?;
            assert_eq!(expected.spec(), spec);
            assert_eq!(chosen.request(9).keys([key]).sample()?, expected.select([key])?, "{key}");

            let (expected, mut out) = (all.sample(9)?, spec.zeros(&[])?.select([key])?);
            chosen.request(9).sample_into(&mut out)?;
            assert_eq!(out, expected.select([key])?, "{key}");
        }
    }
    Ok(())
}

#[test]
fn a_sampler_fills_the_callers_tensors_in_place() -> Outcome {
    for (kind, ahead) in kinds().into_iter().flat_map(|kind| [(kind, 0), (kind, 2)]) {
        let mut plain = varied(kind())?.sampler(9);
        let mut filling = varied(kind())?.sampler(9).ahead(ahead);
        let mut out = filling.spec()?.unwrap().zeros(&[])?;
        let address = out.as_slice::<u8>("obs/image")?.as_ptr();
        for _ in 0..4 {
            filling.next_into(&mut out)?;
            assert_eq!(out, plain.next()?);
        }
        assert_eq!(out.as_slice::<u8>("obs/image")?.as_ptr(), address);
    }
    Ok(())
}

#[test]
fn ids_come_in_the_form_of_their_tensor() -> Outcome {
    let replay = filled(Replay::builder().selector(Fifo::new()), 2)?;
    let expected = StepId::from_tensor(replay.sample(3)?.get("step_id")?)?;
    // The second starts four bytes into its memory.
    let unaligned = Tensor::from(vec![0i32; 13]).slice(0, 1..)?.reshape(&[3, 4])?;
    for ids in [Tensor::zeros(DType::I64, &[3, 2])?, unaligned] {
        let mut out = batch! { "step_id" => ids };
        replay.request(3).sample_into(&mut out)?;
        assert_eq!(StepId::from_tensor(out.get("step_id")?)?, expected);
    }
    Ok(())
}

#[test]
fn wrong_keys_and_tensors_are_refused_before_anything_is_drawn() -> Outcome {
    let queue = filled(Replay::builder().selector(Fifo::new()).remove_on_sample(), 4)?;
    let wrong = [
        (batch! { "x" => [0u32; 3] }, "`x`: expected u32[2] in `out`, got u32[3]"),
        (batch! { "x" => [0f32; 2] }, "got f32[2]"),
        (batch! { "y" => [0u32; 2] }, "`y`"),
        (Batch::new(), "at least one"),
    ];
    for (mut out, part) in wrong {
        assert_error(queue.request(2).sample_into(&mut out), part);
        assert_error(queue.sampler(2).ahead(1).next_into(&mut out), part);
    }
    assert_error(queue.request(2).keys(["x", "mask"]).sample(), "got `mask`");
    let mut unlisted = batch! { "x" => [0u32; 2] };
    assert_error(queue.request(2).keys(["step_id"]).sample_into(&mut unlisted), "got `x`");
    assert_eq!((queue.len(), queue.stats().samples), (4, 0));

    let episodes = filled(Replay::builder().episodes(), 4)?;
    assert_eq!(episodes.request(1).spec()?, None);
    assert_error(episodes.request(1).sample_into(&mut batch! { "x" => [[0u32; 4]] }), "episodes");
    Ok(())
}

#[test]
fn a_state_fits_only_a_sampler_with_the_same_keys() -> Outcome {
    let replay = filled(Replay::builder(), 4)?;
    let state = replay.sampler(2).keys(["x", "step_id"]).save()?;
    replay.sampler(2).keys(["step_id", "x"]).load(&state)?;
    assert_error(replay.sampler(2).keys(["x"]).load(&state), "keys");
    assert_error(replay.sampler(2).load(&state), "keys");
    Ok(())
}

/// Steps from 0 to 5 whose reward function is `call`ed with the number of its earlier calls.
fn relabelled(
    builder: Builder,
    call: impl Fn(usize) -> Outcome + Send + Sync + 'static,
) -> Outcome<Replay> {
    let calls = AtomicUsize::new(0);
    let hindsight = Hindsight::future("at", "goal", move |batch| {
        call(calls.fetch_add(1, Relaxed)).and_then(|()| Ok(batch.get("reward")?.clone()))
    });
    let replay = builder.transitions(Transitions::new().hindsight(hindsight)).build()?;
    let steps = batch! { "next/at" => [0u8; 6], "goal" => [0u8; 6], "reward" => [0f32; 6] };
    let mut numbered = crate::common::numbered(0..6);
    numbered.update(&steps);
    replay.writer().add_many(&numbered)?;
    Ok(replay)
}

#[test]
fn a_queue_gives_the_batch_of_a_failed_call_to_the_next() -> Outcome {
    let failing_once = || {
        let queue = Replay::builder().selector(Fifo::new()).remove_on_sample();
        relabelled(queue, |calls| if calls == 0 { Err("not now".into()) } else { Ok(()) })
    };
    let queue = failing_once()?;
    assert_error(queue.sample(2), "not now");
    assert_eq!([xs(&queue.sample(2)?), xs(&queue.sample(2)?)], [[0, 1], [2, 3]]);

    for ahead in [0, 1] {
        let queue = failing_once()?;
        let (mut batches, mut resumed) = (queue.sampler(2).ahead(ahead), queue.sampler(2));
        assert_error(batches.next(), "not now");
        resumed.load(&batches.save()?)?;
        assert_eq!([xs(&resumed.next()?), xs(&batches.next()?)], [[0, 1], [0, 1]]);
        assert_eq!(xs(&batches.next()?), [2, 3]);
    }
    Ok(())
}

#[test]
fn an_interrupted_reward_function_loses_no_batch() -> Outcome {
    let interrupt = |calls| if calls == 0 { Err(Error::Interrupted.into()) } else { Ok(()) };
    let interrupted = relabelled(Replay::builder(), interrupt)?;
    assert!(matches!(interrupted.sample(20), Err(Error::Interrupted)));
    let left_alone = relabelled(Replay::builder(), |_| Ok(()))?;
    assert_eq!(xs(&interrupted.sample(20)?), xs(&left_alone.sample(20)?));
    Ok(())
}

#[test]
fn a_reward_function_that_panicked_is_not_called_again() -> Outcome {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let replay = relabelled(Replay::builder(), move |_| {
        panic!("call {}", counted.fetch_add(1, Relaxed));
    })?;
    (0..2).for_each(|_| assert_error(replay.sample(1), "it panicked: call 0"));
    assert_eq!(calls.load(Relaxed), 1);
    Ok(())
}

#[test]
fn a_queue_loses_nothing_while_its_spilled_files_cannot_be_opened() -> Outcome {
    let directory = tempfile::tempdir()?;
    let (spill, moved) = (directory.path().join("spill"), directory.path().join("moved"));
    let builder = Replay::builder().selector(Fifo::new()).remove_on_sample();
    let queue = builder.spill(&spill, 1 << 20).build()?;
    queue.writer().add_many(&crate::common::pictured(0..3000))?;

    // A file in the directory's place makes every open fail, as a lack of descriptors would.
    if cfg!(unix) {
        std::fs::rename(&spill, &moved)?;
        std::fs::write(&spill, "")?;
        assert!(matches!(queue.sample(3), Err(Error::Io { .. })));
        std::fs::remove_file(&spill)?;
        std::fs::rename(&moved, &spill)?;
    }
    assert_eq!([xs(&queue.sample(3)?), xs(&queue.sample(3)?)], [[0, 1, 2], [3, 4, 5]]);
    Ok(())
}
