//! Operations on keys.

use stepwell_batch::{Batch, DType, ErrorKind, Keys, MAX_DEPTH, Spec, Tensor, batch};

use crate::message;

#[test]
fn the_macro_agrees_with_pairs_and_evaluates_in_written_order() {
    let mut counter = 0..;
    let mut next = || counter.next().unwrap();
    let child = batch! { "z" => -1, "none" => {} };
    let literal = batch! {
        "b" => next(),
        "a" => { "y" => { "deep" => next(), }, "x" => next() },
        "a-" => { let _ = next(); next() },
        "a0" => &child,
    };
    let mut expected =
        Batch::from_pairs([("a-", 4), ("a/x", 2), ("a/y/deep", 1), ("a0/z", -1), ("b", 0)])
            .unwrap();
    expected.insert("a0/none", Batch::new()).unwrap();
    assert_eq!(literal, expected);
    assert_eq!(literal.child("a0").unwrap(), child);
}

#[test]
fn batches_of_one_origin_share_their_keys() {
    let steps = [1, 2].map(|x| batch! { "x" => x, "y" => [x; 2] });
    let table = Batch::from_rows(&steps).unwrap();
    for derived in [&steps[1], &table.gather(&[0]).unwrap(), &table.spec().zeros(&[3]).unwrap()] {
        assert!(derived.keys().ptr_eq(steps[0].keys()));
    }
    let separate = Keys::new(["y", "x"]).unwrap();
    assert!(separate == *table.keys() && !separate.ptr_eq(table.keys()));
    assert_eq!(message(Batch::from_parts(separate, Vec::new())), "expected 2 tensors, got 0");
}

#[test]
fn insert_replaces_what_was_there_and_remove_undoes_it() {
    let mut batch = batch! { "a" => { "x" => 1, "y" => {} }, "b" => 2, "c" => {} };
    batch.insert("a", "leaf").unwrap();
    batch.insert("b", batch! { "x" => 3 }).unwrap();
    batch.insert("c/x", 4).unwrap();
    let expected = batch! { "a" => "leaf", "b/x" => 3, "c/x" => 4 };
    assert_eq!(batch, expected);

    batch.insert("d/e/f", 5).unwrap();
    assert_eq!(batch.remove("d/e/f").unwrap(), Tensor::from(5));
    assert_eq!(batch, expected);
    assert_eq!(batch.remove_child("b").unwrap(), batch! { "x" => 3 });
    assert_eq!(message(batch.remove("b")), "`b`: the key is missing");
    assert_eq!(message(batch.remove("c")), "`c`: expected a tensor, got a child batch");
    assert_eq!(message(batch.child("a")), "`a`: expected a child batch, got a tensor");
}

#[test]
fn a_removal_changes_one_batch_whatever_others_of_its_keys_have_lost() {
    let literal = || batch! { "a" => 0, "b" => 1, "c" => 2, "none" => {} };
    let plain = || batch! { "a" => 0, "b" => 1, "c" => 2 };
    for original in [literal(), plain()] {
        let without = |paths: &[&str]| {
            let mut batch = original.clone();
            paths.iter().for_each(|path| drop(batch.remove(path).unwrap()));
            batch
        };
        for paths in [&["b"][..], &["a"], &["b", "c"], &["b", "a"], &["c", "b", "a"], &["b"]] {
            assert_eq!(without(paths), original.exclude(paths).unwrap());
        }
        assert!(without(&["b"]).keys().ptr_eq(without(&["b"]).keys()));
    }

    // What a list remembers is forgotten when the list changes.
    let mut batch = literal();
    batch.clone().remove("a").unwrap();
    batch.insert("d", 3).unwrap();
    let mut clone = batch.clone();
    clone.remove("a").unwrap();
    assert_eq!(clone, batch! { "b" => 1, "c" => 2, "d" => 3, "none" => {} });
}

#[test]
fn paths_of_any_length_that_differ_in_one_byte_are_told_apart() {
    for len in 1..=20 {
        for place in 0..len {
            let path =
                |letter| format!("{}{letter}{}", "x".repeat(place), "x".repeat(len - place - 1));
            let keys = Keys::new([path('a'), path('b')]).unwrap();
            let found = ['a', 'b', 'c'].map(|letter| keys.position(&path(letter)));
            assert_eq!(found, [Some(0), Some(1), None], "byte {place} of {len}");
        }
    }
}

#[test]
fn a_path_names_whole_keys_never_a_prefix_of_one() {
    let mut batch = batch! { "obs" => { "x" => 1 }, "obs_next" => { "x" => 2 }, "info" => {} };
    assert_eq!(batch.select(["obs", "info"]).unwrap(), batch! { "obs/x" => 1, "info" => {} });
    assert_eq!(batch.exclude(["obs/x", "info"]).unwrap(), batch! { "obs_next/x" => 2 });
    assert_eq!(message(batch.select(["ob"])), "`ob`: the key is missing");
    assert_eq!(message(batch.exclude([""])), "``: the key is missing");
    batch.rename("obs", "old/obs").unwrap();
    batch.update(&batch! { "o" => 3, "info" => 4 });
    assert_eq!(batch, batch! { "old/obs/x" => 1, "obs_next/x" => 2, "o" => 3, "info" => 4 });
}

