//! A client's writers against the replay's own.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stepwell_replay::{Autoreset, Batch, Prioritized, Replay, Tensor, batch};
use stepwell_share::{ErrorKind, VectorStep};

use crate::{eventually, kind, shared};

#[derive(Clone, Debug)]
enum Call {
    Add { jumps: bool, ends: bool, priority: Option<f64>, fault: Option<u8> },
    AddMany(usize),
    EndEpisode,
}

fn any_call() -> impl Strategy<Value = Call> {
    let rarely = || prop::bool::weighted(0.1);
    let priority = prop::option::weighted(0.3, prop::sample::select(&[0.0, 2.0, -1.0, f64::NAN]));
    let add = (rarely(), rarely(), priority, prop::option::weighted(0.2, 0..5u8));
    prop_oneof![
        10 => add.prop_map(|(jumps, ends, priority, fault)| Call::Add { jumps, ends, priority, fault }),
        1 => (1..4usize).prop_map(Call::AddMany),
        1 => Just(Call::EndEpisode),
    ]
}

fn transition(from: i32, ends: bool) -> Batch {
    batch! { "obs" => [from; 2], "next/obs" => [from + 1; 2], "reward" => 1.0f32, "terminated" => ends }
}

fn spoil(mut step: Batch, fault: u8) -> Batch {
    match fault {
        0 => step.insert("reward", 1.0f64).unwrap(),
        1 => step.insert("reward", [1.0f32]).unwrap(),
        2 => step.insert("extra", 1u8).unwrap(),
        3 => step = step.exclude(["reward"]).unwrap(),
        // Strided, which is no fault.
        _ => {
            let reached = step.as_slice::<i32>("next/obs").unwrap()[0];
            step.insert("next/obs", Tensor::from(reached).broadcast(&[2]).unwrap()).unwrap();
        }
    }
    step
}

fn message<T>(result: Result<T, impl ToString>) -> Result<T, String> {
    result.map_err(|error| error.to_string())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_call_succeeds_or_fails_as_it_does_locally(calls in vec(any_call(), 0..60), shares: bool) {
        let builder = || Replay::builder().identity(7).share_observations(shares).selector(Prioritized::new(1.0));
        let (local, (replay, _server, client)) = (builder().build()?, shared(builder()));
        let (mut near, mut far, mut reached) = (local.writer(), client.writer()?, 0);
        near.add(&transition(-1, false))?;
        far.add(&transition(-1, false))?;
        for call in calls {
            let (expected, got, to) = match call {
                Call::Add { jumps, ends, priority, fault } => {
                    let from = reached + 10 * i32::from(jumps);
                    let step = fault.into_iter().fold(transition(from, ends), spoil);
                    match priority {
                        Some(p) => (near.add_with_priority(&step, p), far.add_with_priority(&step, p), from + 1),
                        None => (near.add(&step), far.add(&step), from + 1),
                    }
                }
                Call::AddMany(count) => {
                    let to = reached + count as i32;
                    let steps = Batch::stack(&Vec::from_iter((reached..to).map(|from| transition(from, false))), 0)?;
                    (near.add_many(&steps), far.add_many(&steps), to)
                }
                Call::EndEpisode => {
                    near.end_episode();
                    (Ok(()), far.end_episode(), reached)
                }
            };
            reached = if expected.is_ok() { to } else { reached };
            prop_assert_eq!(message(got), message(expected));
        }
        prop_assert_eq!(far.in_episode()?, near.in_episode());
        prop_assert_eq!(replay.positions().all()?, local.positions().all()?);
        prop_assert_eq!(replay.masses(), local.masses());
    }
}

#[test]
fn steps_of_any_size_go_round_the_ring_in_order() {
    for (bytes, count) in [(0, 10_000), (100_001, 70), (3 << 20, 4)] {
        let (replay, _server, client) = shared(Replay::builder());
        let mut writer = client.writer().unwrap();
        for step in 0..count {
            writer.add(&batch! { "x" => vec![step as u8; bytes], "t" => step }).unwrap();
        }
        drop(writer);
        let stored = replay.positions().all().unwrap();
        assert_eq!(stored.as_slice::<i32>("t").unwrap(), Vec::from_iter(0..count));
        let expected = Vec::from_iter((0..count).map(|step| vec![step as u8; bytes])).concat();
        assert!(stored.as_slice::<u8>("x").unwrap() == expected);
    }
}

#[test]
fn published_steps_arrive_with_no_further_call_or_at_a_flush() {
    let (replay, server, client) = shared(Replay::builder());
    let mut writer = client.writer().unwrap();
    let mut add_ten = || (0..10).for_each(|_| writer.add(&batch! { "x" => 1u8 }).unwrap());
    add_ten();
    eventually("they have arrived", || replay.len() == 10);
    add_ten();
    server.flush();
    assert_eq!(replay.len(), 20);
    add_ten();
    assert_eq!(client.stats().unwrap().items, 30);
    add_ten();
    drop(server);
    assert_eq!(replay.len(), 40);
}

#[test]
fn strings_and_empty_children_arrive() {
    let (replay, _server, client) = shared(Replay::builder());
    assert_eq!(client.spec().unwrap(), None);
    let mut writer = client.writer().unwrap();
    for text in ["a", "größer", ""] {
        writer.add(&batch! { "text" => text, "info" => {} }).unwrap();
    }
    assert_eq!(client.spec().unwrap(), replay.spec());
    assert_eq!(
        replay.positions().all().unwrap().as_slice::<String>("text").unwrap(),
        ["a", "größer", ""]
    );
}

#[test]
fn a_name_is_free_again_once_its_writer_is_dropped() {
    let (_replay, _server, client) = shared(Replay::builder());
    for _ in 0..3 {
        let writer = client.named_writer("actor").unwrap();
        assert_eq!(
            kind(client.named_vector_writer("actor", 2, Autoreset::Disabled)),
            ErrorKind::Invalid
        );
        drop(writer);
        drop(client.named_vector_writer("actor", 2, Autoreset::Disabled).unwrap());
    }
}

#[test]
fn a_vector_writer_takes_masks_final_observations_and_priorities() {
    let (replay, _server, client) = shared(Replay::builder().selector(Prioritized::new(1.0)));
    assert_eq!(kind(client.vector_writer(usize::MAX, Autoreset::SameStep)), ErrorKind::Invalid);
    let mut writer = client.vector_writer(3, Autoreset::SameStep).unwrap();
    let steps = batch! { "obs" => [1u8, 2, 3], "next/obs" => [0u8, 12, 13], "terminated" => [true, false, false] };
    assert!(writer.add(&steps).unwrap_err().to_string().contains("final_observations"));

    let step = VectorStep::new(&steps).final_observations(&batch! { "obs" => [11u8, 0, 0] });
    writer.add(step.clone().mask(&[true, true, false]).priorities(&[2.0, 3.0, 100.0])).unwrap();
    assert_eq!(replay.positions().all().unwrap().as_slice::<u8>("next/obs").unwrap(), [11, 12]);
    assert_eq!(replay.masses().unwrap().total, 5.0);

    assert_eq!(kind(writer.add(step.clone())), ErrorKind::Discontinuous);
    writer.end_episodes(&[false, true, false]).unwrap();
    writer.add(step).unwrap();
}
