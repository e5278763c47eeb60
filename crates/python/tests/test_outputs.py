"""Chosen keys, the caller's memory, offsets and stacks. Tensors are in `frameworks/`."""

import pickle

import numpy as np
import pytest
from support import same

from stepwell import (
    Episodes,
    Fifo,
    Offsets,
    Prioritized,
    Replay,
    Shuffled,
    Stack,
    Transitions,
    Windows,
    Zip,
)
from stepwell._types import flatten, nest


def episodes(items=None, lengths=(5, 1, 3), **options):
    """Step `t` of episode `e` has the action `10 * (e + 1) + t`, and a frame that shows it."""
    replay = Replay(items, **options)
    writer = replay.writer()
    for number, length in enumerate(lengths):
        times = 10 * (number + 1) + np.arange(length + 1)
        frames = np.broadcast_to(times[:, None, None], (length + 1, 2, 3)).astype(np.uint8)
        steps = {
            "obs": {"image": frames[:-1]},
            "next": {"obs": {"image": frames[1:]}},
            "action": times[:-1],
            "reward": np.ones(length, np.float32),
            "terminated": np.arange(length) == length - 1,
        }
        writer.add_many(steps)
    return replay


KINDS = [
    lambda: episodes(Transitions(n_step=2, gamma=0.5), selector=Prioritized(1.0, beta=0.5)),
    lambda: episodes(Windows(3, padded=True), stack={"obs": 2}, compress="obs"),
    lambda: episodes(Offsets({"action": [-1, 1]})),
]


def without_ids(batch):
    return {key: leaf for key, leaf in flatten(batch).items() if key != "step_id"}


@pytest.mark.parametrize("make", KINDS)
def test_chosen_keys_are_those_of_the_whole_batch(make):
    for draw in (
        lambda **keys: make().sample(20, **keys),
        lambda **keys: next(make().sampler(20, ahead=1, seed=1, **keys)),
    ):
        whole, chosen = without_ids(draw()), without_ids(draw(keys=["reward", "obs", "next"]))
        assert chosen.keys() >= {"reward", "obs/image", "next/obs/image"}
        assert not chosen.keys() & {"action", "terminated"}
        same(chosen, {key: whole[key] for key in chosen})
    with pytest.raises((KeyError, ValueError), match="rewards"):
        make().sample(1, keys="rewards")


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("make", KINDS)
def test_out_is_filled_in_place(make, count):
    replay, twin = make(), make()
    leaves = flatten(replay.sample(count))
    twin.sample(count)
    for leaf in leaves.values():
        leaf.view(np.uint8)[...] = 0xAB  # As in `np.empty`: not even the bools are valid.
    out = nest(leaves)
    assert replay.sample(count, out=out) is out
    same(without_ids(leaves), without_ids(twin.sample(count)))
    assert replay.update(leaves["step_id"], {}) == 0


def test_the_keys_of_out_choose_what_is_read():
    out = {"action": np.empty(7, np.int64), "next/obs/image": np.empty((7, 2, 3), np.uint8)}
    episodes().sample(7, out=out)
    same(out["next/obs/image"][:, 0, 0], out["action"].astype(np.uint8) + 1)


def test_a_wrong_out_is_named_and_draws_nothing():
    replay, shared = episodes(selector=Fifo(), remove_on_sample=True), np.zeros(8, np.int64)
    for error, key, out in [
        (ValueError, "action", {"action": np.empty(4, np.int32)}),
        (TypeError, "action", {"action": np.empty(4, ">i8")}),
        (TypeError, "action", {"action": [0] * 4}),
        (ValueError, "action", {"action": np.empty(4, object)}),
        (ValueError, "action", {"action": np.empty(5, np.int64)}),
        (ValueError, "action", {"action": shared[::2]}),
        (ValueError, "action", {"action": np.frombuffer(bytes(32), np.int64)}),
        (ValueError, "reward", {"action": shared[:4], "reward": shared[3:5].view(np.float32)}),
        ((KeyError, ValueError), "actions", {"actions": shared[:4]}),
    ]:
        with pytest.raises(error, match=key):
            replay.sample(4, out=out)
    with pytest.raises(ValueError, match="`out`"):
        replay.sample(4, out={"action": shared[:4]}, keys="action")
    assert replay.sample(4)["action"].tolist() == [10, 11, 12, 13]


