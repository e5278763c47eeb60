//! Reading and writing 1,000 random rows of a table.
//!
//! The limits know the width of a row at compile time, and copy it without a call.

use std::hint::black_box;
use std::sync::atomic::{Ordering, compiler_fence};

use anyhow::{Result, ensure};
use stepwell_batch::Batch;

use super::data::{Numbers, TABLE};
use crate::harness::race;
use crate::row::Row;

type Obs = [i64; TABLE.1];

/// A plain assignment of 160 bytes calls `memcpy`, which is a quarter slower. Larger pieces are not
/// stored in rising order, which makes the time depend on where the allocator has put the table.
#[inline(always)]
fn copy(to: &mut Obs, from: &Obs) {
    for (to, from) in to.as_chunks_mut::<2>().0.iter_mut().zip(from.as_chunks().0) {
        *to = *from;
        // Keeps the compiler from merging the pieces again. It emits no instruction.
        compiler_fence(Ordering::SeqCst);
    }
}

/// A table as plain vectors.
#[derive(PartialEq)]
struct Bare {
    obs: Vec<Obs>,
    reward: Vec<i64>,
}

impl Bare {
    fn of(table: &Batch) -> Result<Self> {
        let obs = table.as_slice("obs")?.as_chunks().0.to_vec();
        Ok(Self { obs, reward: table.as_slice("reward")?.to_vec() })
    }

    fn gather(&self, rows: &[usize], output: &mut Self) {
        let (obs, reward) = (&self.obs[..], &self.reward[..]);
        rows.iter().zip(&mut output.obs).for_each(|(&row, to)| copy(to, &obs[row]));
        rows.iter().zip(&mut output.reward).for_each(|(&row, to)| *to = reward[row]);
    }

    fn scatter<'a>(&mut self, rows: &[usize], obs: impl Iterator<Item = &'a Obs>, reward: &[i64]) {
        let (all_obs, all_rewards) = (&mut self.obs[..], &mut self.reward[..]);
        rows.iter().zip(obs).for_each(|(&row, obs)| copy(&mut all_obs[row], obs));
        rows.iter().zip(reward).for_each(|(&row, &reward)| all_rewards[row] = reward);
    }
}

/// The table, the same as plain vectors, the rows to visit, and new values for them.
fn set_up() -> Result<(Batch, Bare, Vec<usize>, Batch)> {
    let mut numbers = Numbers::new();
    let (table, rows) = (numbers.table(TABLE.0), numbers.rows());
    let (bare, values) = (Bare::of(&table)?, numbers.table(rows.len()));
    Ok((table, bare, rows, values))
}

pub(super) fn get_item(name: &str) -> Result<Row> {
    let (table, bare, rows, values) = set_up()?;
    let mut output = Bare::of(&values)?;
    let timing =
        race(|| table.index(black_box(&rows)), || bare.gather(black_box(&rows), &mut output));
    ensure!(Bare::of(&table.index(&rows)?)? == output, "wrong answer");
    Ok(Row::ratio(name, timing).at_most(1.5))
}

/// As in Tianshou's profile, `obs` comes as a list of separate arrays.
pub(super) fn set_item(name: &str) -> Result<Row> {
    let (mut table, mut bare, rows, values) = set_up()?;
    let Bare { obs, reward } = Bare::of(&values)?;
    let obs = Vec::from_iter(obs.iter().map(|obs| obs.to_vec()));
    let arrays = obs.iter().map(|obs| obs[..].try_into()).collect::<Result<Vec<&Obs>, _>>()?;
    let ours = || {
        table.set_rows("obs", black_box(&rows), &obs)?;
        table.get_mut("reward")?.assign(&rows, values.get("reward")?)
    };
    let timing = race(ours, || bare.scatter(black_box(&rows), arrays.iter().copied(), &reward));
    ensure!(Bare::of(&table)? == bare, "wrong answer");
    Ok(Row::ratio(name, timing).at_most(1.5).note("from a list of arrays, by `set_rows`"))
}

pub(super) fn set_item_stacked(name: &str) -> Result<Row> {
    let (mut table, mut bare, rows, values) = set_up()?;
    let Bare { obs, reward } = Bare::of(&values)?;
    let timing = race(
        || table.assign(black_box(&rows), &values),
        || bare.scatter(black_box(&rows), obs.iter(), &reward),
    );
    ensure!(Bare::of(&table)? == bare, "wrong answer");
    Ok(Row::ratio(name, timing).at_most(1.5).note("from a batch, by `assign`"))
}
