//! Rate limits, timeouts, interrupts and the ways in which sharing ends.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use stepwell_replay::{
    Autoreset, Batch, Capacity, Checkpoints, Replay, SamplesPerInsert, Stream, batch,
};
use stepwell_share::{Client, ErrorKind, Server, VectorStep};
use stepwell_streams::checkpoint::Operation;
use stepwell_streams::{Error, Interrupt};

use crate::{eventually, kind, shared};

const MOMENT: Duration = Duration::from_millis(50);

fn limited() -> stepwell_replay::Builder {
    Replay::builder().rate_limit(SamplesPerInsert::new(2.0, 1.0))
}

#[test]
fn a_rate_limit_holds_up_the_very_add_that_it_would_locally() {
    let (replay, _server, client) = shared(limited());
    let (mut writer, step) = (client.writer().unwrap(), batch! { "x" => 1u8 });
    writer.set_timeout(Some(MOMENT));
    for added in 1..4 {
        writer.add(&step).unwrap();
        let start = Instant::now();
        assert_eq!(kind(writer.add(&step)), ErrorKind::Timeout);
        assert!(start.elapsed() >= MOMENT);
        assert_eq!(replay.len(), added);
        client.sample(2).unwrap();
    }

    writer.set_timeout(None);
    let actor = thread::spawn(move || (0..100).try_for_each(|_| writer.add(&step)));
    for _ in 0..100 {
        client.sample(2).unwrap();
        let stats = replay.stats();
        assert!((2 * stats.inserts).abs_diff(stats.samples) <= 3);
    }
    actor.join().unwrap().unwrap();
}

#[test]
fn a_wait_that_timed_out_or_was_interrupted_can_be_taken_up_again() {
    let (replay, _server, client) = shared(Replay::builder());
    assert_eq!(kind(client.request(1).timeout(Duration::ZERO).sample()), ErrorKind::Timeout);
    let mut sampler = client.sampler(1).timeout(MOMENT).open().unwrap();
    assert!(matches!(sampler.next(), Err(Error::Timeout(_))));

    let interrupt = Interrupt::new();
    thread::scope(|threads| {
        let waiting = threads.spawn(|| interrupt.scope(|| client.sample(1)));
        eventually("it waits", || replay.stats().sample_wait > 2 * MOMENT);
        assert_eq!(client.stats().unwrap().items, 0);
        interrupt.raise();
        assert_eq!(kind(waiting.join().unwrap()), ErrorKind::Interrupted);
    });
    replay.writer().add(&batch! { "x" => 1u8 }).unwrap();
    assert_eq!(interrupt.scope(|| sampler.next()).unwrap().as_slice::<u8>("x").unwrap(), [1]);
    assert_eq!(replay.stats().samples, 1);
}

#[test]
fn closing_the_replay_fails_adds_and_ends_streams() {
    let (replay, _server, client) = shared(Replay::builder().min_items(100));
    let (mut writer, step) = (client.writer().unwrap(), batch! { "x" => 1u8 });
    writer.add(&step).unwrap();
    let mut sampler = client.sampler(1).open().unwrap();
    let learner = thread::spawn(move || sampler.next());
    replay.close();
    thread::sleep(MOMENT);
    assert_eq!([kind(writer.add(&step)), kind(writer.add(&step))], [ErrorKind::Closed; 2]);
    assert!(matches!(learner.join().unwrap(), Err(Error::End)));
    assert_eq!(kind(client.sample(1)), ErrorKind::Closed);
}

#[test]
fn dropping_the_server_fails_every_call_and_leaves_nothing_behind() {
    // Longer than a socket's path may be.
    let directory = tempfile::Builder::new().prefix(&"long ".repeat(30)).tempdir().unwrap();
    let replay = limited().build().unwrap();
    let server = Server::start_in(&replay, &directory).unwrap();
    assert_eq!(server.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let client = Client::connect(server.path()).unwrap();
    let (mut writer, mut sampler) = (client.writer().unwrap(), client.sampler(1).open().unwrap());
    let mut vector_writer = client.vector_writer(1, Autoreset::Disabled).unwrap();
    let actor = thread::spawn(move || (0..2).try_for_each(|_| writer.add(&batch! { "x" => 1u8 })));
    eventually("it waits", || replay.stats().add_wait > Duration::ZERO);
    drop(server);

    let kinds = [
        kind(actor.join().unwrap()),
        kind(vector_writer.add(&batch! { "x" => [1u8] })),
        sampler.next().unwrap_err().downcast_ref::<stepwell_share::Error>().unwrap().kind(),
        kind(client.stats()),
        kind(client.writer()),
        kind(Client::connect(client.path())),
    ];
    assert_eq!(kinds, [ErrorKind::Disconnected; 6]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    assert_eq!(replay.sample(1).unwrap().len().unwrap(), 1);
}

#[test]
fn a_published_step_that_the_owner_cannot_store_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let spill = directory.path().join("spill");
    let (_replay, _server, client) = shared(Replay::builder().spill(&spill, 4 << 20));
    let (mut writer, step) = (client.writer().unwrap(), batch! { "x" => vec![1u8; 10_000] });
    writer.add(&step).unwrap();
    _ = std::fs::remove_dir_all(&spill);
    std::fs::write(&spill, "no longer a folder").unwrap();

    let error = (0..10_000).try_for_each(|_| writer.add(&step)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert!(error.to_string().starts_with("a step was lost"), "{error}");
    assert_eq!([kind(writer.add(&step)), kind(writer.close())], [ErrorKind::Io; 2]);
}

#[test]
fn adds_of_many_steps_go_on_where_a_slow_save_held_them_up() {
    let builder = || Replay::builder().capacity(Capacity::Steps(40)).chunk_steps(4).save_buffer(1);
    let (replay, _server, client) = shared(builder());
    let (mut writer, mut vector_writer) =
        (client.writer().unwrap(), client.vector_writer(2, Autoreset::Disabled).unwrap());
    let rows =
        Batch::stack(&Vec::from_iter((0..60u8).map(|x| batch! { "x" => vec![x; 300_000] })), 0)
            .unwrap();
    let rollout = Batch::stack([&rows, &rows], 1).unwrap();
    let directory = tempfile::tempdir().unwrap();
    // The disk stands still until adds have waited for more than one request may.
    let (watched, patience) = (replay.clone(), Arc::new(Mutex::new(Duration::ZERO)));
    let own_patience = patience.clone();
    let slow = move |operation, _: &_| {
        let is_due = || watched.stats().add_wait >= *own_patience.lock().unwrap();
        eventually("adds have waited", || operation != Operation::Write || is_due());
        Ok(())
    };
    let mut checkpoints = Checkpoints::builder().before_io(slow).open(&directory).unwrap();
    writer.add_many(&rows).unwrap();

    for (round, added) in [(0, 120), (1, 210)] {
        *patience.lock().unwrap() = replay.stats().add_wait + MOMENT;
        let saving = checkpoints.begin(round).part("replay", &replay).commit().unwrap();
        match round {
            0 => writer.add_many_with_priorities(&rows, &[1.0; 60]),
            _ => vector_writer
                .add_many(VectorStep::new(&rollout).mask(&[true, false, true, true].repeat(30))),
        }
        .unwrap();
        saving.wait().unwrap();
        assert_eq!(replay.stats().inserts, added);
    }
}
