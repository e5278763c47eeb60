//! What crosses from a background thread, and how that thread is stopped.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::{io, thread};

use stepwell_batch::{DType, Tensor, batch};
use stepwell_streams::{BoxStream, Error, Interrupt, Result, State, Stream, from_iter, generate};

use crate::{message, take};

/// Blocks as a sampler does on an empty replay.
fn wait_for_interrupt() -> Error {
    let interrupt = Interrupt::current().unwrap();
    let thread = thread::current();
    let _watch = interrupt.on_raise(move || thread.unpark());
    while !interrupt.is_raised() {
        thread::park();
    }
    Error::other("woken")
}

/// Each way to put a stream on other threads.
const BACKGROUNDS: [fn(BoxStream<u64>) -> BoxStream<u64>; 4] = [
    |source| source.prefetch(1).boxed(),
    |source| source.prefetch(4).boxed(),
    |source| source.prefetch(2).prefetch(2).boxed(),
    |source| source.par_map(3, |item| item).boxed(),
];

#[test]
fn the_state_is_that_of_the_items_consumed_and_not_of_those_fetched() {
    let (fetched, seen) = mpsc::channel();
    let mut stream = generate(move |index| fetched.send(index).map_or(0, |()| index)).prefetch(4);
    take(&mut stream, 3);
    assert!(seen.iter().take(7).eq(0..7));

    let mut restored = generate(|index| index).prefetch(4);
    restored.load(&stream.save().unwrap()).unwrap();
    assert_eq!(take(&mut restored, 3), [3, 4, 5]);
}

#[test]
fn prefetch_starts_when_asked_and_stays_within_its_depth() {
    for depth in [0, 1, 3] {
        let asked = Arc::new(AtomicU64::new(0));
        let counter = asked.clone();
        let mut stream = generate(move |index| index < counter.load(Ordering::SeqCst) + depth)
            .prefetch(depth as usize);
        for _ in 0..200 {
            asked.fetch_add(1, Ordering::SeqCst);
            assert!(stream.next().unwrap());
        }
    }
    let (fetched, seen) = mpsc::channel();
    drop(generate(move |index| fetched.send(index)).prefetch(usize::MAX));
    assert_eq!(seen.iter().count(), 0);
}

#[test]
fn errors_and_the_end_come_after_the_items_before_them() {
    for background in BACKGROUNDS {
        let source = from_iter(0..4).try_map(|x| {
            if x == 2 { Err(io::Error::from(io::ErrorKind::TimedOut)) } else { Ok(x) }
        });
        let mut stream = background(source.boxed());
        assert_eq!(take(&mut stream, 2), [0, 1]);
        let error = stream.next().unwrap_err();
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
        assert_eq!(stream.next().unwrap(), 3);
        assert!(matches!((stream.next(), stream.next()), (Err(Error::End), Err(Error::End))));
    }
}

#[test]
fn a_panic_comes_after_the_items_before_it_and_a_load_recovers() {
    let checked = |index: u64| if index == 2 { panic!("item {index} is bad") } else { index };
    let in_sources = BACKGROUNDS.map(|background| background(generate(checked).boxed()));
    for mut stream in
        in_sources.into_iter().chain([generate(|index| index).par_map(3, checked).boxed()])
    {
        let start = stream.save().unwrap();
        assert_eq!(take(&mut stream, 2), [0, 1]);
        assert_eq!(message(stream.next()), "a background thread panicked: item 2 is bad");
        stream.load(&start).unwrap();
        assert_eq!(take(&mut stream, 2), [0, 1]);
    }
}

#[test]
fn a_source_that_panicked_is_left_alone_until_the_consumer_asks() {
    struct Broken(Arc<AtomicU64>);
    impl Stream for Broken {
        type Item = u64;
        fn next(&mut self) -> Result<u64> {
            self.0.store(0, Ordering::SeqCst);
            panic!("bug")
        }
        fn save(&self) -> Result<State> {
            Ok(State::new("broken").with_number("calls", self.0.fetch_add(1, Ordering::SeqCst)))
        }
        fn load(&mut self, _: &State) -> Result<()> {
            Ok(())
        }
    }
    for background in BACKGROUNDS {
        let calls_since_panic = Arc::new(AtomicU64::new(0));
        let mut stream = background(Broken(calls_since_panic.clone()).boxed());
        assert!(matches!(stream.next(), Err(Error::Panic { .. })));
        assert_eq!(calls_since_panic.load(Ordering::SeqCst), 0);
        assert_eq!(stream.save().unwrap().number("calls").unwrap(), 0);
    }
}

