//! What each stage yields.

use stepwell_batch::{Batch, DType, Tensor, batch};
use stepwell_streams::{
    Epochs, Error, Mixer, Result, Rng, Stream, Tail, Zip, from_fn, from_iter, generate,
    rows_from_source,
};

use crate::{message, take};

fn xs(batch: &Batch) -> Vec<i32> {
    batch.get("x").unwrap().to_vec().unwrap()
}

fn window() -> Batch {
    batch! {
        "x" => [[0, 1, 2, 3, 4], [10, 11, 12, 13, 14]],
        "is_first" => [[true, false, false, false, false]; 2],
        "weight" => [0.5, 1.0],
    }
}

#[test]
fn a_function_ends_its_stream_with_end() {
    let mut left = vec![1, 2];
    let items: Result<Vec<_>> = from_fn(|| left.pop().ok_or(Error::End)).into_iter().collect();
    assert_eq!(items.unwrap(), [2, 1]);
}

#[test]
fn consec_overlaps_by_the_prefix_and_numbers_its_items() {
    let mut stream = from_iter([window(), window()]).consec(2, 2).prefix(1);
    let item = |x: [[i32; 3]; 2], first, index: i32| {
        batch! { "x" => x, "is_first" => [[first, false, false]; 2], "weight" => [0.5, 1.0], "consec" => [[index; 3]; 2] }
    };
    let expected =
        [item([[0, 1, 2], [10, 11, 12]], true, 0), item([[2, 3, 4], [12, 13, 14]], false, 1)];
    assert_eq!(take(&mut stream, 2), expected);
    assert_eq!(take(&mut stream, 2), expected);
    assert!(matches!(stream.next(), Err(Error::End)));
}

#[test]
fn consec_copies_only_when_asked() {
    let source = window();
    let address =
        |batch: &Batch| batch.view::<i32, stepwell_batch::ndarray::Ix2>("x").unwrap().as_ptr();
    let first = |contiguous| {
        from_iter([source.clone()]).consec(2, 2).prefix(1).contiguous(contiguous).next().unwrap()
    };
    assert_eq!(address(&first(false)), address(&source));
    assert_eq!(first(true).as_slice::<i32>("x").unwrap(), [0, 1, 2, 10, 11, 12]);
}

#[test]
fn consec_drops_a_tail_only_when_not_strict() {
    let stream = |length| from_iter([window()]).consec(length, 2);
    assert_eq!(
        message(stream(2).next()),
        "consec: `is_first`: expected 2 * 2 + 0 steps on axis 1, got shape [2, 5]"
    );
    assert_eq!(xs(&take(&mut stream(2).strict(false), 2)[1]), [2, 3, 12, 13]);
    assert!(message(stream(3).strict(false).next()).contains("at least 2 * 3 + 0 steps"));
}

#[test]
fn consec_names_what_it_cannot_cut() {
    let error = |batch, length, count| message(from_iter([batch]).consec(length, count).next());
    assert!(error(batch! { "x" => [[1]] }, 1, 1).contains("is_first"));
    assert!(error(batch! { "is_first" => [true] }, 1, 1).ends_with("got shape [1]"));
    assert!(
        error(batch! { "is_first" => [[true]], "x" => [[1, 2]] }, 1, 1).starts_with("consec: `x`")
    );
    assert!(error(window(), 0, 1).contains("at least 1"));
    assert!(error(window(), 5, 0).contains("at least 1"));
    assert!(error(window(), usize::MAX, 2).contains("steps on axis 1"));
}

#[test]
fn zip_joins_nested_batches_and_ends_with_its_shortest_source() {
    let source = |from: i32, to| from_iter(from..to).map(|x| batch! { "obs" => { "x" => [x] } });
    let items: Result<Vec<_>> =
        Zip::new([source(0, 9), source(10, 11), source(20, 29)]).unwrap().iter().collect();
    assert_eq!(items.unwrap(), [batch! { "obs" => { "x" => [0, 10, 20] } }]);
}

#[test]
fn zip_keeps_its_sources_in_step_through_an_error_and_a_resume() {
    let zip = |mut fails| {
        let steady = generate(|index| batch! { "x" => [index as i32] });
        let flaky = from_fn(move || {
            if std::mem::take(&mut fails) { Err("busy") } else { Ok(batch! { "x" => [-1] }) }
        });
        Zip::new([steady.boxed(), flaky.boxed()]).unwrap()
    };
    let (mut first, mut second) = (zip(true), zip(false));
    assert_eq!(message(first.next()), "busy");
    second.load(&first.save().unwrap()).unwrap();
    for stream in [&mut first, &mut second] {
        assert_eq!(take(stream, 2).iter().map(xs).collect::<Vec<_>>(), [[0, -1], [1, -1]]);
    }
}

