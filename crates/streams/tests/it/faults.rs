//! Saves that fail or are cut off.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use stepwell_streams::checkpoint::{Operation, Saved};
use stepwell_streams::{Checkpoints, Error, Result};
use tempfile::tempdir;

use crate::message;
use crate::pages::{Pages, custom, files, latest, steps};

/// The operations since it was last armed, and which of them are to fail.
#[derive(Default)]
struct Faults {
    seen: Vec<Operation>,
    failing: std::ops::Range<usize>,
}

fn faulty(directory: &Path) -> (Checkpoints, Arc<Mutex<Faults>>) {
    let faults = Arc::<Mutex<Faults>>::default();
    let shared = faults.clone();
    let builder = Checkpoints::builder().keep(1).before_io(move |operation, _| {
        let mut faults = shared.lock();
        let fails = faults.failing.contains(&faults.seen.len());
        faults.seen.push(operation);
        if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    (builder.open(directory).unwrap(), faults)
}

fn save(checkpoints: &mut Checkpoints, pages: &Pages) -> Result<Saved> {
    let step = pages.pages.len() as u64;
    let draft = checkpoints.begin(step).part("pages", pages).value("step", &step);
    draft.file("weights", |path| fs::write(path, step.to_string())).commit()?.wait()
}

/// The step of the latest checkpoint, after checking that everything in it is of that step.
fn whole_step(checkpoints: &Checkpoints, pages: &Pages) -> u64 {
    let checkpoint = latest(checkpoints);
    let step = checkpoint.step();
    assert_eq!(checkpoint.value::<u64>("step").unwrap(), step);
    assert_eq!(fs::read_to_string(checkpoint.file("weights").unwrap()).unwrap(), step.to_string());
    assert!(
        Pages::restore(&checkpoint)
            .unwrap()
            .pages
            .iter()
            .eq(pages.pages.iter().take(step as usize))
    );
    step
}

/// Saves 2 pages, then 4 with the operations from `first` on failing, `count` of them.
/// Returns the operation that failed first, if the save came that far.
fn fail_second_save(first: usize, count: usize, reopen: bool) -> Option<Operation> {
    let directory = tempdir().unwrap();
    let (mut checkpoints, faults) = faulty(directory.path());
    let mut pages = Pages::default();
    save(&mut checkpoints, pages.add(0..2, 1000, 0)).unwrap();
    let before = files(directory.path());

    *faults.lock() = Faults { seen: Vec::new(), failing: first..first + count };
    let result = save(&mut checkpoints, pages.add(2..4, 600_000, 0));
    let failed = *std::mem::take(&mut *faults.lock()).seen.get(first)?;
    match result {
        Ok(_) => assert_eq!((failed, whole_step(&checkpoints, &pages)), (Operation::Remove, 4)),
        Err(Error::Io { error, path, .. }) => {
            assert!(
                error.kind() == io::ErrorKind::StorageFull
                    && path.starts_with(checkpoints.directory())
            );
            assert!(count > 1 || files(directory.path()) == before);
        }
        Err(other) => panic!("the disk's error was lost: {other}"),
    }

    if reopen {
        drop(checkpoints);
        checkpoints = faulty(directory.path()).0;
    }
    assert!([2, 4].contains(&whole_step(&checkpoints, &pages)));
    save(&mut checkpoints, pages.add(4..5, 10, 0)).unwrap();
    assert_eq!(whole_step(&checkpoints, &pages), 5);
    // One manifest and the weights, and no more packs than the three saves can have shared.
    assert!(files(directory.path()).len() <= 5);
    Some(failed)
}

#[test]
fn a_failure_of_any_one_operation_leaves_the_last_checkpoint_whole() {
    let failed: HashSet<_> = (0..).map_while(|first| fail_second_save(first, 1, false)).collect();
    use Operation::*;
    assert_eq!(failed, [Create, Write, Sync, Rename, Remove].into());
}

#[test]
fn a_disk_that_stops_at_any_operation_leaves_one_state_or_the_other() {
    for reopen in [false, true] {
        assert!((0..).map_while(|first| fail_second_save(first, 1000, reopen)).count() > 10);
    }
}

#[test]
fn everything_is_synced_before_the_rename_and_nothing_removed_before_that_is() {
    let directory = tempdir().unwrap();
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared = log.clone();
    let builder = Checkpoints::builder().keep(1).before_io(move |operation, path| {
        shared.lock().push((operation, path.to_owned()));
        Ok(())
    });
    let mut checkpoints = builder.open(&directory).unwrap();
    let root = checkpoints.directory().to_owned();
    checkpoints.begin(0).value("step", &0).commit().unwrap().wait().unwrap();
    log.lock().clear();
    // Enough for two packs.
    save(&mut checkpoints, Pages::default().add(0..3, 17 << 20, 0)).unwrap();

    let log = log.lock();
    let rename = log.iter().position(|(operation, _)| *operation == Operation::Rename).unwrap();
    let mut durable = files(&root).split_off(1);
    assert_eq!(durable.len(), 3);
    durable.push(root.join("manifest.tmp"));
    if cfg!(unix) {
        durable.push(root.join("data"));
        assert_eq!(log[rename + 1], (Operation::Sync, root));
    }
    for path in durable {
        let last = log[..rename].iter().rfind(|(_, own)| *own == path);
        assert_eq!(last.map(|(operation, _)| *operation), Some(Operation::Sync), "{path:?}");
    }
    assert!(log[..rename].iter().all(|(operation, _)| *operation != Operation::Remove));
}

#[test]
fn a_failure_that_nobody_waited_for_is_reported_once() {
    let directory = tempdir().unwrap();
    let (mut checkpoints, faults) = faulty(directory.path());
    faults.lock().failing = 0..1;
    checkpoints.begin(1).value("step", &1).commit().unwrap();
    assert!(matches!(checkpoints.begin(2).commit(), Err(Error::EarlierSave { step: 1, .. })));
    checkpoints.begin(3).commit().unwrap().wait().unwrap();

    *faults.lock() = Faults { seen: Vec::new(), failing: 0..1 };
    checkpoints.begin(4).commit().unwrap();
    assert!(message(checkpoints.wait()).starts_with("the earlier save of step 4 failed: cannot "));
    checkpoints.wait().unwrap();
    assert_eq!(steps(&checkpoints), [3]);
}

#[test]
fn a_producer_that_fails_or_panics_fails_the_save_and_the_rest_are_dropped() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    type Fail = fn() -> io::Result<()>;
    let failures: [(Fail, _); 2] = [
        (|| Err(io::Error::other("bad chunk")), "bad chunk"),
        (|| panic!("bug"), "a background thread panicked: bug"),
    ];
    for (fail, expected) in failures {
        let pin = Arc::new(());
        let part = custom(|snapshot| {
            let pin = pin.clone();
            snapshot.blob("bad", move |_| fail());
            snapshot.blob("later", move |_| panic!("called with {pin:?}"));
        });
        assert_eq!(
            message(checkpoints.begin(0).part("part", &part).commit().unwrap().wait()),
            expected
        );
        assert_eq!(Arc::strong_count(&pin), 1);
        assert!(files(directory.path()).is_empty());
    }
}

#[test]
fn a_producer_cannot_hide_a_failed_write() {
    let directory = tempdir().unwrap();
    let (mut checkpoints, faults) = faulty(directory.path());
    faults.lock().failing = 1..2;
    let careless =
        custom(|snapshot| snapshot.blob("blob", |out| out.write_all(&vec![1; 1 << 20]).or(Ok(()))));
    let result = checkpoints.begin(0).part("part", &careless).commit().unwrap().wait();
    assert!(matches!(result, Err(Error::Io { action: "write", .. })));
}

#[test]
fn a_hook_that_panics_fails_one_save_and_is_not_called_again() {
    let directory = tempdir().unwrap();
    let builder = Checkpoints::builder().before_io(|operation, _| match operation {
        Operation::Create => Ok(()),
        _ => panic!("bug"),
    });
    let (mut checkpoints, pages) = (builder.open(&directory).unwrap(), Pages::default());
    assert!(matches!(save(&mut checkpoints, &pages), Err(Error::Panic { .. })));
    assert!(files(directory.path()).is_empty());
    save(&mut checkpoints, &pages).unwrap();
}
