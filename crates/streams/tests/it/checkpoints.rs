//! Saving and restoring when nothing goes wrong with the disk.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use stepwell_batch::{Batch, batch};
use stepwell_streams::checkpoint::{FileRange, Operation};
use stepwell_streams::{
    Checkpoint, Checkpoints, Error, Interrupt, PendingBatch, Result, State, Stream, generate,
    with_timeout,
};
use tempfile::tempdir;

use crate::pages::{Pages, bytes_on_disk, custom, files, latest, steps};
use crate::{message, take};

#[test]
fn every_kind_of_entry_comes_back_in_a_later_run() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("new folder/é");
    let stream = || {
        generate(|index| batch! { "x" => [[index, 9]], "is_first" => [[false; 2]] })
            .consec(1, 2)
            .prefetch(2)
    };
    let (mut first, mut second, mut pages) = (stream(), stream(), Pages::default());
    take(&mut first, 3);
    pages.add(0..1, 2_500_000, 0).add(1..3, 700_000, 0).add(3..4, 0, 0);
    let settings = BTreeMap::from([("rate".to_owned(), 0.1)]);

    let mut checkpoints = Checkpoints::open(&path).unwrap();
    assert!(checkpoints.latest().unwrap().is_none());
    let draft = checkpoints
        .begin(3)
        .part("pages", &pages)
        .stream("batches", &first)
        .value("settings", &settings);
    draft.bytes("", []).file("../net.pt", |path| fs::write(path, "weights")).commit().unwrap();
    drop(checkpoints);

    let checkpoints = Checkpoints::open(&path).unwrap();
    let checkpoint = latest(&checkpoints);
    checkpoint.verify().unwrap();
    assert!(checkpoint.names().eq(["", "../net.pt", "batches", "pages", "settings"]));
    assert_eq!(checkpoint.value::<BTreeMap<String, f64>>("settings").unwrap(), settings);
    assert_eq!(checkpoint.bytes("").unwrap(), b"");
    let weights = checkpoint.file("../net.pt").unwrap();
    assert!(weights.starts_with(checkpoints.directory()) && weights.extension().unwrap() == "pt");
    assert_eq!(fs::read(weights).unwrap(), b"weights");
    checkpoint.load_stream("batches", &mut second).unwrap();
    assert_eq!(take(&mut second, 4), take(&mut first, 4));
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn asking_for_the_wrong_thing_names_it() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::default();
    checkpoints
        .begin(0)
        .value("step", &3)
        .part("pages", pages.add(0..1, 8, 0))
        .commit()
        .unwrap()
        .wait()
        .unwrap();
    let checkpoint = latest(&checkpoints);
    assert!(message(checkpoint.bytes("step")).ends_with("expected bytes, got a value"));
    assert!(
        message(checkpoint.value::<u8>("stpe"))
            .ends_with(r#"got nothing (it holds ["pages", "step"])"#)
    );
    assert!(message(checkpoint.value::<String>("step")).starts_with("`step`: "));
    let reader = checkpoint.part("pages").unwrap();
    assert!(message(reader.read("1")).starts_with("`1` of `pages`"));
    assert!(message(reader.read_into("0", &mut [0; 9])).ends_with("expected 9 bytes, got 8"));
}

#[test]
fn a_bad_draft_saves_nothing_and_leaves_nothing() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let twice = checkpoints.begin(0).file("a", |path| fs::write(path, "1")).value("a", &2).commit();
    assert!(message(twice).ends_with("`a` twice"));
    let failed = checkpoints
        .begin(0)
        .file("a", |path| fs::write(path, "1").and(Err(io::Error::other("no GPU"))))
        .commit();
    assert_eq!(message(failed), "no GPU");
    assert!(
        message(checkpoints.begin(0).file("a", |_| io::Result::Ok(())).commit())
            .contains("expected a file")
    );
    let repeats = custom(|snapshot| (0..2).for_each(|_| snapshot.blob("b", |_| Ok(()))));
    assert!(
        message(checkpoints.begin(0).part("a", &repeats).commit().unwrap().wait())
            .ends_with("`b` twice")
    );
    assert!(files(directory.path()).is_empty());
    assert!(message(Checkpoints::builder().keep(0).open(&directory)).contains("`keep`"));
}

#[test]
fn a_second_writer_is_locked_out_but_a_reader_is_not() {
    let directory = tempdir().unwrap();
    let mut first = Checkpoints::open(&directory).unwrap();
    first.begin(5).commit().unwrap().wait().unwrap();
    assert!(matches!(Checkpoints::open(&directory), Err(Error::Locked { .. })));
    assert_eq!(Checkpoint::list(&directory).unwrap().next().unwrap().unwrap().step(), 5);
    drop(first);
    Checkpoints::open(&directory).unwrap();
}

