//! Processes that are killed or suspended at random moments.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use stepwell_replay::{
    Autoreset, Batch, Builder, Capacity, Prioritized, Replay, Rng, StepId, Stream, batch,
};
use stepwell_share::{Client, ErrorKind, Server};

use crate::processes::{Child, role, say};
use crate::{PATIENCE, eventually, kind, shared};

const PIXELS: usize = 8192;

fn builder() -> Builder {
    let builder = Replay::builder().capacity(Capacity::Steps(20_000));
    builder.selector(Prioritized::new(1.0)).updatable(["state"])
}

/// Every byte of it follows from its index, so one that is torn shows.
fn step(index: u64) -> Batch {
    let pixels = || vec![index as u8; PIXELS];
    batch! { "image" => pixels(), "index" => index, "state" => pixels(), "truncated" => false }
}

fn assert_whole(batch: &Batch) {
    let ids = StepId::from_tensor(batch.get("step_id").unwrap()).unwrap();
    let indices = Vec::from_iter(ids.iter().map(|id| id.index()));
    assert_eq!(batch.as_slice::<u64>("index").unwrap(), indices);
    for key in ["image", "state"] {
        let rows = batch.as_slice::<u8>(key).unwrap().chunks(PIXELS);
        assert!(
            rows.zip(&indices).all(|(row, &index)| row == [index as u8; PIXELS]),
            "a torn {key}"
        );
    }
}

/// An actor or a learner, in a tight loop. An actor notes in a file how many of its adds have returned.
fn be_client(role: &[String]) {
    let client = Client::connect(&role[1]).unwrap();
    let progress = fs::File::create(&role[2]).unwrap();
    let note = |count: u64| progress.write_all_at(&count.to_le_bytes(), 0).unwrap();
    match role[0].as_str() {
        "actor" => {
            let mut writer = client.writer().unwrap();
            for index in 0.. {
                writer.add(&step(index)).unwrap();
                note(index + 1);
                (index == 0).then(|| say(writer.number()));
            }
        }
        "vector actor" => {
            let mut writer = client.vector_writer(40, Autoreset::Disabled).unwrap();
            for index in 0.. {
                writer.add(&Batch::stack([&step(index); 40], 0).unwrap()).unwrap();
                (index == 0).then(|| say(0));
            }
        }
        _ => {
            let mut sampler = client.sampler(40).open().unwrap();
            for count in 1.. {
                let batch = sampler.next().unwrap();
                assert_whole(&batch);
                let ids = batch.get("step_id").unwrap();
                client.update(ids, &batch.select(["state"]).unwrap()).unwrap();
                client.update_priorities(ids, &[1.0; 40]).unwrap();
                note(count);
                (count == 1).then(|| say(0));
            }
        }
    }
}

struct Running {
    child: Child,
    number: u64,
    progress: tempfile::NamedTempFile,
}

/// Returns once it has made its first call.
fn start(role: &str, server: &Path) -> Running {
    let progress = tempfile::NamedTempFile::new().unwrap();
    let mut child =
        Child::start(&[role, server.to_str().unwrap(), progress.path().to_str().unwrap()]);
    let line = child.hear();
    let number = line.parse().unwrap_or_else(|_| panic!("{line}{}", child.rest()));
    Running { child, number, progress }
}

fn progress(file: &tempfile::NamedTempFile) -> u64 {
    u64::from_le_bytes(fs::read(file).unwrap().try_into().unwrap())
}

/// This process's descriptors, threads and mappings of shared memory.
fn resources() -> [usize; 3] {
    let [files, threads] =
        ["fd", "task"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count());
    [
        files,
        threads,
        fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:stepwell").count(),
    ]
}

