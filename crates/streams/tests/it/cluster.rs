//! Cluster file systems: a preloaded library makes `flock` and `fsync` behave as theirs do, and a
//! lock file written here stands for a job on another node.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use stepwell_streams::{Checkpoints, Error, Interrupt, Result, ScratchFolder, with_timeout};
use tempfile::tempdir;

use crate::message;
use crate::pages::{files, steps};

const FILE_SYSTEMS: [&str; 6] = ["local", "nfs", "local-locks", "no-locks", "fuse", "cifs"];

const LIBRARY: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is(const char *name) { return !strcmp(getenv("FILE_SYSTEM"), name); }
static int fail(int code) { errno = code; return -1; }

int flock(int fd, int operation) {
    if (is("local-locks")) return 0;
    if (is("no-locks")) return fail(ENOSYS);
    if (is("nfs") && (operation & LOCK_EX) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return fail(EBADF);
    return syscall(SYS_flock, fd, operation);
}

int fsync(int fd) {
    struct stat status;
    if (!fstat(fd, &status) && S_ISDIR(status.st_mode)) {
        if (is("fuse")) return fail(EINVAL);
        if (is("cifs")) return fail(ENOTSUP);
    }
    return syscall(SYS_fsync, fd);
}
"#;

/// What [`start_job`] runs. It reports how far it came, and stays alive in the middle of a save.
#[test]
#[ignore = "run by another test"]
#[allow(clippy::print_stdout)]
fn job() {
    let Some(directory) = env::var_os("JOB_DIRECTORY").map(PathBuf::from) else { return };
    let _folder = ScratchFolder::create(directory.join("scratch"), "job-").unwrap();
    let mut checkpoints = match Checkpoints::open(directory.join("checkpoints")) {
        Err(Error::Locked { .. }) => return println!("\njob: locked out"),
        checkpoints => checkpoints.unwrap(),
    };
    let step = steps(&checkpoints).len() as u64 + 1;
    checkpoints.begin(step).value("step", &step).commit().unwrap().wait().unwrap();
    let _draft = checkpoints.begin(step).file("weights", |path| fs::write(path, "half"));
    // The kernel takes a moment to free this when the job is killed.
    let _memory = std::hint::black_box(vec![1u8; 32 << 20]);
    println!("\njob: saved {step}");
    std::io::stdin().lines().for_each(drop);
}

fn start_job(library: &Path, file_system: &str, directory: &Path) -> (Child, String) {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact", "cluster::job"])
        .envs([("LD_PRELOAD", library), ("JOB_DIRECTORY", directory)])
        .env("FILE_SYSTEM", file_system)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let report = lines.find_map(|line| Some(line.strip_prefix("job: ")?.to_owned()));
    (child, report.unwrap_or_default())
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(directory).unwrap().map(|own| own.unwrap().path()));
    paths.sort();
    paths
}

fn build_library(folder: &Path) -> PathBuf {
    let (source, library) = (folder.join("faults.c"), folder.join("faults.so"));
    fs::write(&source, LIBRARY).unwrap();
    let cc = Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(cc.unwrap().success());
    library
}

#[test]
fn on_every_file_system_a_live_job_keeps_its_files_and_a_dead_one_loses_them() {
    let build = tempdir().unwrap();
    let library = build_library(build.path());
    for file_system in FILE_SYSTEMS {
        let directory = tempdir().unwrap();
        let start = || start_job(&library, file_system, directory.path());
        let (scratch, checkpoints) =
            (directory.path().join("scratch"), directory.path().join("checkpoints"));

        let (mut first, report) = start();
        assert_eq!(report, "saved 1", "{file_system}");
        let (folders, saved) = (entries(&scratch), files(&checkpoints));

        let (mut second, report) = start();
        second.wait().unwrap();
        assert_eq!(report, "locked out", "{file_system}");
        assert_eq!((&entries(&scratch), &files(&checkpoints)), (&folders, &saved), "{file_system}");

        first.kill().unwrap();
        first.wait().unwrap();
        let (mut third, report) = start();
        assert_eq!(report, "saved 2", "{file_system}");
        assert!(folders.iter().all(|path| !path.exists()), "{file_system}");
        assert_eq!(saved.iter().filter(|path| !path.exists()).count(), 1, "{file_system}");
        third.wait().unwrap();
        assert!(entries(&scratch).is_empty(), "{file_system}");
    }
}

#[test]
fn on_every_file_system_a_killed_job_is_waited_for_and_a_live_one_is_not() {
    let build = tempdir().unwrap();
    let library = build_library(build.path());
    for file_system in FILE_SYSTEMS {
        let directory = tempdir().unwrap();
        let open = || Checkpoints::open(directory.path().join("checkpoints"));
        let (mut job, _) = start_job(&library, file_system, directory.path());

        // Any wait would end in `Interrupted`.
        let no_waiting = Interrupt::new();
        no_waiting.raise();
        assert!(matches!(no_waiting.scope(open), Err(Error::Locked { .. })), "{file_system}");

        job.kill().unwrap();
        let restarted = open();
        job.wait().unwrap();
        assert_eq!(steps(&restarted.unwrap()), [1], "{file_system}");
    }
}

