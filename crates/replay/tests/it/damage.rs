//! A saved replay that passes its checksums but makes no sense, as a faulty writer would leave it.
//! Restoring it gives an error or a replay that works, and never a panic.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde_json::Value;
use stepwell_replay::{
    Autoreset, Batch, Builder, Capacity, Mixture, Prioritized, Replay, Shuffled, StepPriorities,
    Windows, batch,
};
use stepwell_streams::checkpoint::{Lineage, Part, Snapshot};
use stepwell_streams::{Checkpoint, Checkpoints};

use crate::Outcome;
use crate::common::{assert_error, save};

/// A part, taken apart.
struct Forged {
    metadata: Vec<u8>,
    blobs: BTreeMap<String, Vec<u8>>,
    lineage: Lineage,
}

impl Part for Forged {
    fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> stepwell_streams::Result<()> {
        snapshot.set_metadata(self.metadata.clone());
        for (name, bytes) in self.blobs.clone() {
            snapshot.blob(name, move |out| out.write_all(&bytes));
        }
        Ok(())
    }
}

impl Forged {
    fn genuine(builder: Builder, environments: usize) -> Outcome<Self> {
        let (directory, replay) = (tempfile::tempdir()?, builder.build()?);
        let (mut closed, mut open) = (
            replay.writer(),
            replay.named_vector_writer("open", environments, Autoreset::Disabled)?,
        );
        for obs in 0..6 {
            closed.add(&step(obs, environments))?;
            open.add(&Batch::stack(&vec![step(obs, environments); environments], 0)?)?;
        }
        drop(closed);
        let mut checkpoints = Checkpoints::open(&directory)?;
        save(&mut checkpoints, &replay)?;
        Self::of(&checkpoints.latest()?.expect("one was saved"))
    }

    fn of(checkpoint: &Checkpoint) -> Outcome<Self> {
        let part = checkpoint.part("replay")?;
        let numbered = (0..80).flat_map(|blob| [blob.to_string(), format!("{blob}.sizes")]);
        let names =
            ["pages", "order", "masses", "selector"].map(String::from).into_iter().chain(numbered);
        let blobs =
            names.filter_map(|name| part.read(&name).ok().map(|bytes| (name, bytes))).collect();
        Ok(Self { metadata: part.metadata().to_vec(), blobs, lineage: Lineage::new() })
    }

    fn with_metadata(&self, metadata: Vec<u8>) -> Self {
        Self { metadata, blobs: self.blobs.clone(), lineage: Lineage::new() }
    }

    fn with_blob(&self, name: &str, bytes: Vec<u8>) -> Self {
        let mut forged = self.with_metadata(self.metadata.clone());
        forged.blobs.insert(name.to_owned(), bytes);
        forged
    }

    /// Each with what was done to it.
    fn damaged(&self) -> Outcome<Vec<(String, Self)>> {
        let mut all = Vec::new();
        for len in (0..self.metadata.len()).step_by(37) {
            all.push((format!("cut to {len}"), self.with_metadata(self.metadata[..len].to_vec())));
        }
        let tree: Value = rmp_serde::from_slice(&self.metadata)?;
        for (pointer, value) in changes(&tree, "") {
            let (what, mut tree) = (format!("{pointer} = {value}"), tree.clone());
            *tree.pointer_mut(&pointer).unwrap() = value;
            all.push((what, self.with_metadata(rmp_serde::to_vec(&tree)?)));
        }
        for (name, bytes) in &self.blobs {
            all.push((
                format!("half of {name}"),
                self.with_blob(name, bytes[..bytes.len() / 2].to_vec()),
            ));
            // The rows of chunks are checked no further than their sizes.
            let words = if name.parse::<u64>().is_ok_and(|blob| !is_of_index(&tree, blob)) {
                1
            } else {
                28
            };
            for (word, bit) in (0..words.min(bytes.len() / 8))
                .flat_map(|word| [0, 1, 2, 4, 7, 63].map(|bit| (word, bit)))
            {
                let mut bytes = bytes.clone();
                bytes[8 * word + bit / 8] ^= 1 << (bit % 8);
                all.push((
                    format!("bit {bit} of word {word} of {name}"),
                    self.with_blob(name, bytes),
                ));
            }
        }
        Ok(all)
    }
}

/// Other values for each node of the tree, by its JSON pointer.
fn changes(node: &Value, pointer: &str) -> Vec<(String, Value)> {
    let mut others: Vec<Value> = Vec::new();
    let mut children: Vec<(String, &Value)> = Vec::new();
    match node {
        Value::Bool(flag) => others.push((!flag).into()),
        Value::Number(number) => {
            let n = number.as_i64().unwrap_or(0);
            others.extend([n - 1, n + 1, 100, i64::MAX].map(Value::from));
            others.push(u64::MAX.into());
        }
        Value::Array(items) => {
            others.extend(items.split_last().map(|(_, rest)| rest.into()));
            others.extend(
                items
                    .first()
                    .map(|first| [&items[..], std::slice::from_ref(first)].concat().into()),
            );
            children.extend(items.iter().enumerate().map(|(at, item)| (at.to_string(), item)));
        }
        Value::Object(fields) => {
            others.push(Value::Null);
            children.extend(fields.iter().map(|(key, field)| (key.replace('/', "~1"), field)));
        }
        Value::String(_) | Value::Null => others.push("open".into()),
    }
    let own = others.into_iter().map(|other| (pointer.to_owned(), other));
    own.chain(
        children.into_iter().flat_map(|(key, child)| changes(child, &format!("{pointer}/{key}"))),
    )
    .collect()
}

