//! What is left once the host is done, or dead. These look in `/proc`.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use stepwell_compile_runner::llvm::Channel;
use stepwell_compile_runner::process::{CancellationManager, Supervisor};
use stepwell_compile_runner::reward::{Collector, Compiled, Compiler, Context, Job, Pool};
use stepwell_compile_runner::{Error, Module, Result};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn compilers_and_their_children_die_with_a_host_that_is_killed() {
    if is_rerun() {
        let mut stub = sh("trap '' TERM HUP IO PIPE; sleep 60 & echo $$ $! > pids; wait");
        let _child = Supervisor::new().spawn(&mut stub).unwrap();
        write("./spawned", "\n");
        return thread::sleep(PATIENCE);
    }
    let folder = tempdir().unwrap();
    let mut host = rerun("leftovers::compilers_and_their_children_die_with_a_host_that_is_killed");
    let mut host = host.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
    pids_in(&folder.path().join("spawned"));
    let pids = pids_in(&folder.path().join("pids"));
    assert!(pids.iter().all(|&pid| state(pid).is_some_and(|state| state != 'Z')));
    host.kill().unwrap();
    host.wait().unwrap();
    assert_ended(&pids);
}

#[test]
fn the_folders_of_a_killed_host_go_when_the_next_one_starts() {
    if is_rerun() {
        let _collector = Collector::new(Messy);
        let _folders = (Context::new(&Supervisor::new()).unwrap(), Channel::new().unwrap());
        write(format!("./started-{}", std::process::id()), "\n");
        return thread::sleep(PATIENCE);
    }
    let [folder, temporary] = [(); 2].map(|()| tempdir().unwrap());
    let start = || {
        let mut host = rerun("leftovers::the_folders_of_a_killed_host_go_when_the_next_one_starts");
        let host = host.current_dir(&folder).env("TMPDIR", temporary.path());
        let host = host.stdout(Stdio::null()).spawn().unwrap();
        pids_in(&folder.path().join(format!("started-{}", host.id())));
        host
    };
    let kill = |mut host: std::process::Child| host.kill().and(host.wait()).unwrap();
    let folders = || fs::read_dir(&temporary).unwrap().count();

    let (first, second) = (start(), start());
    assert_eq!(folders(), 4);
    kill(first);
    let third = start();
    assert_eq!(folders(), 4);
    kill(second);
    kill(third);
}

#[test]
#[allow(unsafe_code)]
fn an_ignored_sigchld_is_named_with_its_fix() {
    isolated("leftovers::an_ignored_sigchld_is_named_with_its_fix", &[], || {
        // SAFETY: no handler is installed, and this test has its process to itself.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        // The child may vanish before or after it is tied to this process.
        for _ in 0..50 {
            assert_says(
                Supervisor::new().run(&mut sh("true")).unwrap_err(),
                &["SIGCHLD", "SIG_DFL"],
            );
        }
    });
}

/// Leaves a grandchild and temporary files, and asks one question over a channel.
struct Messy;

impl Compiler for Messy {
    type Policy = ();

    fn compile(&self, module: &Module, _: Option<&()>, context: &Context) -> Result<Compiled> {
        let script = r#"
            sleep 60 &
            : > "$TMPDIR/scratch"
            echo '{"features":[],"advice":{"name":"a","type":"int64_t","shape":[1]}}
            {"context":""}
            {"observation":0}
' > "$0.out"
            head -c 8 "$0.in" > "$TMPDIR/reply""#;
        let channel = Channel::new()?;
        let child = context.spawn(sh(script).arg(channel.base()))?;
        let (_, trace) = channel.serve(module, child, |_| Ok(1))?.traces.remove(0);
        Ok(Compiled::single(1.0, Some(trace)))
    }
}

/// The other live processes that inherited this one's marker.
fn descendants(marker: &str) -> usize {
    let is_marked = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        *pid != std::process::id() && String::from_utf8_lossy(&environment).contains(marker)
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_marked).count()
}

#[test]
fn a_thousand_runs_with_random_cancels_leave_no_process_descriptor_or_file() {
    let folder = tempdir().unwrap();
    let name = "leftovers::a_thousand_runs_with_random_cancels_leave_no_process_descriptor_or_file";
    isolated(
        name,
        &[("TMPDIR", folder.path().as_ref()), ("MARKER", folder.path().as_ref())],
        || {
            let root = folder.path().parent().unwrap();
            let marker = format!("MARKER={}", root.display());
            let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
            let before = descriptors();
            let witness = Supervisor::new().spawn(&mut sh("sleep 60")).unwrap();
            eventually("the search finds a live process", || descendants(&marker) > 0);
            drop(witness);

            let manager = CancellationManager::new();
            let collector =
                Collector::new(Messy).supervisor(Supervisor::new().cancellation(&manager));
            let mut pool = Pool::new(collector, 4).unwrap();
            let (mut rng, mut ended, mut cancelled) = (ChaCha8Rng::seed_from_u64(1), 0, 0);
            for _ in 0..250 {
                pool.submit_all((0..4).map(|_| Job::new(&named("messy"))));
                thread::sleep(Duration::from_micros(rng.next_u64() % 6000));
                match rng.next_u64() % 4 {
                    0 => manager.cancel_all(),
                    1 => pool.cancel_pending(),
                    2 => {
                        manager.pause();
                        manager.cancel_all();
                    }
                    _ => {}
                }
                while let Some(finished) = pool.recv() {
                    match finished.result {
                        Ok(collected) => ended += collected.steps(),
                        Err(Error::Cancelled) => cancelled += 1,
                        Err(error) => panic!("{error}"),
                    }
                }
                manager.resume();
                manager.enable();
            }
            assert!(ended > 0 && cancelled > 0 && ended + cancelled == 1000);
            pool.submit_all((0..8).map(|_| Job::new(&named("dropped"))));
            drop(pool);

            let any_child = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
            assert_eq!(any_child.unwrap_err(), rustix::io::Errno::CHILD);
            eventually("no descendant is left", || descendants(&marker) == 0);
            assert_eq!(descriptors(), before);
            let left: Vec<_> =
                fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
            assert_eq!(left, [folder.path()]);
        },
    );
}