#[test]
fn two_keys_never_collapse_into_one() {
    let twice = "`a.b`: the key occurs twice";
    assert_eq!(message(batch! { "a.b" => [1], "a" => { "b" => [2] } }.flatten_keys(".")), twice);
    assert_eq!(message(batch! { "a.b" => {}, "a/b" => [2] }.flatten_keys(".")), twice);
    assert_eq!(message(batch! { "a.b" => {}, "a/b" => {} }.flatten_keys(".")), twice);
    assert_eq!(message(Batch::from_pairs([("a.b", 1), ("a.b", 2)])), twice);
    assert_eq!(message(batch! { "a.b" => 1, "c" => 2 }.rename("c", "a.b")), twice);
    assert_eq!(
        message(Spec::builder().leaf("a.b", DType::U8, &[]).leaf("a.b", DType::U8, &[]).build()),
        twice
    );
    assert_eq!(
        message(batch! { "a.b" => 1, "a/b" => 2 }.unflatten_keys(".")),
        "`a/b`: the key occurs twice"
    );

    let below_a_tensor = "`a`: expected a child batch, got a tensor";
    assert_eq!(message(batch! { "a.b" => 1, "a" => 2 }.unflatten_keys(".")), below_a_tensor);
    assert_eq!(message(batch! { "a" => 1, "c" => 2 }.rename("c", "a/b")), below_a_tensor);
}

#[test]
fn a_merge_keeps_the_subtree_in_either_order() {
    let expected = batch! { "c" => { "a" => [1], "b" => [2] } };
    assert_eq!(
        batch! { "c.a" => [1], "c" => { "b" => [2] } }.unflatten_keys(".").unwrap(),
        expected
    );
    assert_eq!(
        batch! { "c" => { "a" => [1] }, "c.b" => [2] }.unflatten_keys(".").unwrap(),
        expected
    );
    assert_eq!(
        batch! { "c.a" => [1], "c.b" => [2], "c" => {} }.unflatten_keys(".").unwrap(),
        expected
    );

    let children = [batch! { "b" => [2] }, batch! { "a" => [1] }];
    assert_eq!(Batch::from_pairs(children.iter().map(|child| ("c", child))).unwrap(), expected);
    let mut moved = batch! { "c/b" => [2], "x" => [1] };
    moved.rename("x", "c/a").unwrap();
    assert_eq!(moved, expected);
}

#[test]
fn malformed_paths_and_separators_are_refused() {
    let mut batch = batch! { "a..b" => 1 };
    for path in ["", "/", "/a", "a/", "a//b"] {
        for result in [
            batch.insert(path, 1),
            batch.insert(path, batch! { "x" => 1 }),
            batch.rename("a..b", path),
        ] {
            assert!(matches!(result.unwrap_err().kind(), ErrorKind::InvalidKey), "{path:?}");
        }
    }
    assert!(
        batch.unflatten_keys(".").is_err()
            && batch.flatten_keys("").is_err()
            && batch.flatten_keys("/").is_err()
    );
    let nested = |depth| vec!["x"; depth].join("/");
    assert!(matches!(
        batch.insert(&nested(MAX_DEPTH + 1), 1).unwrap_err().kind(),
        ErrorKind::TooDeep
    ));
    assert_eq!(batch, batch! { "a..b" => 1 });
    batch.insert(&nested(MAX_DEPTH), 1).unwrap();
}

#[test]
fn many_keys_are_all_found() {
    let batch = Batch::from_pairs((0..100).map(|i| (format!("agent{i}/id"), i))).unwrap();
    assert!((0..100).all(|i| batch.scalar::<i32>(&format!("agent{i}/id")).unwrap() == i));
    assert!(!batch.contains("agent100"));
}

#[test]
fn display_shows_the_tree_and_debug_the_values() {
    let batch = batch! { "a" => { "b" => { "c" => [[1u8; 20]; 2] }, "d" => {} }, "a-" => "x" };
    let tree = "{\n    a: {\n        b: {\n            c: u8[2, 20],\n        },\n        d: {},\n    },\n    a-: str[],\n}";
    assert_eq!(batch.to_string(), format!("Batch {tree}"));
    assert_eq!(batch.spec().to_string(), format!("Spec {tree}"));
    let values = format!(
        r#"{{"a-": str[] ["x"], "a/b/c": u8[2, 20] [{}..], "a/d": {{}}}}"#,
        "1, ".repeat(32)
    );
    assert_eq!(format!("{batch:?}"), values);
}

#[test]
fn an_insert_gives_what_building_the_whole_batch_anew_does() {
    let paths = ["a", "a.b", "a/b", "a/b/c", "a/d", "a0", "b", "e", "e/f", "e/f/g", "a//b"];
    let values: [stepwell_batch::Value; 3] =
        [7.into(), batch! {}.into(), batch! { "x" => 8, "y" => { "z" => 9 }, "r" => {} }.into()];
    let start = batch! { "a.b" => 1, "a/b" => 2, "a/d" => {}, "a0" => 3, "e/f" => {} };
    for (path, value) in paths.iter().flat_map(|path| values.iter().map(move |own| (*path, own))) {
        let rest = start.exclude(start.contains(path).then_some(path)).unwrap();
        let leaves = rest.iter().map(|(path, tensor)| (path, tensor.into()));
        let children = rest.keys().reserved().iter().map(|path| (&**path, batch! {}.into()));
        let anew = Batch::from_pairs(leaves.chain(children).chain([(path, value.clone())]));

        let mut batch = start.clone();
        let result = batch.insert(path, value.clone());
        assert_eq!(result.is_ok(), anew.is_ok(), "{path}");
        assert_eq!(batch, anew.unwrap_or(start.clone()), "{path}");
    }
}