#[test]
fn drop_and_load_interrupt_a_source_that_waits() {
    let in_pool: fn(_) -> _ = |wait: Box<dyn Fn(u64) -> Result<u64> + Send + Sync>| {
        generate(|index| index).par_map(1, wait).try_map(|result| result).boxed()
    };
    for background in BACKGROUNDS.map(Some).into_iter().chain([None]) {
        let (waiting, is_waiting) = mpsc::channel();
        let wait = move |index| {
            if index < 2 { Ok(index) } else { Err((waiting.send(()), wait_for_interrupt()).1) }
        };
        let mut stream = match background {
            Some(background) => background(generate(|index| index).try_map(wait).boxed()),
            None => in_pool(Box::new(wait)),
        };
        let start = stream.save().unwrap();
        assert_eq!(take(&mut stream, 2), [0, 1]);
        is_waiting.recv().unwrap();
        stream.load(&start).unwrap();
        assert_eq!(take(&mut stream, 2), [0, 1]);
        is_waiting.recv().unwrap();
        drop(stream);
        // This ends only when the closure is gone, and with it the thread that ran it.
        is_waiting.iter().for_each(drop);
    }
}

#[test]
fn drop_and_load_do_not_hang_on_a_source_that_ignores_the_interrupt() {
    let ((entered, has_entered), (release, gate)) = (mpsc::channel(), mpsc::channel());
    let source = generate(move |index| {
        if index == 1 {
            entered.send(()).unwrap();
            _ = gate.recv();
        }
        index
    });
    let mut stream = source.prefetch(2);
    let start = stream.save().unwrap();
    assert_eq!(stream.next().unwrap(), 0);
    has_entered.recv().unwrap();

    stream.load(&start).unwrap();
    assert_eq!(stream.save().unwrap().number("index").unwrap(), 0);
    release.send(()).unwrap();
    assert_eq!(stream.next().unwrap(), 0);

    has_entered.recv().unwrap();
    drop(stream);
    drop(release);
    assert!(has_entered.recv().is_err());
}

#[test]
fn a_refused_state_leaves_a_running_stream_whole() {
    for background in BACKGROUNDS {
        let (alive, is_alive) = mpsc::channel::<()>();
        let mut stream = background(generate(move |index| (&alive, index).1).boxed());
        let start = stream.save().unwrap();
        take(&mut stream, 3);
        assert!(matches!(stream.load(&State::new("generate")), Err(Error::State { .. })));
        assert_eq!(stream.next().unwrap(), 3);
        stream.load(&start).unwrap();
        assert_eq!(stream.next().unwrap(), 0);
        drop(stream);
        assert!(is_alive.recv().is_err());
    }
}

#[test]
fn an_interrupted_consumer_loses_no_item() {
    for in_pool in [false, true] {
        let gate = Arc::new(Barrier::new(2));
        let own_gate = gate.clone();
        let slow = move |index| if index == 0 { (own_gate.wait(), 0).1 } else { index };
        let source = generate(|index| index);
        let mut stream = if in_pool {
            source.par_map(2, slow).boxed()
        } else {
            source.map(slow).prefetch(2).boxed()
        };

        let stop = Interrupt::new();
        thread::scope(|threads| {
            threads.spawn(|| stop.raise());
            assert!(matches!(stop.scope(|| stream.next()), Err(Error::Interrupted)));
        });
        assert!(Interrupt::current().is_none());
        assert_eq!(stream.save().unwrap().number("index").unwrap(), 0);
        gate.wait();
        assert_eq!(take(&mut stream, 2), [0, 1]);
    }
}

#[test]
fn par_map_runs_items_at_once_and_keeps_their_order() {
    let all_three = Barrier::new(3);
    let stream = from_iter(0..30).par_map(3, move |item| (all_three.wait(), item).1);
    assert!(stream.into_iter().map(Result::unwrap).eq(0..30));
    assert_eq!(
        message(from_iter([1]).par_map(0, |item| item).next()),
        "par_map: expected at least 1 thread, got 0"
    );
}

#[test]
fn prefetch_lets_go_of_a_states_batches_as_it_hands_them_out() {
    struct Owner(Vec<u8>, Arc<()>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let owner = Owner(vec![0; 64], Arc::new(()));
    let alive = Arc::downgrade(&owner.1);
    let x = Tensor::from_read_only(DType::U8, &[32, 2], owner).unwrap();
    let mut stream =
        from_iter([batch! { "x" => x, "is_first" => [[false; 2]] }]).consec(1, 2).prefetch(4);
    take(&mut stream, 1);
    assert!(alive.upgrade().is_some());
    take(&mut stream, 1);
    assert!(alive.upgrade().is_none());
}
