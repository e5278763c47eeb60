//! Checkpoints that were harmed after they had been saved.

use std::fs;
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::Path;

use stepwell_streams::checkpoint::{FORMAT_VERSION, FileRange};
use stepwell_streams::{Checkpoint, Checkpoints, Error, Result};
use tempfile::{TempDir, tempdir};

use crate::message;
use crate::pages::{Pages, custom, files, latest, steps};

/// Steps 1 and 2, which share no file.
fn two_checkpoints() -> TempDir {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    for step in [1, 2] {
        let mut pages = Pages::default();
        let draft = checkpoints
            .begin(step)
            .part("pages", pages.add(0..2, 20, step as u8))
            .value("step", &step);
        draft.file("weights", |path| fs::write(path, "weights")).commit().unwrap().wait().unwrap();
    }
    directory
}

fn read_all(checkpoint: Result<Checkpoint>) -> Result<u64> {
    let checkpoint = checkpoint?;
    let read =
        Pages::restore(&checkpoint).and(checkpoint.file("weights")).and(checkpoint.value("step"));
    assert_eq!(checkpoint.verify().is_ok(), read.is_ok());
    read
}

/// Changes a manifest and gives it a correct checksum again.
fn rewrite(manifest: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(manifest).unwrap();
    bytes.truncate(bytes.len() - 4);
    change(&mut bytes);
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    fs::write(manifest, bytes).unwrap();
}

/// Flips a byte as a failing disk does, with no change to the file's time.
fn rot(path: &Path, offset: u64) {
    let byte = !fs::read(path).unwrap()[offset as usize];
    let mut file = fs::File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(&[byte])).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn any_altered_byte_cut_or_loss_is_named_and_the_checkpoint_before_still_loads() {
    let directory = two_checkpoints();
    let checkpoints = Checkpoints::open(&directory).unwrap();
    let mut newest = files(checkpoints.directory());
    newest.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with("0000000002"));
    assert_eq!(newest.len(), 3);

    for path in newest {
        let assert_named = || {
            let error = message(read_all(checkpoints.list().next().unwrap()));
            assert!(error.contains(path.to_str().unwrap()), "{error}");
            assert_eq!(
                checkpoints.list().find_map(|checkpoint| read_all(checkpoint).ok()),
                Some(1)
            );
        };
        let whole = fs::read(&path).unwrap();
        for place in 0..whole.len() {
            let mut altered = whole.clone();
            altered[place] ^= 1 << (place % 8);
            for bytes in [&altered, &whole[..place]] {
                fs::write(&path, bytes).unwrap();
                assert_named();
            }
        }
        fs::remove_file(&path).unwrap();
        assert_named();
        fs::write(&path, whole).unwrap();
    }
    assert_eq!(read_all(Ok(latest(&checkpoints))).unwrap(), 2);
}

#[test]
fn a_damaged_manifest_keeps_its_files_and_takes_no_good_checkpoints_place() {
    let directory = two_checkpoints();
    fs::write(directory.path().join("0000000002.manifest"), "").unwrap();
    let before = files(directory.path());
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    assert!(matches!(checkpoints.latest(), Err(Error::Damaged { .. })));

    checkpoints.begin(3).commit().unwrap().wait().unwrap();
    assert_eq!(steps(&checkpoints), [3, 1]);
    assert!(before.iter().all(|path| path.exists()));
    checkpoints.begin(4).commit().unwrap().wait().unwrap();
    assert_eq!(files(directory.path()).len(), 2);
}

#[test]
fn a_save_writes_again_what_has_been_lost_cut_short_or_written_to() {
    let harms: [fn(&Path); 3] = [
        |pack| fs::remove_file(pack).unwrap(),
        |pack| fs::write(pack, "cut").unwrap(),
        |pack| {
            // File times are coarse.
            std::thread::sleep(std::time::Duration::from_millis(20));
            fs::write(pack, [0; 1000]).unwrap();
        },
    ];
    for harm in harms {
        let directory = tempdir().unwrap();
        let mut checkpoints = Checkpoints::open(&directory).unwrap();
        let mut pages = Pages::default();
        pages.add(0..3, 50, 0).save(&mut checkpoints).unwrap();
        harm(&files(directory.path())[1]);
        pages.save(&mut checkpoints).unwrap();
        pages.assert_is_latest(&checkpoints);
    }
}