#[test]
fn zip_refuses_unlike_batches_and_no_sources() {
    let sources = [batch! { "x" => [1] }, batch! { "x" => [1.0] }].map(|batch| from_iter([batch]));
    assert!(message(Zip::new(sources).unwrap().next()).contains("`x`"));
    assert_eq!(message(Zip::<Epochs>::new([])), "zip: expected at least one source, got none");
}

fn zipped(parts: [Batch; 2]) -> Result<Batch> {
    Zip::new(parts.map(|part| from_iter([part])))?.next()
}

#[test]
fn zip_pads_the_time_axis_alone_and_weighs_uniform_rows_as_one() {
    // `goal` has no time axis, though its width is the first source's length.
    let short = batch! { "x" => [[1, 2]], "goal" => [[5, 5]], "mask" => [[true, false]] };
    let long = batch! {
        "x" => [[7, 8, 9]], "goal" => [[6, 6]], "mask" => [[true; 3]], "weight" => [0.5f32],
    };
    let expected = batch! {
        "x" => [[1, 2, 0], [7, 8, 9]],
        "goal" => [[5, 5], [6, 6]],
        "mask" => [[true, false, false], [true; 3]],
        "weight" => [1.0f32, 0.5],
    };
    assert_eq!(zipped([short.clone(), long.clone()]).unwrap(), expected);
    assert_eq!(zipped([long.clone(), short.clone()]).unwrap(), expected.gather(&[1, 0]).unwrap());

    let mut wider = long.clone();
    wider.insert("x", Tensor::zeros(DType::I32, &[1, 3, 1]).unwrap()).unwrap();
    assert!(message(zipped([short.clone(), wider])).contains("`x`"));
    let unmasked = [short, long].map(|part| part.exclude(["mask"]).unwrap());
    assert!(message(zipped(unmasked)).contains("`x`"));
}

#[test]
fn zip_gives_windows_a_mask_beside_episodes() {
    let ids = |steps| Tensor::from(9u64).broadcast(&[1, steps, 2]).unwrap();
    let window = batch! { "step_id" => ids(1) };
    let episode = batch! { "step_id" => ids(2), "mask" => [[true; 2]] };
    let joined = zipped([window, episode]).unwrap();
    assert_eq!(joined.as_slice::<bool>("mask").unwrap(), [true, false, true, true]);
    assert_eq!(joined.as_slice::<u64>("step_id").unwrap(), [9, 9, 0, 0, 9, 9, 9, 9]);
}

#[test]
fn labelled_rows_find_their_source_again_in_any_order() {
    let parts = [batch! { "x" => [1, 2] }, batch! { "x" => [7] }];
    let labelled =
        |parts: [Batch; 2]| Zip::new(parts.map(|part| from_iter([part])))?.label(true).next();
    let joined = labelled(parts.clone()).unwrap();
    assert_eq!(joined, batch! { "x" => [1, 2, 7], "source" => [0, 0, 1] });
    for batch in [&joined, &joined.gather(&[0, 2, 1]).unwrap()] {
        let rows = [0, 1, 2].map(|source| xs(&rows_from_source(batch, source).unwrap()));
        assert_eq!(rows, [vec![1, 2], vec![7], vec![]]);
    }

    assert!(message(rows_from_source(&parts[0], 0)).contains("`label`"));
    let too_few = batch! { "source" => [0, 1], "priority" => [0.5] };
    assert!(message(rows_from_source(&too_few, 0)).starts_with("`priority`: expected 2 rows"));
    assert!(message(labelled([joined.clone(), joined])).starts_with("zip: `source`"));
}

#[test]
fn a_lack_of_memory_is_an_error_and_loses_no_batch() {
    let huge = Tensor::from(false).broadcast(&[1 << 58, 2]).unwrap();
    let source = || from_iter([batch! { "is_first" => &huge }]);
    let streams = [
        Zip::new([source(), source()]).unwrap().boxed(),
        source().consec(1, 2).boxed(),
        Epochs::shuffled(source().next().unwrap(), 1, 0).unwrap().boxed(),
    ];
    for mut stream in streams {
        for _ in 0..3 {
            assert!(message(stream.next()).contains("does not fit in memory"));
            stream.load(&stream.save().unwrap()).unwrap();
        }
    }
    assert!(message(source().par_map(usize::MAX, drop).next()).contains("at most"));
}

