//! Which items come up, and how often. Every test is seeded.

use approx::assert_relative_eq;
use stepwell_replay::{
    Builder, Capacity, Fifo, ItemId, Items, Lifo, Mixture, Prioritized, Recency, Replay, Rng,
    Selector, SelectorTester, Shuffled, StepPriorities, Stream, Uniform, Windows, batch,
};

use crate::Outcome;
use crate::common::{assert_error, filled, numbered, xs};
use crate::spy::Spy;

const DRAWS: usize = 20_000;

/// Pearson's statistic, over the limit that a right distribution passes 9,999 times in 10,000.
fn misfit(draws: impl IntoIterator<Item = u32>, weights: &[f64]) -> f64 {
    let mut counts = vec![0.0; weights.len()];
    draws.into_iter().for_each(|draw| counts[draw as usize] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let cells = counts.iter().zip(weights).filter(|&(&count, &weight)| count + weight > 0.0);
    let terms: Vec<f64> =
        cells.map(|(count, weight)| (count - weight * scale).powi(2) / (weight * scale)).collect();
    // Wilson and Hilferty's approximation of the quantile.
    let freedom = (terms.len() as f64 - 1.0).max(1.0);
    let variance = 2.0 / (9.0 * freedom);
    terms.iter().sum::<f64>() / (freedom * (1.0 - variance + 3.72 * variance.sqrt()).powi(3))
}

/// Fails unless each number comes up in proportion to its weight, and never if that is zero.
#[track_caller]
pub(crate) fn assert_distributed(draws: impl IntoIterator<Item = u32>, weights: &[f64]) {
    let misfit = misfit(draws, weights);
    assert!(misfit < 1.0, "chi-squared is {misfit} times its limit");
}

/// The first step of each item drawn.
fn draws(replay: &Replay) -> Vec<u32> {
    let steps = xs(&replay.sample(DRAWS).unwrap());
    steps.iter().copied().step_by(steps.len() / DRAWS).collect()
}

fn with(selector: impl Selector) -> Builder {
    Replay::builder().selector(selector).seed(1)
}

/// Gives every step held a priority, in the order of positions.
fn prioritize(replay: &Replay, priorities: &[f64]) -> Outcome {
    assert_eq!(replay.update_priorities(replay.positions().all()?.get("step_id")?, priorities)?, 0);
    Ok(())
}

#[test]
fn the_test_notices_a_small_bias() -> Outcome {
    let draws = draws(&filled(with(Uniform), 4)?);
    assert!(misfit(draws.clone(), &[1.0, 1.0, 1.0, 1.15]) > 1.0);
    assert!(misfit(draws, &[1.0, 1.0, 1.0, 0.0]) > 1.0);
    Ok(())
}

#[test]
fn uniform_favours_no_writer_and_no_part_of_the_store() -> Outcome {
    let replay = with(Uniform).capacity(Capacity::Steps(200)).build()?;
    for steps in [0..130, 130..131, 131..134, 134..300] {
        replay.writer().add_many(&numbered(steps))?;
    }
    assert_distributed(draws(&replay), &[[0.0; 100], [1.0; 100], [1.0; 100]].concat());
    Ok(())
}

#[test]
fn uniform_is_even_over_sparse_windows() -> Outcome {
    let replay = filled(with(Uniform).windows(Windows::new(2).stride(50)), 1000)?;
    let weights: Vec<f64> = (0..1000).map(|x| f64::from(x % 50 == 0)).collect();
    assert_distributed(draws(&replay), &weights);
    Ok(())
}

#[test]
fn successive_batches_and_samplers_are_independent() -> Outcome {
    let replay = filled(with(Uniform), 4)?;
    let (mut a, mut b, mut cells) = (replay.sampler(500), replay.sampler(500), Vec::new());
    for _ in 0..10 {
        let batches =
            [a.next()?, a.next()?, b.next()?, replay.sample(500)?].map(|batch| xs(&batch));
        cells.extend((0..500).map(|row| batches.iter().fold(0, |cell, xs| 4 * cell + xs[row])));
    }
    assert_distributed(cells, &[1.0; 256]);
    Ok(())
}

#[test]
fn prioritized_draws_in_proportion_to_the_power() -> Outcome {
    let replay = filled(with(Prioritized::new(0.6).epsilon(0.5)), 150)?;
    let priorities: Vec<f64> = (0..150).map(|x| f64::from(x % 13)).collect();
    prioritize(&replay, &priorities)?;
    let weights: Vec<f64> = priorities.iter().map(|priority| (priority + 0.5).powf(0.6)).collect();
    assert_distributed(draws(&replay), &weights);
    Ok(())
}

#[test]
fn infinite_priorities_go_first_and_zero_ones_last() -> Outcome {
    let replay = filled(with(Prioritized::new(1.0)), 100)?;
    let at = |places: &[usize], value: f64, rest: f64| {
        (0..100).map(|x| if places.contains(&x) { value } else { rest }).collect::<Vec<_>>()
    };
    prioritize(&replay, &at(&[0, 1, 2, 99], f64::INFINITY, 1e200))?;
    assert_distributed(draws(&replay), &at(&[0, 1, 2, 99], 1.0, 0.0));
    prioritize(&replay, &at(&[5, 70], 1e-300, 0.0))?;
    assert_distributed(draws(&replay), &at(&[5, 70], 1.0, 0.0));
    prioritize(&replay, &[0.0; 100])?;
    assert_distributed(draws(&replay), &[1.0; 100]);
    Ok(())
}

#[test]
fn windows_are_drawn_by_the_mean_and_maximum_of_their_steps() -> Outcome {
    let priorities = StepPriorities::new().exponent(2.0).max_fraction(0.5);
    let replay = filled(with(Prioritized::new(1.0)).windows(2).step_priorities(priorities), 5)?;
    prioritize(&replay, &[2.0, 0.0, 0.0, 1.0, 3.0])?;
    assert_distributed(draws(&replay), &[3.0, 0.0, 0.75, 7.0]);
    Ok(())
}

#[test]
fn zeroing_on_sample_serves_every_new_step_before_any_twice() -> Outcome {
    let priorities = StepPriorities::new().initial(f64::INFINITY).zero_on_sample();
    let replay = filled(with(Prioritized::new(1.0)).step_priorities(priorities), 50)?;
    let mut drawn = xs(&replay.sample(50)?);
    drawn.sort_unstable();
    assert_eq!(drawn, xs(&numbered(0..50)));
    Ok(())
}

#[test]
fn a_window_takes_its_priority_by_its_ids_as_sampled() -> Outcome {
    let spy = Spy::new(Box::new(Prioritized::new(1.0)));
    let replay =
        filled(with(spy.clone()).windows(Windows::new(2).stride(2).burn_in(2).padded()), 5)?;
    let ids = spy.list(&replay).remove("step_id")?;
    assert_eq!(replay.update_priorities(&ids, &[1.0f32, 2.0, 5.0])?, 0);
    assert_eq!(spy.probabilities(), [0.125, 0.25, 0.625]);
    Ok(())
}

#[test]
fn recency_draws_by_age() -> Outcome {
    let recency = || with(Recency::new([4.0, 3.0, 2.0, 1.0]));
    assert_distributed(draws(&filled(recency(), 6)?), &[0.0, 0.0, 1.0, 2.0, 3.0, 4.0]);
    // With fewer items than weights, ages are scaled down.
    assert_distributed(draws(&filled(recency(), 2)?), &[2.0 + 1.0, 4.0 + 3.0]);
    Ok(())
}

#[test]
fn a_mixture_draws_from_each_member_by_its_fraction() -> Outcome {
    let mixture = Mixture::new()
        .with(0.1, Fifo::new())
        .with(0.2, Lifo::new())
        .with(0.3, Prioritized::new(1.0))
        .with(0.4, Uniform);
    let replay = filled(with(mixture), 4)?;
    prioritize(&replay, &[0.0, 1.0, 2.0, 0.0])?;
    assert_distributed(draws(&replay), &[0.1 + 0.1, 0.1 + 0.1, 0.2 + 0.1, 0.2 + 0.1]);
    Ok(())
}

#[test]
fn shuffled_passes_come_in_every_order_equally() -> Outcome {
    let cell = |pass: &[u32]| pass.iter().fold(0, |cell, x| 4 * cell + x);
    let is_pass = |cell: u32| (0..4).map(|at| 1 << (cell >> (2 * at) & 3)).sum::<u32>() == 15;
    let weights: Vec<f64> = (0..256).map(|cell| f64::from(is_pass(cell))).collect();
    assert_distributed(draws(&filled(with(Shuffled::new()), 4)?).chunks(4).map(cell), &weights);
    Ok(())
}

#[test]
fn removing_on_sample_gives_each_item_once() -> Outcome {
    let all = xs(&numbered(0..300));
    let drained = |builder: Builder| -> Outcome<Vec<u32>> {
        let replay = filled(builder.remove_on_sample(), 300)?;
        let drawn = (0..10).flat_map(|_| xs(&replay.sample(30).unwrap())).collect();
        assert_eq!((replay.stats().steps, replay.usage().chunks), (0, 0));
        Ok(drawn)
    };
    assert_eq!(drained(with(Fifo::new()))?, all);
    assert!(drained(with(Lifo::new()))?.iter().rev().eq(&all));
    for builder in [with(Uniform), with(Prioritized::new(1.0)), with(Shuffled::new())] {
        let mut drawn = drained(builder)?;
        assert_ne!(drawn, all);
        drawn.sort_unstable();
        assert_eq!(drawn, all);
    }
    Ok(())
}

#[test]
fn sums_of_priorities_do_not_drift() -> Outcome {
    let spy = Spy::new(Box::new(Prioritized::new(1.0)));
    let replay = filled(with(spy.clone()), 3)?;
    prioritize(&replay, &[1e17, 1.0, 1.0])?;
    prioritize(&replay, &[1.0, 1.0, 1.0])?;
    assert_eq!(spy.probabilities(), [1.0 / 3.0; 3]);

    let (replay, mut rng) = (filled(with(Prioritized::new(1.0)), 50)?, Rng::new(0, 0));
    let ids = replay.sample(10_000)?.remove("step_id")?;
    let wild: Vec<f64> = (0..10_100).map(|_| 10f64.powf(34.0 * rng.f64() - 17.0)).collect();
    for round in 0..100 {
        replay.update_priorities(&ids, &wild[round..][..10_000])?;
    }
    let tiny: Vec<f64> = (0..50).map(|x| f64::from(x % 3) * 1e-20).collect();
    prioritize(&replay, &tiny)?;
    assert_distributed(draws(&replay), &tiny);
    Ok(())
}

#[test]
fn a_late_priority_does_not_reach_a_newer_item() -> Outcome {
    let spy = Spy::new(Box::new(Prioritized::new(1.0)));
    let replay = with(spy.clone()).capacity(Capacity::Items(4)).build()?;
    let mut writer = replay.writer();
    writer.add_many(&numbered(0..4))?;
    let oldest = replay.positions().get(&[0])?.remove("step_id")?;
    // Far enough for its id within the selector to be used again.
    for x in 4..300u32 {
        writer.add_with_priority(&batch! { "x" => x }, 1.0)?;
        assert_eq!(replay.update_priorities(&oldest, &[100.0])?, 1);
        assert_eq!(spy.probabilities(), [0.25; 4]);
    }
    assert_eq!(replay.stats().dropped_updates, 296);
    Ok(())
}

/// Two items of these priorities, and a third that enters at the maximum.
fn with_newcomer(
    selector: Prioritized,
    priorities: [f64; 2],
) -> Outcome<(Replay, Spy<Prioritized>)> {
    let spy = Spy::new(Box::new(selector));
    let replay = filled(with(spy.clone()), 2)?;
    prioritize(&replay, &priorities)?;
    replay.writer().add(&batch! { "x" => 2u32 })?;
    Ok((replay, spy))
}

#[test]
fn the_exponent_applies_once_to_a_new_item() -> Outcome {
    let (replay, spy) = with_newcomer(Prioritized::new(0.5).beta(1.0), [4.0, 16.0])?;
    assert_eq!(spy.probabilities(), [0.2, 0.4, 0.4]);
    assert_eq!(spy.list(&replay).as_slice::<f32>("weight")?, [1.0, 0.5, 0.5]);
    replay.set_beta(2.0)?;
    assert_eq!(spy.list(&replay).as_slice::<f32>("weight")?, [1.0, 0.25, 0.25]);
    Ok(())
}

#[test]
fn the_largest_priority_is_not_rounded() -> Outcome {
    let (_, spy) = with_newcomer(Prioritized::new(1.0), [0.5, 2.5])?;
    assert_relative_eq!(spy.probabilities()[..], [1.0 / 11.0, 5.0 / 11.0, 5.0 / 11.0]);
    Ok(())
}

/// Takes turns among the ids 0 and 1, whether or not they are held, and saves nothing.
#[derive(Default)]
struct Careless(usize);

impl Selector for Careless {
    fn insert(&mut self, _: ItemId, _: Option<f64>) {}

    fn remove(&mut self, _: ItemId) {}

    fn select(&mut self, _: Items<'_>, _: &mut Rng) -> ItemId {
        self.0 += 1;
        ItemId::from_index(self.0 % 2)
    }
}

#[test]
fn a_tester_finds_unsaved_state_and_items_that_are_gone() -> Outcome {
    let mut tester = SelectorTester::new(Careless::default())?;
    assert_error(tester.draw(1), "an item to choose");
    let [first, _] = [tester.insert(None), tester.insert(None)];
    tester.draw(1)?;
    assert_error(tester.check_resumes(Careless::default()), "`save` and `load`");
    tester.remove(first)?;
    assert_error(tester.remove(first), "one that is held");
    assert_error(tester.draw(2), "not held");
    assert_eq!(tester.insert(None), first);
    Ok(())
}

#[test]
fn the_selectors_of_this_crate_pass_a_tester() -> Outcome {
    let makers: [fn() -> Box<dyn Selector>; 3] = [
        || Box::new(Prioritized::new(0.5).beta(0.5)),
        || Box::new(Shuffled::new()),
        || Box::new(Mixture::new().with(0.5, Uniform).with(0.5, Recency::new([1.0, 2.0]))),
    ];
    for make in makers {
        let mut tester = SelectorTester::new(make())?;
        for round in 0..200 {
            tester.insert(Some(round.into()));
            if let ([item], 0) = (&tester.draw(1)?[..], round % 3) {
                tester.remove(*item)?;
            }
        }
        tester.check_resumes(make())?;
    }
    Ok(())
}