#[test]
fn the_last_saved_are_kept_whatever_their_steps_and_foreign_files_stay() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::builder().keep(3).open(&directory).unwrap();
    let foreign = ["notes.txt", "1.manifest", "data/0000000001-mine.pack"]
        .map(|name| directory.path().join(name));
    foreign.iter().for_each(|path| fs::write(path, "mine").unwrap());
    for step in [10, 20, 30, 5, 5] {
        checkpoints.begin(step).value("step", &step).commit().unwrap();
    }
    checkpoints.wait().unwrap();
    assert_eq!(steps(&checkpoints), [5, 5, 30]);
    assert!(foreign.iter().all(|path| path.exists()));
    assert_eq!(files(directory.path()).len(), foreign.len() + 3 * 2);
}

#[test]
fn an_open_checkpoint_outlives_its_turn() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::builder().keep(1).open(&directory).unwrap();
    let save = |checkpoints: &mut Checkpoints, step| {
        checkpoints.begin(step).value("step", &step).commit()?.wait()
    };
    save(&mut checkpoints, 1).unwrap();
    let old = latest(&checkpoints);
    save(&mut checkpoints, 2).unwrap();
    assert_eq!(old.value::<u64>("step").unwrap(), 1);
    drop(old);
    save(&mut checkpoints, 3).unwrap();
    assert_eq!(files(directory.path()).len(), 2);
}

#[test]
fn only_new_blobs_are_written_and_small_ones_share_a_file() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::default();
    pages.add(0..500, 4000, 0).save(&mut checkpoints).unwrap();
    assert_eq!(files(directory.path()).len(), 2);
    drop(checkpoints);

    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::restore(&latest(&checkpoints)).unwrap();
    let before = bytes_on_disk(directory.path());
    let saved = pages.add(500..510, 4000, 0).save(&mut checkpoints).unwrap();
    assert_eq!(saved.bytes_shared, 500 * 4000);
    assert_eq!(saved.bytes_written, bytes_on_disk(directory.path()) - before);
    assert!(saved.bytes_written < 60_000);
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn blobs_are_shared_by_lineage_and_never_by_name_alone() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut first_run = Pages::default();
    first_run.add(0..1, 100, 1).save(&mut checkpoints).unwrap();
    first_run.add(1..2, 100, 1).save(&mut checkpoints).unwrap();

    let mut fallen_back = Pages::restore(&checkpoints.list().nth(1).unwrap().unwrap()).unwrap();
    assert_eq!(fallen_back.add(1..2, 100, 2).save(&mut checkpoints).unwrap().bytes_shared, 100);
    fallen_back.assert_is_latest(&checkpoints);

    let mut unrelated = Pages::default();
    assert_eq!(unrelated.add(0..2, 100, 3).save(&mut checkpoints).unwrap().bytes_shared, 0);
    unrelated.save(&mut checkpoints).unwrap();
    unrelated.assert_is_latest(&checkpoints);

    // By now the files that it knew of have been removed.
    assert_eq!(first_run.save(&mut checkpoints).unwrap().bytes_shared, 0);
    first_run.assert_is_latest(&checkpoints);
}

#[test]
fn one_part_saves_incrementally_to_two_directories() {
    let directories = [(); 2].map(|()| tempdir().unwrap());
    let mut both = directories.each_ref().map(|directory| Checkpoints::open(directory).unwrap());
    let mut pages = Pages::default();
    for round in 0..3 {
        pages.add(round..round + 1, 100, 0);
        for checkpoints in &mut both {
            assert_eq!(pages.save(checkpoints).unwrap().bytes_shared, u64::from(round) * 100);
            pages.assert_is_latest(checkpoints);
        }
    }
}

#[test]
fn a_few_survivors_do_not_hold_on_to_large_files() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::builder().keep(1).open(&directory).unwrap();
    let mut pages = Pages::default();
    for round in 0..12 {
        pages.pages.retain(|number, _| number % 2 == 0);
        pages.add(2 * round..2 * round + 1, 32, 0).add(2 * round + 1..2 * round + 2, 400_000, 0);
        pages.save(&mut checkpoints).unwrap();
        pages.assert_is_latest(&checkpoints);
        assert!(bytes_on_disk(directory.path()) < 1_500_000);
    }
}

#[test]
fn many_small_saves_leave_few_files() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::builder().keep(1).open(&directory).unwrap();
    let (mut pages, mut moved) = (Pages::default(), 0);
    for round in 0..80 {
        let saved = pages.add(round..round + 1, 100, 0).save(&mut checkpoints).unwrap();
        moved += u64::from(round) * 100 - saved.bytes_shared;
        assert!(files(directory.path()).len() <= 18);
    }
    assert!(moved <= 2 * 80 * 100);
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn every_wait_for_a_save_can_time_out_and_the_save_goes_on() {
    let directory = tempdir().unwrap();
    let (open, gate) = crossbeam_channel::bounded::<()>(0);
    let builder = Checkpoints::builder().before_io(move |operation, _| {
        if operation == Operation::Rename {
            _ = gate.recv();
        }
        Ok(())
    });
    let mut checkpoints = builder.open(&directory).unwrap();
    let saving = checkpoints.begin(1).value("step", &1).commit().unwrap();
    let limit = Duration::from_millis(20);
    for waited in [
        with_timeout(limit, || saving.wait().map(drop)),
        with_timeout(limit, || checkpoints.wait()),
        with_timeout(limit, || checkpoints.begin(2).value("step", &2).commit().map(drop)),
    ] {
        assert!(matches!(waited, Err(Error::Timeout(_))));
    }
    let stop = Interrupt::new();
    stop.raise();
    let interrupted = stop.scope(|| with_timeout(Duration::MAX, || checkpoints.wait()));
    assert!(matches!(interrupted, Err(Error::Interrupted)));

    drop(open);
    checkpoints.wait().unwrap();
    assert_eq!(latest(&checkpoints).value::<u8>("step").unwrap(), 1);
}