@pytest.mark.parametrize(
    ("name", "options"),
    [("to", {"to": "cupy"}), ("device", {"device": "cuda"}), ("pin_memory", {"pin_memory": True})],
)
def test_options_that_numpy_lacks_are_refused(name, options):
    for call in (episodes().sample, episodes().sampler):
        with pytest.raises(ValueError, match=name):
            call(1, **options)


def test_an_epoch_of_action_chunks():
    offsets = Offsets({"obs": [-1, 0], "action": range(0, 6, 2)})
    replay = episodes(pickle.loads(pickle.dumps(offsets)), selector=Shuffled())
    batch = replay.sample(len(replay))
    anchors = batch["action"][:, :1]
    assert sorted(anchors.ravel()) == [10, 11, 12, 13, 14, 20, 30, 31, 32]
    first, last = anchors // 10 * 10, np.array([0, 14, 20, 32])[anchors // 10]
    for got, mask, wanted in [
        (batch["action"], batch["mask"]["action"], anchors + [0, 2, 4]),
        (batch["obs"]["image"][..., 0, 0], batch["mask"]["obs"]["image"], anchors + [-1, 0]),
    ]:
        assert got.tolist() == wanted.clip(first, last).tolist()
        same(mask, (first <= wanted) & (wanted <= last))
    assert batch["reward"].shape == (9,) and "reward" not in batch["mask"]


def test_bad_offsets_and_stacks_are_named():
    for offsets in (3, [0.5], "01"):
        with pytest.raises(TypeError, match="action"):
            Offsets({"action": offsets})
    for keys in ({"action": []}, {"actions": [0]}, {"action": [2**70]}):
        with pytest.raises((KeyError, ValueError), match="action|offsets"):
            episodes(Offsets(keys))
    with pytest.raises(ValueError, match="action"):
        Replay(Offsets({"action": range(0, 10**12, 10**7)}))
    with pytest.raises(ValueError, match="pad"):
        Stack(4, pad="zero")
    for stack in (Stack(0), Stack(2, axis=2), Stack(2, axis=-3)):
        with pytest.raises(ValueError, match="stack"):
            episodes(stack={"obs": stack})


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize(("pad", "padding"), [("zeros", 0), ("repeat", 30)])
def test_stacks(pad, padding, axis):
    def stacked(*times):
        frames = [np.full((2, 3), time, np.uint8) for time in times]
        return np.stack(frames) if axis is None else np.concatenate(frames, axis)

    stack = {"obs": Stack(3, pad=pad, axis=axis)}
    queue = episodes(stack=stack, selector=Fifo())
    sampled = queue.sample(200)
    for steps in (queue.positions()[:], episodes().positions(stack=stack)[:]):
        same(steps["obs"]["image"][6], stacked(padding, padding, 30))
        same(steps["next"]["obs"]["image"][6], stacked(padding, 30, 31))
        same(steps["next"]["obs"]["image"][8], stacked(31, 32, 33))
        same(steps["obs"]["image"][0], sampled["obs"]["image"][0])


def test_out_may_have_strings():
    replay = Replay()
    replay.writer().add({"name": "a long name", "x": 1})
    out = {"name": np.full(2, "", object)}
    assert replay.sample(2, out=out)["name"].tolist() == ["a long name"] * 2
    with pytest.raises(TypeError, match="name"):
        replay.sample(2, out={"name": np.full(2, "short")})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("items", [None, Episodes()])
def test_a_zip_routes_priorities_to_each_replay(items):
    demonstrations = episodes(items, (2, 1))
    live = [episodes(items, selector=Prioritized(1.0, beta=1.0)) for _ in range(2)]
    samplers = [own.sampler(40).map(dict) for own in (live[0], demonstrations, live[1])]
    batches = Zip(samplers, label=True)
    batch = next(batches)
    assert batch["source"].tolist() == [0] * 40 + [1] * 40 + [2] * 40
    assert batch["weight"].tolist() == [1] * 120
    first_action = batch["action"].reshape(120, -1)[:, 0]
    assert batches.update_priorities(batch, first_action == 10 + 10 * batch["source"]) == 0
    assert [set(own.sample(9)["action"].reshape(9, -1)[:, 0]) for own in live] == [{10}, {30}]

    with pytest.raises(ValueError, match="priorities"):
        batches.update_priorities(batch, [1.0])
    with pytest.raises(KeyError, match="label=True"):
        batches.update_priorities(next(Zip(samplers)), first_action)
    with pytest.raises(ValueError, match="one replay"):
        Zip([Zip(samplers)], label=True).update_priorities(batch, first_action)
