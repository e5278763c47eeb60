//! What a replay holds, for a person to read.

use std::fmt;

use stepwell_batch::DType;

use super::shared::Shared;
use crate::config::{NEXT, summary};
use crate::format;
use crate::schema::Schema;

/// What a replay or a saved one holds. It displays as a short report.
///
/// ```
/// use stepwell_replay::{Capacity, Replay, batch};
///
/// let replay = Replay::builder().windows(2).capacity(Capacity::Steps(100)).build()?;
/// replay.writer().add_many(&batch! { "obs" => [[0f32; 4]; 3], "is_last" => [false, true, false] })?;
/// assert_eq!(replay.describe().to_string(), "\
/// 3 steps in 2 episodes from 1 writer, 2 items, 51 bytes
/// keys
///   is_last  bool[]  3 bytes
///   obs      f32[4]  48 bytes
/// settings
///   items     windows of 2
///   capacity  100 steps");
/// # Ok::<(), stepwell_replay::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// Items that can be sampled.
    pub items: usize,
    /// Steps held.
    pub steps: usize,
    /// Episodes of which any step is held, those in progress included.
    pub episodes: usize,
    /// Writers of which any step is held. Each environment of a vector writer is one.
    pub writers: usize,
    /// The keys of a step. There are none before the first.
    pub columns: Vec<ColumnDescription>,
    /// In words, the `items` and each other setting that is not at its default. It is empty for a
    /// checkpoint that does not hold its settings.
    pub settings: Vec<(&'static str, String)>,
    /// What [`Builder::note`](crate::Builder::note) was given.
    pub note: String,
}

/// One key of a [`Description`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ColumnDescription {
    /// The leaf's path.
    pub key: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape for one step.
    pub shape: Vec<usize>,
    /// What its stored values take, after any compression. A shared observation counts under `k`, and
    /// has 0 under `next/k`. Evicted steps count until their chunk goes.
    pub bytes: u64,
}

impl Shared {
    pub(crate) fn describe(&self) -> Description {
        self.describe_with(&self.core().bytes_of_groups(), Some(self.saved_settings()))
    }

    pub(super) fn describe_with(
        &self,
        bytes_of_groups: &[u64],
        settings: Option<&format::Settings>,
    ) -> Description {
        let (items, steps, episodes, writers) = self.core().ask(|index| {
            let timeline = index.timeline();
            let lanes = || timeline.lanes().filter(|&lane| timeline.steps_in(lane) > 0);
            let episodes = lanes().flat_map(|lane| timeline.episodes(lane)).count();
            (index.len(), timeline.len(), episodes, lanes().count())
        });
        Description {
            items,
            steps,
            episodes,
            writers,
            columns: self
                .schema()
                .map(|schema| columns(schema, bytes_of_groups))
                .unwrap_or_default(),
            settings: settings.map(summary).unwrap_or_default(),
            note: settings.map(|settings| settings.note.clone()).unwrap_or_default(),
        }
    }
}

fn columns(schema: &Schema, bytes_of_groups: &[u64]) -> Vec<ColumnDescription> {
    let mut columns = Vec::from_iter(schema.spec().iter().map(|(key, leaf)| ColumnDescription {
        key: key.to_owned(),
        dtype: leaf.dtype(),
        shape: leaf.shape().to_vec(),
        bytes: 0,
    }));
    for (group, &bytes) in schema.groups().iter().zip(bytes_of_groups) {
        for member in group.members() {
            let share = u128::from(bytes) * member.field.size as u128 / group.stride() as u128;
            columns[member.column_before.unwrap_or(member.column)].bytes = share as u64;
        }
    }
    columns
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count =
            |count: usize, thing| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
        write!(
            f,
            "{} in {} from {}, {}, {}",
            count(self.steps, "step"),
            count(self.episodes, "episode"),
            count(self.writers, "writer"),
            count(self.items, "item"),
            size(self.columns.iter().map(|column| column.bytes).sum()),
        )?;
        let column = |ColumnDescription { key, dtype, shape, bytes }: &ColumnDescription| {
            let twin = key.strip_prefix(NEXT).filter(|&twin| {
                *bytes == 0 && self.columns.iter().any(|own| own.key == twin && own.bytes > 0)
            });
            let stored = twin.map_or_else(|| size(*bytes), |twin| format!("stored with {twin}"));
            [key.clone(), format!("{dtype}{shape:?}"), stored]
        };
        write_table(f, "keys", &Vec::from_iter(self.columns.iter().map(column)))?;
        let settings =
            self.settings.iter().map(|(name, value)| [(*name).to_owned(), value.clone()]);
        write_table(f, "settings", &Vec::from_iter(settings))
    }
}

fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    rows: &[[String; N]],
) -> fmt::Result {
    if !rows.is_empty() {
        write!(f, "\n{title}")?;
    }
    let widest = |cell: usize| rows.iter().map(|row| row[cell].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] =
        std::array::from_fn(|cell| if cell + 1 < N { widest(cell) } else { 0 });
    rows.iter().try_for_each(|row| {
        writeln!(f)?;
        row.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "  {cell:width$}"))
    })
}

fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}