#[test]
fn a_slow_removal_holds_no_reader_up() {
    let directory = tempdir().unwrap();
    let (meet, removing) = crossbeam_channel::bounded::<()>(0);
    let builder = Checkpoints::builder().keep(1).before_io(move |operation, _| {
        if operation == Operation::Remove {
            _ = (meet.send(()), meet.send(()));
        }
        Ok(())
    });
    let mut checkpoints = builder.open(&directory).unwrap();
    checkpoints.begin(1).commit().unwrap();
    checkpoints.begin(2).commit().unwrap();
    removing.recv().unwrap();
    assert_eq!(steps(&checkpoints), [2]);
    drop(removing);
}

#[test]
fn blobs_are_produced_in_the_background_in_order_and_let_go_at_once() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let (pin, (open, gate)) = (Arc::new(()), crossbeam_channel::bounded::<()>(0));
    let part = custom(|snapshot| {
        for name in ["c", "a", "b"] {
            let (pin, gate) = (pin.clone(), gate.clone());
            snapshot.blob(name, move |out| {
                _ = gate.recv();
                out.write_all(&[Arc::strong_count(&pin) as u8])
            });
        }
    });
    let saving = checkpoints.begin(0).part("part", &part).commit().unwrap();
    assert!(
        checkpoints.is_saving() && !saving.is_finished() && checkpoints.latest().unwrap().is_none()
    );
    drop(open);
    saving.wait().unwrap();
    assert!(!checkpoints.is_saving());
    let reader = latest(&checkpoints).part("part").unwrap();
    assert_eq!(["c", "a", "b"].map(|name| reader.read(name).unwrap()[0]), [4, 3, 2]);
}

#[test]
fn a_batch_still_being_computed_does_not_hold_up_the_commit() {
    struct Later(crossbeam_channel::Receiver<()>);
    impl PendingBatch for Later {
        fn wait(&self) -> Result<Batch> {
            _ = self.0.recv();
            Ok(batch! { "x" => [1, 2] })
        }
    }
    struct Holder(Arc<dyn PendingBatch>);
    impl Stream for Holder {
        type Item = Batch;
        fn next(&mut self) -> Result<Batch> {
            self.0.wait()
        }
        fn save(&self) -> Result<State> {
            Ok(State::new("holder").with_batches("ahead", [self.0.clone()]))
        }
        fn load(&mut self, state: &State) -> Result<()> {
            self.0 = Arc::new(state.batches("ahead")?.remove(0));
            Ok(())
        }
    }

    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let (finish, finished) = crossbeam_channel::bounded(0);
    let saving =
        checkpoints.begin(0).stream("holder", &Holder(Arc::new(Later(finished)))).commit().unwrap();
    drop(finish);
    saving.wait().unwrap();
    let mut restored = Holder(Arc::new(Batch::new()));
    latest(&checkpoints).load_stream("holder", &mut restored).unwrap();
    assert_eq!(restored.next().unwrap(), batch! { "x" => [1, 2] });
}

#[test]
fn a_parts_own_file_is_linked_or_else_copied() {
    for can_link in [true, false] {
        let directory = tempdir().unwrap();
        let own = directory.path().join("spill");
        fs::write(&own, "..first.second").unwrap();
        let (guard, guards) = mpsc::channel::<()>();
        let part = custom(|snapshot| {
            for (name, offset) in [("first", 2), ("second", 8)] {
                let range = FileRange::new(
                    &own,
                    offset,
                    name.len() as u64,
                    crc32c::crc32c(name.as_bytes()),
                );
                snapshot.file_blob(name, range, guard.clone());
            }
        });
        let builder = Checkpoints::builder().before_io(move |operation, _| match operation {
            Operation::Link if !can_link => Err(io::ErrorKind::CrossesDevices.into()),
            _ => Ok(()),
        });
        let mut checkpoints = builder.open(directory.path().join("checkpoints")).unwrap();
        let saved = checkpoints.begin(0).part("part", &part).commit().unwrap().wait().unwrap();
        assert_eq!(saved.bytes_shared, if can_link { 11 } else { 0 });

        drop(part);
        drop(guard);
        assert_eq!(guards.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        fs::remove_file(own).unwrap();
        let reader = latest(&checkpoints).part("part").unwrap();
        assert!(
            ["first", "second"].iter().all(|name| reader.read(name).unwrap() == name.as_bytes())
        );
    }
}
