//! A part in a file of its own.

use std::fs;
use std::io::{self, Cursor};

use stepwell_streams::checkpoint::{FileRange, PartReader, save_part, write_part};
use stepwell_streams::{Checkpoints, Error, Interrupt, Result};

use crate::message;
use crate::pages::{Pages, custom};

fn pages(count: u32, len: usize, salt: u8) -> Pages {
    let mut pages = Pages::default();
    pages.add(0..count, len, salt);
    pages
}

fn bytes_of(pages: &Pages) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_part(pages, &mut bytes).unwrap();
    bytes
}

fn read(bytes: Vec<u8>) -> Result<Pages> {
    Pages::read(&PartReader::from_reader(Cursor::new(bytes))?)
}

#[test]
fn a_part_comes_back_from_a_file_and_from_its_bytes() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pages");
    for (count, len) in [(0, 0), (3, 0), (100, 1000), (2, (2 << 20) + 1)] {
        let pages = pages(count, len, 0);
        save_part(&pages, &path)?;
        assert!(Pages::read(&PartReader::open(&path)?)?.pages == pages.pages);
        assert!(fs::read(&path).unwrap() == bytes_of(&pages));
        assert!(read(bytes_of(&pages))?.pages == pages.pages);
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    Ok(())
}

#[test]
fn a_file_holds_what_checkpoints_share_and_leaves_their_sharing_alone() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let (mut checkpoints, pages) = (Checkpoints::open(&directory)?, pages(4, 100, 0));
    pages.save(&mut checkpoints)?;
    let copy = read(bytes_of(&pages))?;
    assert!(copy.pages == pages.pages);
    assert_eq!(pages.save(&mut checkpoints)?.bytes_shared, 400);
    assert_eq!(copy.save(&mut checkpoints)?.bytes_shared, 0);
    Ok(())
}

#[test]
fn a_reader_keeps_the_file_that_it_opened() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let (path, old) = (directory.path().join("pages"), pages(3, 100, 1));
    save_part(&old, &path)?;
    let reader = PartReader::open(&path)?;
    save_part(&pages(5, 70, 2), &path)?;
    assert!(Pages::read(&reader)?.pages == old.pages);
    assert_eq!((reader.blob_len("2"), reader.blob_len("3")), (Some(100), None));
    Ok(())
}

#[test]
fn every_changed_byte_and_every_cut_is_noticed() {
    let bytes = bytes_of(&pages(3, 20, 0));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        for error in [read(changed), read(bytes[..at].to_vec())].map(Result::unwrap_err) {
            let expected = if at < 8 { "another kind of file" } else { "is damaged" };
            assert!(error.to_string().contains(expected), "at {at}: {error}");
        }
    }
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let mut bytes = b"steppart\x02\0\0\0".to_vec();
    bytes.extend(0u64.to_le_bytes());
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    assert!(matches!(read(bytes), Err(Error::Version { found: 2, supported: 1, .. })));
}

#[test]
fn a_save_that_fails_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let (path, old) = (directory.path().join("pages"), pages(3, 100, 0));
    save_part(&old, &path)?;

    let failing = custom(|snapshot| snapshot.blob("a", |_| Err(io::Error::other("no bytes"))));
    assert_eq!(message(save_part(&failing, &path)), "no bytes");
    let twice = custom(|snapshot| (0..2).for_each(|_| snapshot.blob("a", |_| Ok(()))));
    assert!(message(save_part(&twice, &path)).contains("`a` twice"));
    let altered = custom(|snapshot| snapshot.file_blob("a", FileRange::new(&path, 0, 8, 1), ()));
    assert!(message(save_part(&altered, &path)).contains("do not match their checksum"));
    let interrupt = Interrupt::new();
    interrupt.raise();
    assert!(matches!(interrupt.scope(|| save_part(&old, &path)), Err(Error::Interrupted)));
    assert!(message(save_part(&old, &directory)).contains("the path of a file"));
    assert!(message(save_part(&old, directory.path().join("no/pages"))).contains("cannot write"));

    assert!(fs::read(&path).unwrap() == bytes_of(&old));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    Ok(())
}

#[test]
fn a_full_output_is_reported_although_the_producer_hides_it() {
    let hiding = custom(|snapshot| {
        snapshot.blob("a", |out| out.write_all(&vec![0; 3 << 20]).or(Ok(())));
    });
    let error = write_part(&hiding, &mut [0; 100][..]).unwrap_err();
    assert!(matches!(error, Error::Io { error, .. } if error.kind() == io::ErrorKind::WriteZero));
}

#[cfg(unix)]
#[test]
fn a_link_stays_a_link_and_a_private_file_stays_private() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let directory = tempfile::tempdir().unwrap();
    let [target, link] = ["target", "link"].map(|name| directory.path().join(name));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&target, &link).unwrap();
    save_part(&pages(1, 10, 0), &link)?;
    assert!(link.is_symlink() && PartReader::open(&target).is_ok());
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[test]
fn a_reader_may_cross_catch_unwind() -> Result<()> {
    let mut bytes = Vec::new();
    write_part(&pages(1, 10, 0), &mut bytes)?;
    let reader = PartReader::from_reader(Cursor::new(bytes))?;
    assert_eq!(std::panic::catch_unwind(|| reader.blob_len("absent")).unwrap(), None);
    assert_eq!(std::panic::catch_unwind(move || reader.blob_len("absent")).unwrap(), None);
    Ok(())
}