fn mixer(
    weights: &[(&'static str, f64)],
    seed: u64,
) -> Result<impl Stream<Item = (&'static str, u64)> + use<>> {
    Mixer::new(
        weights.iter().map(|&(name, weight)| (name, weight, generate(move |index| (name, index)))),
        seed,
    )
}

#[test]
fn a_mixer_follows_its_weights_and_advances_only_the_chosen_source() {
    let items =
        take(&mut mixer(&[("a", 0.0), ("b", 1.0), ("c", 3.0), ("d", 0.0)], 5).unwrap(), 4000);
    for (name, expected) in [("a", 0..1), ("b", 900..1100), ("c", 2900..3100), ("d", 0..1)] {
        let indices: Vec<_> =
            items.iter().filter(|item| item.0 == name).map(|item| item.1).collect();
        assert!(expected.contains(&indices.len()), "{name}: {}", indices.len());
        assert!(indices.iter().copied().eq(0..indices.len() as u64));
    }
}

#[test]
fn a_mixers_choices_depend_on_the_seed_and_not_on_the_order_of_sources() {
    let items = |weights, seed| take(&mut mixer(weights, seed).unwrap(), 64);
    let (forward, backward) = (&[("a", 1.0), ("b", 2.0)], &[("b", 2.0), ("a", 1.0)]);
    assert_eq!(items(forward, 1), items(backward, 1));
    assert_ne!(items(forward, 1), items(forward, 2));
}

#[test]
fn a_mixer_is_independent_of_a_source_with_the_same_seed() {
    let high_first_draws = (0..400).filter(|&seed| {
        let source = |name| (name, 1.0, generate(move |index| (name, Rng::new(seed, index).f64())));
        matches!(Mixer::new(["a", "b"].map(source), seed).unwrap().next().unwrap(), ("a", 0.5..))
    });
    assert!((70..130).contains(&high_first_draws.count()));
}

#[test]
fn a_mixer_refuses_bad_weights_and_repeated_names() {
    for weight in [-1.0, f64::NAN, f64::INFINITY] {
        assert!(message(mixer(&[("a", 1.0), ("b", weight)], 0)).starts_with("mixer: `b`"));
    }
    for weights in [&[][..], &[("a", 0.0)], &[("a", f64::MAX), ("b", f64::MAX)]] {
        assert!(message(mixer(weights, 0)).contains("positive sum"));
    }
    assert!(message(mixer(&[("a", 1.0), ("a", 1.0)], 0)).contains("`a` twice"));
}

fn rows(count: i32) -> Batch {
    batch! { "x" => (0..count).collect::<Vec<_>>() }
}

#[test]
fn each_epoch_is_a_new_permutation() {
    let mut stream = Epochs::shuffled(rows(20), 5, 3).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| xs(&Batch::cat(&take(&mut stream, 4)).unwrap()));
    assert!(first != second && !first.is_sorted());
    first.sort();
    second.sort();
    assert_eq!([first, second], [xs(&rows(20)), xs(&rows(20))]);
}

#[test]
fn the_tail_of_an_epoch_is_kept_dropped_or_merged() {
    let sizes = |size, tail| -> Result<Vec<_>> {
        Epochs::in_order(rows(7), size)?
            .tail(tail)
            .limit(1)
            .iter()
            .take(9)
            .map(|batch| Ok(batch?.len()?))
            .collect()
    };
    assert_eq!(sizes(3, Tail::Keep).unwrap(), [3, 3, 1]);
    assert_eq!(sizes(3, Tail::Drop).unwrap(), [3, 3]);
    assert_eq!(sizes(3, Tail::Merge).unwrap(), [3, 4]);
    assert_eq!(sizes(usize::MAX, Tail::Keep).unwrap(), [7]);
    assert_eq!(sizes(8, Tail::Merge).unwrap(), [7]);
    assert!(message(sizes(8, Tail::Drop)).contains("at most the 7 rows"));
}

#[test]
fn epochs_refuse_data_that_they_would_cut_short() {
    assert!(
        message(Epochs::in_order(batch! { "x" => [1], "y" => [1, 2] }, 1))
            .starts_with("epochs: `y`")
    );
    assert!(message(Epochs::in_order(batch! { "x" => 1 }, 1)).contains("`x`"));
    assert!(message(Epochs::in_order(rows(0), 1)).contains("0 rows"));
    assert!(message(Epochs::in_order(rows(1), 0)).contains("minibatches of 0"));
}