/// `STEPWELL_KILL_ROUNDS=1000` makes it a long test.
#[test]
fn clients_that_are_killed_leave_their_steps_and_nothing_else() {
    match role() {
        // The owner is a child too, so that no other test changes its resources.
        None => return assert_eq!(Child::start(&["owner"]).rest(), "done\n"),
        Some(role) if role[0] != "owner" => return be_client(&role),
        Some(_) => {}
    }
    let replay = builder().build().unwrap();
    let server = Server::start(&replay).unwrap();
    let (idle, mut rng) = (resources(), Rng::new(0, 0));
    for _ in 0..env::var("STEPWELL_KILL_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap()) {
        replay.clear();
        // The actor comes last, so that the others have yet to evict its steps.
        let mut clients =
            Vec::from(["vector actor", "learner", "actor"].map(|role| start(role, server.path())));
        let (actor, published) = (clients[2].number, clients[2].progress.reopen().unwrap());
        rng.shuffle(&mut clients);
        for client in clients {
            thread::sleep(Duration::from_micros(rng.below(4000)));
            assert_eq!(client.child.kill(), "");
            assert_whole(&replay.request(8).timeout(PATIENCE).sample().unwrap());
        }
        let mut count = [0; 8];
        published.read_exact_at(&mut count, 0).unwrap();
        drop(published);
        eventually("the clients' resources are freed", || resources() == idle);

        let stored = replay.positions().all().unwrap();
        assert_whole(&stored);
        let ids = StepId::from_tensor(stored.get("step_id").unwrap()).unwrap();
        let ends = HashMap::<_, _>::from_iter(
            replay.positions().writers().into_iter().map(|(writer, held)| (writer, held.end)),
        );
        for (id, &truncated) in ids.iter().zip(stored.as_slice::<bool>("truncated").unwrap()) {
            assert_eq!(truncated, id.index() + 1 == ends[&id.writer()]);
        }
        // It may have been killed between an add and its note.
        assert!(matches!(ends[&actor].checked_sub(u64::from_le_bytes(count)), Some(0 | 1)));
    }
    say("done");
}

#[test]
fn a_suspended_client_holds_up_no_other_and_goes_on_afterwards() {
    if let Some(role) = role() {
        return be_client(&role);
    }
    let (replay, server, client) = shared(builder());
    let others = ["actor", "vector actor", "learner"].map(|role| start(role, server.path()));
    let (mut writer, mut rng) = (client.writer().unwrap(), Rng::new(0, 0));
    writer.set_timeout(Some(PATIENCE));
    for index in 0..20 {
        thread::sleep(Duration::from_micros(rng.below(2000)));
        others.iter().for_each(|other| other.child.suspend());
        writer.add(&step(index)).unwrap();
        writer.flush().unwrap();
        let batch = client.request(8).timeout(PATIENCE).sample().unwrap();
        assert_whole(&batch);
        client.update(batch.get("step_id").unwrap(), &batch.select(["state"]).unwrap()).unwrap();
        others.iter().for_each(|other| other.child.resume());
    }
    for other in [&others[0], &others[2]] {
        let before = progress(&other.progress);
        eventually("it goes on", || progress(&other.progress) > before);
    }
    others.iter().for_each(|other| other.child.suspend());
    drop(server);
    assert_whole(&replay.sample(100).unwrap());
}

fn start_owner(directory: &Path) -> (Child, Client) {
    let mut owner = Child::start(&[directory.to_str().unwrap()]);
    let client = Client::connect(owner.hear()).unwrap();
    (owner, client)
}

fn be_owner(directory: &str) {
    let server =
        Server::start_in(&Replay::builder().min_items(10).build().unwrap(), directory).unwrap();
    say(server.path().display());
    thread::sleep(PATIENCE);
}

#[test]
fn every_call_fails_once_the_owner_is_killed() {
    if let Some(role) = role() {
        return be_owner(&role[0]);
    }
    let directory = tempfile::tempdir().unwrap();
    let (owner, client) = start_owner(directory.path());
    let mut writer = client.writer().unwrap();
    writer.add(&step(0)).unwrap();
    thread::scope(|threads| {
        let learner = threads.spawn(|| client.sample(1));
        eventually("it waits", || client.stats().unwrap().sample_wait > Duration::ZERO);
        drop(owner);
        assert_eq!(kind(learner.join().unwrap()), ErrorKind::Disconnected);
    });
    assert_eq!([kind(writer.add(&step(1))), kind(client.writer())], [ErrorKind::Disconnected; 2]);

    let _next_owner = start_owner(directory.path());
    assert!(!client.path().exists());
}

#[test]
fn calls_time_out_while_the_owner_is_suspended_and_a_retry_adds_once() {
    if let Some(role) = role() {
        return be_owner(&role[0]);
    }
    let directory = tempfile::tempdir().unwrap();
    let (owner, client) = start_owner(directory.path());
    let mut writer = client.writer().unwrap();
    // More than the socket holds.
    let steps = Batch::stack([&step(0); 100], 0).unwrap();
    owner.suspend();
    writer.set_timeout(Some(Duration::ZERO));
    for _ in 0..3 {
        assert_eq!(kind(writer.add_many(&steps)), ErrorKind::Timeout);
    }
    owner.resume();
    writer.set_timeout(None);
    writer.add_many(&steps).unwrap();
    assert_eq!(client.stats().unwrap().inserts, 100);
}
