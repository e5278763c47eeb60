"""Errors and warnings speak Python, and name the argument at fault."""

import ast
import re

import numpy as np
import pytest

import stepwell as sw


def filled(**settings):
    replay = sw.Replay(**settings)
    replay.writer().add_many({"x": np.arange(1000)})
    return replay


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("items", lambda _: filled().sample(-1)),
        ("items", lambda _: filled().sample(0)),
        ("items", lambda _: filled().sampler("8")),
        ("ahead", lambda _: filled().sampler(8, ahead=None)),
        ("seed", lambda _: filled().sampler(8, seed=-1)),
        ("timeout", lambda _: filled().sample(8, timeout="1s")),
        ("priority", lambda _: filled().writer().add({"x": 1}, priority="high")),
        ("name", lambda _: filled().writer(0)),
        ("environments", lambda _: filled().vector_writer(-1, "Disabled")),
        ("beta", lambda _: filled().set_beta(None)),
        ("other", lambda _: filled().append({})),
        ("count", lambda _: filled().sampler(1).consec(2, 0.5)),
        ("weights", lambda _: sw.Mixer({"a": filled().sampler(1)}, {"a": "half"})),
        ("compress", lambda _: sw.Replay(compress=True)),
        ("capacity", lambda _: sw.Replay(capacity=[100])),
        ("identity", lambda _: sw.Replay(identity=2**32)),
        ("length", lambda _: sw.Replay(sw.Windows(2.5))),
        ("sources", lambda _: sw.Zip(sw.Replay().sampler(1))),
        (r"Prioritized\(alpha=...\)", lambda _: sw.Replay(selector=sw.Prioritized)),
        ("out", lambda _: sw.Replay().sample(1, out={})),
        ("action", lambda _: sw.Offsets({"action": {0, -1}})),
        ("hindsight", lambda _: sw.Transitions(hindsight=True)),
        ("members", lambda _: sw.Mixture([sw.Uniform()])),
        ("directory", lambda _: sw.Checkpoints(None)),
        ("keep", lambda path: sw.Checkpoints(path, keep=None)),
        ("step", lambda path: sw.Checkpoints(path).save(0.5, {})),
        ("parts", lambda path: sw.Checkpoints(path).save(1, filled())),
    ],
)
def test_a_bad_argument_is_named(name, call, tmp_path):
    with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
        call(tmp_path)


def test_advice_is_in_pythons_words():
    step = {"discount": 1.0, "reward": 1.0, "terminated": False}
    with pytest.raises(ValueError, match="`roles"):
        sw.Replay(sw.Transitions(gamma=0.9)).writer().add(step)
    steps = {"obs": [0], "next/obs": [1], "terminated": [True]}
    with pytest.raises(ValueError, match='`final_obs`.*`autoreset="SameStep"`'):
        sw.Replay().vector_writer(1, "Disabled").add(steps, final_obs=[2])


def test_a_step_that_does_not_continue_the_last_has_its_own_error():
    writer = sw.Replay().writer()
    writer.add({"obs": 0, "next/obs": 1})
    with pytest.raises(sw.DiscontinuityError, match="`obs`"):
        writer.add({"obs": 5, "next/obs": 6})
    writer.end_episode()
    writer.add({"obs": 5, "next/obs": 6})


def test_no_seed_is_a_fresh_one():
    def draws(seed):
        return filled(seed=seed).sample(8)["x"].tolist()

    assert draws(0) == draws(0) and draws(None) != draws(None)


def test_advice_on_roles_can_be_pasted():
    flags = {"terminated": False, "truncated": False}
    step = {"obs": 0, **flags, "next": {"obs": 1, "reward": 1.0, **flags}}
    with pytest.warns(sw.UsageWarning) as given:
        sw.Replay(sw.Windows(2, within_episodes=True)).writer().add(step)
    [roles] = re.findall(r"`roles=(.*?)`", str(given[0].message))
    assert ast.literal_eval(roles) == {key: f"next/{key}" for key in [*flags, "reward"]}

    with pytest.warns(sw.UsageWarning, match='roles={"is_last": None}'):
        sw.Replay(roles={"is_last": "unused"}).writer().add({"is_last": True})
    writer = sw.Replay(roles={"is_last": None}).writer()
    writer.add({"is_last": True})
    assert writer.in_episode
