//! A client's batches and updates against the replay's own.

use std::collections::HashSet;

use stepwell_replay::{Batch, Builder, Prioritized, Replay, Stream, Tensor, batch};
use stepwell_share::ErrorKind;

use crate::{kind, shared};

/// Three episodes, of 3, 5 and 22 steps.
fn fill(replay: &Replay) {
    let mut writer = replay.writer();
    for step in 0..30u8 {
        let step = batch! {
            "image" => vec![step; 9000], "seen" => vec![step % 2 == 0; 9000], "text" => step.to_string(),
            "reward" => f32::from(step), "terminated" => [2, 7, 29].contains(&step),
        };
        writer.add(&step).unwrap();
    }
}

fn address(batch: &Batch) -> usize {
    batch.get("image").unwrap().as_bytes().unwrap().as_ptr().addr()
}

#[test]
fn batches_are_those_that_the_owner_would_get() {
    let kinds: [fn(Builder) -> Builder; 3] = [
        |builder| builder.windows(4),
        Builder::episodes,
        |builder| builder.stack(["image"], 3).compress(["image"]),
    ];
    for kind in kinds {
        let builder = || kind(Replay::builder().identity(7));
        let (local, (replay, _server, client)) = (builder().build().unwrap(), shared(builder()));
        fill(&local);
        fill(&replay);
        let (mut near, mut far) = (local.sampler(3), client.sampler(3).open().unwrap());
        for _ in 0..10 {
            assert!(far.next().unwrap() == near.next().unwrap());
            assert!(client.sample(2).unwrap() == local.sample(2).unwrap());
        }
        let mut near = local.sampler(3).keys(["image"]).seed(5).for_evaluation();
        let mut far =
            client.sampler(3).keys(["image"]).seed(5).for_evaluation().threads(2).open().unwrap();
        assert!(far.next().unwrap() == near.next().unwrap());
        assert_eq!(
            client.request(1).keys(["text"]).sample().unwrap(),
            local.request(1).keys(["text"]).sample().unwrap()
        );
        assert_eq!(client.stats().unwrap(), local.stats());
    }
}

#[test]
fn a_batch_is_the_learners_until_it_is_dropped_and_outlives_the_owner() {
    let (replay, server, client) = shared(Replay::builder().windows(4));
    fill(&replay);
    let mut sampler = client.sampler(2).open().unwrap();
    let reused = HashSet::<usize>::from_iter((0..20).map(|_| address(&sampler.next().unwrap())));
    assert!(reused.len() <= 2);

    // More than the client keeps track of.
    let mut kept = Vec::from_iter((0..600).map(|_| sampler.next().unwrap()));
    drop((sampler, client, server));
    for batch in &kept {
        let images = batch.as_slice::<u8>("image").unwrap().chunks(9000);
        let rewards = batch.as_slice::<f32>("reward").unwrap();
        assert!(images.zip(rewards).all(|(image, &reward)| image == [reward as u8; 9000]));
    }
    let before = address(&kept[0]);
    kept[0].as_slice_mut::<u8>("image").unwrap().fill(99);
    assert_eq!(address(&kept[0]), before);
}

#[test]
fn a_batch_may_have_more_large_keys_than_one_message_has_files() {
    let (replay, _server, client) = shared(Replay::builder());
    let step =
        Batch::from_pairs((0..150u8).map(|key| (key.to_string(), Tensor::from(vec![key; 20_000]))))
            .unwrap();
    replay.writer().add(&step).unwrap();
    for _ in 0..4 {
        assert!(client.sample(1).unwrap() == replay.sample(1).unwrap());
    }
}

#[test]
fn a_state_resumes_in_either_process() {
    let (replay, _server, client) = shared(Replay::builder().windows(4));
    fill(&replay);
    let mut far = client.sampler(2).open().unwrap().prefetch(2);
    far.next().unwrap();
    let (state, expected) = (far.save().unwrap(), far.next().unwrap());
    let mut near = replay.sampler(2).ahead(2);
    near.load(&state).unwrap();
    assert!(near.next().unwrap() == expected);

    far.load(&near.save().unwrap()).unwrap();
    for _ in 0..4 {
        assert!(far.next().unwrap() == near.next().unwrap());
    }
    assert!(
        client
            .sampler(3)
            .open()
            .unwrap()
            .load(&state)
            .unwrap_err()
            .to_string()
            .contains("sampler.items")
    );
}

#[test]
fn updates_reach_the_replay() {
    let builder = Replay::builder().selector(Prioritized::new(1.0).beta(0.5)).updatable(["x"]);
    let (replay, _server, client) = shared(builder);
    replay.writer().add(&batch! { "x" => vec![0u8; 1 << 20] }).unwrap();
    let ids = client.sample(1).unwrap().get("step_id").unwrap().clone();
    let values = batch! { "x" => Tensor::from(7u8).broadcast(&[1, 1 << 20]).unwrap() };

    assert_eq!(client.update(&ids, &values).unwrap(), 0);
    assert!(replay.sample(1).unwrap().as_slice::<u8>("x").unwrap() == vec![7; 1 << 20]);
    assert_eq!(client.update_priorities(&ids, &[3.0f32]).unwrap(), 0);
    assert_eq!(replay.masses().unwrap().total, 3.0);
    client.set_beta(1.0).unwrap();

    assert_eq!(kind(client.update_priorities(&ids, &[f32::NAN])), ErrorKind::Invalid);
    assert_eq!(kind(client.set_beta(-1.0)), ErrorKind::Invalid);
    replay.clear();
    assert_eq!(client.update(&ids, &values).unwrap(), 1);
}

#[test]
fn a_batch_that_no_machine_could_hold_is_refused() {
    let (replay, _server, client) = shared(Replay::builder());
    replay.writer().add(&batch! { "x" => vec![0u8; 16 << 20] }).unwrap();
    assert_eq!(kind(client.sample(1 << 24)), ErrorKind::OutOfMemory);
    assert!(client.sample(usize::MAX).is_err());
    assert_eq!(client.sample(1).unwrap().len().unwrap(), 1);
}