#[test]
fn a_save_recovers_from_meeting_an_altered_blob() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::default();
    pages.add(0..1, 50, 0).add(1..2, 2 << 20, 0).save(&mut checkpoints).unwrap();
    let pack = files(checkpoints.directory()).remove(1);
    rot(&pack, 7);

    // The pack is now mostly dead, so the save reads the survivor in order to move it.
    pages.pages.remove(&1);
    assert!(message(pages.save(&mut checkpoints)).contains(pack.to_str().unwrap()));
    pages.save(&mut checkpoints).unwrap();
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn all_damage_that_any_reader_has_found_is_gone_after_the_next_save() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::default();
    for round in 0..3 {
        pages.add(round..round + 1, 50, 0).save(&mut checkpoints).unwrap();
    }
    let reader = Checkpoint::list(&directory).unwrap().next().unwrap().unwrap();
    for blob in ["0", "2"] {
        rot(&reader.part("pages").unwrap().locate(blob).unwrap().path, 7);
    }
    assert!(matches!(reader.verify(), Err(Error::Damaged { .. })));
    assert_eq!(pages.save(&mut checkpoints).unwrap().bytes_shared, 50);
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn saves_find_silent_damage_by_themselves() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&directory).unwrap();
    let mut pages = Pages::default();
    pages.add(0..4, 5 << 20, 0).save(&mut checkpoints).unwrap();
    rot(&files(directory.path())[1], 19 << 20);
    let saved = [(); 4].map(|()| pages.save(&mut checkpoints).is_ok());
    assert_eq!(saved.iter().filter(|is_saved| !**is_saved).count(), 1);
    pages.assert_is_latest(&checkpoints);
}

#[test]
fn a_parts_own_file_is_checked_before_it_is_linked() {
    let directory = tempdir().unwrap();
    let own = directory.path().join("spill");
    fs::write(&own, "steqs").unwrap();
    let range = FileRange::new(&own, 0, 5, crc32c::crc32c(b"steps"));
    let part = custom(|snapshot| snapshot.file_blob("blob", range.clone(), ()));
    let mut checkpoints = Checkpoints::open(directory.path().join("checkpoints")).unwrap();
    let saved = checkpoints.begin(0).part("part", &part).commit().unwrap().wait();
    assert!(matches!(saved, Err(Error::Damaged { path, .. }) if path == own));
    assert!(files(checkpoints.directory()).is_empty());
}

#[test]
fn a_pruned_checkpoint_is_not_called_damaged() {
    let directory = two_checkpoints();
    let mut listed = Checkpoint::list(&directory).unwrap();
    let held = listed.next().unwrap().unwrap();
    Checkpoints::open(&directory).unwrap().retain(|_| false);
    assert!(listed.next().is_none());
    for read in [held.verify(), held.value("step"), held.file("weights").map(drop)] {
        let Err(Error::Io { error, .. }) = read else { panic!("{read:?}") };
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("pruned"));
    }
}

#[test]
fn a_later_format_is_refused_by_its_version_and_left_alone() {
    let directory = two_checkpoints();
    rewrite(&directory.path().join("0000000002.manifest"), |bytes| {
        bytes.splice(8.., (FORMAT_VERSION + 1).to_le_bytes());
    });
    let before = files(directory.path());
    let expected = format!(
        "version {}, and this stepwell reads up to version {FORMAT_VERSION}",
        FORMAT_VERSION + 1
    );
    assert!(message(Checkpoints::open(&directory)).ends_with(&expected));
    assert!(message(Checkpoint::list(&directory).unwrap().next().unwrap()).ends_with(&expected));
    assert_eq!(files(directory.path()), before);
}

#[test]
fn a_manifest_cannot_point_outside_its_directory_or_its_files() {
    for (from, to, reason) in [
        (&b"0000000002-"[..], &b"../../../a-"[..], "not the name of a data file"),
        (b"\xa4data\x94\x00", b"\xa4data\x94\x09", "outside its files"),
    ] {
        let directory = two_checkpoints();
        rewrite(&directory.path().join("0000000002.manifest"), |bytes| {
            let place = bytes.windows(from.len()).position(|window| window == from).unwrap();
            bytes[place..][..to.len()].copy_from_slice(to);
        });
        assert!(message(Checkpoints::open(&directory).unwrap().latest()).contains(reason));
    }
}

#[test]
fn a_file_in_the_directorys_place_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(message(Checkpoints::open(&file)).contains(file.path().to_str().unwrap()));
}