fn is_of_index(metadata: &Value, blob: u64) -> bool {
    let tables = metadata["tables"].as_object().into_iter().flat_map(|tables| tables.values());
    let owners = metadata["chunks"].as_array().into_iter().flatten().map(|chunk| &chunk["owners"]);
    tables.flat_map(|blobs| blobs.as_array().unwrap()).chain(owners).any(|listed| *listed == blob)
}

/// With one environment it has a string, and with many it does not, so that they share chunks.
fn step(obs: u8, environments: usize) -> Batch {
    let step = batch! { "obs" => [obs; 80], "next/obs" => [obs + 1; 80], "is_last" => obs == 2, "note" => "text" };
    step.exclude((environments > 1).then_some("note")).unwrap()
}

/// Errors are fine here.
fn exercise(replay: &Replay, environments: usize) {
    let mut resumed = replay.named_vector_writer("open", environments, Autoreset::Disabled);
    let mut new = replay.writer();
    for obs in 6..13 {
        let step = step(obs, environments);
        if obs % 3 == 0 {
            _ = replay.sample_timeout(4, Duration::ZERO);
            _ = replay.positions().all().map(|steps| {
                replay.update_priorities(steps.get("step_id")?, &vec![1.0; steps.len()?])
            });
        }
        _ = resumed
            .as_mut()
            .map(|writer| writer.add(&Batch::stack(&vec![step.clone(); environments], 0).unwrap()));
        _ = new.add(&step);
    }
    _ = (replay.usage(), replay.stats());
    replay.clear();
}

fn saved_together(
    directory: &tempfile::TempDir,
    parts: &[(String, Forged)],
) -> Outcome<Checkpoint> {
    let mut checkpoints = Checkpoints::open(directory)?;
    let parts = parts.iter().enumerate();
    let draft =
        parts.fold(checkpoints.begin(0), |draft, (at, part)| draft.part(&at.to_string(), &part.1));
    draft.commit()?.wait()?;
    Ok(checkpoints.latest()?.expect("one was saved"))
}

fn never_panics(environments: usize, settings: impl Fn(Builder) -> Builder) -> Outcome {
    let builder = || settings(Replay::builder().chunk_steps(5).resume_writer("open"));
    damage_never_panics(Forged::genuine(builder(), environments)?, environments, builder)
}

fn damage_never_panics(
    genuine: Forged,
    environments: usize,
    builder: impl Fn() -> Builder,
) -> Outcome {
    let (directory, mut parts) = (tempfile::tempdir()?, genuine.damaged()?);
    parts.push(("nothing".to_owned(), genuine));
    let checkpoint = saved_together(&directory, &parts)?;
    builder().restore(&checkpoint, &(parts.len() - 1).to_string())?;

    let panics = |at: &usize| {
        let restore = || {
            builder()
                .restore(&checkpoint, &at.to_string())
                .map(|replay| exercise(&replay, environments))
        };
        catch_unwind(AssertUnwindSafe(restore)).is_err()
    };
    let panicked: Vec<&String> = (0..parts.len()).filter(panics).map(|at| &parts[at].0).collect();
    assert!(panicked.is_empty(), "panics after {panicked:#?}");
    Ok(())
}

#[test]
fn damaged_windows_never_cause_a_panic() -> Outcome {
    never_panics(1, |builder| {
        let selector = Mixture::new().with(0.5, Prioritized::new(1.0)).with(0.5, Shuffled::new());
        let builder = builder.windows(Windows::new(3).online()).capacity(Capacity::Items(6));
        builder.compress(["obs"]).selector(selector).step_priorities(StepPriorities::new())
    })
}

#[test]
fn damaged_padded_windows_in_shared_chunks_never_cause_a_panic() -> Outcome {
    never_panics(8, |builder| {
        let builder =
            builder.windows(Windows::new(2).stride(2).burn_in(1).padded()).stack(["obs"], 2);
        builder.capacity(Capacity::Steps(30)).selector(Prioritized::new(1.0))
    })
}

#[test]
fn a_damaged_replay_of_version_1_never_causes_a_panic() -> Outcome {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoint-v1");
    let genuine = Forged::of(&Checkpoint::list(directory)?.next().expect("it has two")?)?;
    damage_never_panics(genuine, 1, || {
        let builder = Replay::builder().windows(4).selector(Prioritized::new(1.0));
        builder.compress(["image"]).updatable(["state"]).resume_writer("actor")
    })
}

#[test]
fn a_newer_format_is_refused_by_name() -> Outcome {
    let (directory, genuine) = (tempfile::tempdir()?, Forged::genuine(Replay::builder(), 1)?);
    let newer = genuine.with_metadata(rmp_serde::to_vec(&serde_json::json!({ "version": 1000 }))?);
    let checkpoint = saved_together(&directory, &[(String::new(), newer)])?;
    assert_error(Replay::builder().restore(&checkpoint, "0"), "format version");
    Ok(())
}
