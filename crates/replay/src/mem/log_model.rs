//! The log's own source, built on loom's atomics and run under every ordering that they allow.
#![allow(unsafe_code)]

#[allow(dead_code, clippy::duplicate_mod)]
#[path = "log.rs"]
mod log;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;

use self::log::Appender;
use crate::mem::{Pool, SlabSizes};

/// Loom tracks its own cells only, so each access to a byte is mirrored on one.
struct Shadow([UnsafeCell<()>; 3]);
// SAFETY: the cells hold nothing; loom reports any two accesses that are not ordered.
unsafe impl Sync for Shadow {}

#[test]
fn readers_see_only_finished_rows() {
    loom::model(|| {
        let mut appender = Appender::new(Pool::new(SlabSizes::Snug).take(3).unwrap(), false);
        let shadow = Arc::new(Shadow(Default::default()));
        let readers = [(); 2].map(|()| {
            let (log, shadow) = (appender.log().clone(), shadow.clone());
            loom::thread::spawn(move || {
                for (row, &byte) in log.immutable().unwrap().iter().enumerate() {
                    shadow.0[row].with(|_| assert_eq!(usize::from(byte), row + 1));
                }
            })
        });
        for row in 0..3 {
            // A row whose add timed out is staged but never published.
            shadow.0[row].with_mut(|_| appender.spare()[0] = 99);
            shadow.0[row].with_mut(|_| appender.spare()[0] = row as u8 + 1);
            appender.publish(1);
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}