#[test]
fn a_lock_whose_owner_cannot_be_looked_up_is_waited_for_but_never_broken() {
    let directory = tempdir().unwrap();
    let lock = directory.path().join("lock");
    let open_briefly =
        || with_timeout(Duration::from_millis(150), || Checkpoints::open(&directory));
    let held = File::create(&lock).unwrap();
    held.lock().unwrap();
    assert!(matches!(Checkpoints::open(&directory), Err(Error::Locked { owner: None, .. })));

    heartbeat(&lock, "container-7", 3600);
    assert!(matches!(open_briefly(), Err(Error::Timeout(_))));
    assert!(message(open_beside_heartbeats(&lock, "container-7")).ends_with("on container-7)"));

    heartbeat(&lock, "container-7", 3600);
    thread::scope(|threads| {
        let opening = threads.spawn(|| Checkpoints::open(&directory));
        thread::sleep(Duration::from_millis(150));
        held.unlock().unwrap();
        opening.join().unwrap().unwrap();
    });
}

/// Writes the line of a job on `host`, whose processes cannot be seen from here.
fn heartbeat(lock: &Path, host: &str, seconds_ago: u64) {
    let mut file = File::options().create(true).write(true).truncate(false).open(lock).unwrap();
    let line = format!("{host} another-boot pid:[1] 77 5 0123456789abcdef{:80}\n", "");
    std::io::Write::write_all(&mut file, line.as_bytes()).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds_ago)).unwrap();
}

/// Opens the directory of `lock` while a job on `host` keeps writing its line there.
fn open_beside_heartbeats(lock: &Path, host: &str) -> Result<Checkpoints> {
    let is_answered = AtomicBool::new(false);
    thread::scope(|threads| {
        threads.spawn(|| {
            while !is_answered.load(Ordering::Relaxed) {
                heartbeat(lock, host, 0);
                thread::sleep(Duration::from_millis(20));
            }
        });
        let opened = Checkpoints::open(lock.parent().unwrap());
        is_answered.store(true, Ordering::Relaxed);
        opened
    })
}

#[test]
fn a_scratch_folder_out_of_sight_goes_only_after_a_long_silence() {
    const DAY: u64 = 24 * 60 * 60;
    let here = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (host, silence, stays) in [
        ("node-7", 0, true),
        ("node-7", 6 * DAY, true),
        ("node-7", 8 * DAY, false),
        (here.trim(), 2, true),
        (here.trim(), 60, false),
    ] {
        let directory = tempdir().unwrap();
        let theirs = directory.path().join("job.0123456789abcdef");
        fs::create_dir(&theirs).unwrap();
        heartbeat(&theirs.with_added_extension("lock"), host, silence);
        drop(ScratchFolder::create(&directory, "job.").unwrap());
        assert_eq!(entries(directory.path()).len(), if stays { 2 } else { 0 }, "{host} {silence}");
    }
}

#[test]
fn an_owner_keeps_giving_signs_of_life() {
    let directory = tempdir().unwrap();
    let folder = ScratchFolder::create(&directory, "job-").unwrap();
    let lock = File::open(folder.path().with_added_extension("lock")).unwrap();
    lock.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let has_beaten = || lock.metadata().unwrap().modified().unwrap() > SystemTime::UNIX_EPOCH;
    assert!((0..600).any(|_| (thread::sleep(Duration::from_millis(50)), has_beaten()).1));
}

#[test]
fn a_writer_on_another_node_keeps_the_directory_until_it_falls_silent() {
    let directory = tempdir().unwrap();
    let (lock, draft) = (directory.path().join("lock"), directory.path().join("manifest.tmp"));
    fs::write(&draft, "in progress").unwrap();
    heartbeat(&lock, "node-7", 0);
    let watching = with_timeout(Duration::from_millis(50), || Checkpoints::open(&directory));
    assert!(matches!(watching, Err(Error::Timeout(_))));

    let opened = open_beside_heartbeats(&lock, "node-7");
    assert!(message(opened).ends_with("(process 77 on node-7)") && draft.exists());

    heartbeat(&lock, "node-7", 3600);
    Checkpoints::open(&directory).unwrap();
    assert!(!draft.exists());
}

#[test]
fn a_writer_that_was_taken_for_dead_changes_nothing_more() {
    let directory = tempdir().unwrap();
    let mut checkpoints = Checkpoints::builder().keep(1).open(&directory).unwrap();
    checkpoints.begin(1).value("step", &1).commit().unwrap().wait().unwrap();
    heartbeat(&directory.path().join("lock"), "node-7", 0);
    fs::write(directory.path().join("data/0000000002-0123456789abcdef.pack"), "theirs").unwrap();
    let before = files(directory.path());

    let saved = checkpoints.begin(2).value("step", &2).commit().unwrap().wait();
    assert!(matches!(saved, Err(Error::Locked { .. })));
    checkpoints.retain(|_| false);
    drop(checkpoints);
    assert_eq!(files(directory.path()), before);
    assert!(fs::read_to_string(directory.path().join("lock")).unwrap().starts_with("node-7"));
}

#[test]
fn a_copy_of_an_open_directory_is_not_locked() {
    let [original, copy] = [(); 2].map(|()| tempdir().unwrap());
    let _writer = Checkpoints::open(&original).unwrap();
    fs::copy(original.path().join("lock"), copy.path().join("lock")).unwrap();
    Checkpoints::open(&copy).unwrap();
}
