import json
import os
import pickle
import subprocess
import threading

import numpy as np
import pytest
from support import run

if os.name != "posix":
    pytest.skip("for Unix only", allow_module_level=True)

import stepwell.compile_runner as cr


class Script:
    """Runs the module's arguments. The policy is the cost, and the default costs 10."""

    def compile(self, module, policy, context):
        self.workdir = context.workdir
        context.run(module.args, directory=module.directory, env=module.env)
        return cr.Compiled.single(10 if policy is None else policy, {"action": np.arange(3)})


def test_a_supervisor_names_each_ending():
    supervisor = cr.Supervisor(timeout=0.2, output_limit=3)
    output = supervisor.run(["printenv", "WORD"], env={"WORD": "a; $b"})
    assert (output.stdout, output.stdout_dropped) == (b"$b\n", 3)
    with pytest.raises(subprocess.CalledProcessError, match="bad") as raised:
        cr.Supervisor().run(["sh", "-c", "echo bad >&2; exit 3"])
    assert pickle.loads(pickle.dumps(raised.value)).returncode == 3
    for args, error in [
        (["sh", "-c", "kill -9 $$"], cr.SignalError),
        (["sleep", "60"], TimeoutError),
        (["no-such-program"], FileNotFoundError),
        ("true", TypeError),
        ([], ValueError),
    ]:
        with pytest.raises(error):
            supervisor.run(args)


def test_rewards_and_baselines():
    compiler, module = Script(), cr.Module("m", ["true"])
    collected = cr.Collector(compiler, decay=0.8).collect_data(module, 8, model_id=5)
    [episode] = pickle.loads(pickle.dumps(collected)).episodes
    assert (episode.reward, episode.steps, collected.model_id) == (1 - 8.01 / 10.01, 3, 5)
    assert episode.trace["reward"] == pytest.approx([episode.reward] * 3)
    assert collected.baseline == {"default": (10, 9.6)} and not compiler.workdir.exists()
    with pytest.raises(cr.EpisodeError):
        cr.Collector(compiler).collect_data(module, -1, collected.baseline)


def test_a_round_skips_failures_and_cancels_stragglers():
    modules = [cr.Module(args[0], args) for args in (["true"], ["false"], ["sleep", "60"])]
    with cr.Pool(cr.Collector(Script()), 3) as pool:
        seen = []
        report = pool.round(
            modules, 7, early_exits=[(0.6, 0)], progress=lambda p: seen.append(p.done)
        )
        assert [own.module for own in report.collected] == ["true"] and seen == [1, 2, 3]
        assert [(name, error.returncode) for name, error in report.failed] == [("false", 1)]
        assert report.cancelled == ["sleep"]
        with pytest.raises(cr.AllFailedError) as raised:
            pool.round(modules[1:], deadline=1)
        assert (len(raised.value.failures), raised.value.unfinished) == (1, 1)
        with pytest.raises(RuntimeError, match="round"):
            pool.round(modules, progress=lambda _: pool.pending)
        with pytest.raises(TypeError):
            pool.round(modules[:1], "no number")

        pool.set_baselines({"true": {"default": cr.RewardStat(20, 20)}})
        job = pool.submit(modules[0], 5)
        finished = pool.recv()
        assert (finished.id, finished.module) == (job, modules[0])
        assert (
            finished.result().episodes[0].default_cost
            == pool.baselines()["true"]["default"][0]
            == 20
        )
        pool.submit(modules[2])
        assert pool.recv(0.01) is None
        pool.cancel_pending()
        assert isinstance(pool.recv().error, cr.CancelledError) and pool.recv() is None


def test_pause_and_cancel():
    manager = cr.CancellationManager()
    supervisor = cr.Supervisor(cancellation=manager)
    manager.pause()
    threading.Timer(0.1, manager.resume).start()
    supervisor.run(["true"])
    assert not manager.is_paused
    threading.Timer(0.1, manager.cancel_all).start()
    with pytest.raises(cr.CancelledError):
        supervisor.run(["sleep", "60"])


@pytest.mark.parametrize(
    "ending", ["pool.round([module])", "pool.submit(module); any(map(time.sleep, [0.01] * 900))"]
)
def test_ctrl_c_and_the_exit_leave_no_process(ending, tmp_path):
    source = f"""
        import os, signal, sys, time, stepwell.compile_runner as cr
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Sleeper:
            def compile(self, module, policy, context):
                context.run(["sh", "-c", 'echo $$ > "$0"; kill -INT $PPID; sleep 60', sys.argv[1]])
        pool, module = cr.Pool(cr.Collector(Sleeper()), 1), cr.Module("m")
        try:
            {ending}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(source, tmp_path / "pid") == "interrupted\n"
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_inlining_decisions_of_rustc(tmp_path):
    (tmp_path / "sum.rs").write_text(
        "pub fn sum(v: &[u32]) -> u32 { v.iter().map(|x| x / 3).sum() }"
    )
    module = cr.Module("sum", ["--crate-type=lib", "-Copt-level=z", "sum.rs"], directory=tmp_path)
    inliner = pickle.loads(pickle.dumps(cr.Inliner.rustc(keep_objects=True)))
    default, calls = inliner.compile(module), []

    def decide(call):
        calls.append(call)
        return call.default_decision, np.array([0.25, 0.75])

    with cr.Pool(cr.Collector(inliner), 1) as pool:
        [collected] = pool.round([module], decide).collected
    trace = collected.episodes[0].trace
    assert (
        collected.artifact == default.artifact and cr.text_size(default.artifact) == collected.cost
    )
    assert calls and [call["cost_estimate"] for call in calls] == trace["cost_estimate"].tolist()
    assert len(calls[0].values) == len(inliner.features) and calls[-1].index == len(calls) - 1
    replayed = inliner.compile(module, cr.Policy.replay(trace["inlining_decision"]))
    assert replayed.artifact == default.artifact
    with pytest.raises(KeyError, match="cost_estimate"):
        inliner.compile(module, cr.Policy.per_episode(lambda _: lambda call: call["cots"]))
    cr.write_tfrecord(tmp_path / "traces", [trace])
    assert b"CategoricalProjectionNetwork_logits" in (tmp_path / "traces").read_bytes()


def test_corpora(tmp_path):
    for name in ("a.c", "a.bc"):
        (tmp_path / name).write_text("int f(void) { return 1; }")
    entries = [{"directory": ".", "file": f, "command": f"cc -c {f}"} for f in ("a.c", "gone.c")]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    corpus = cr.Corpus.from_compile_commands(tmp_path)
    assert [module.name for module in corpus.sample(5, seed=0)] == ["a.c"] and len(
        corpus.skipped
    ) == 1

    (tmp_path / "corpus_description.json").write_text('{"has_thinlto": false, "modules": ["a"]}')
    (tmp_path / "a.cmd").write_text("-cc1\0-Oz")
    assert "-DX" in cr.Corpus.open(tmp_path, append="-DX").modules[0].args


def test_a_sample_of_a_corpus_has_a_module_from_each_slice_by_size():
    corpus = cr.Corpus([cr.Module(str(place)) for place in range(12)], [])
    draws = [[int(module.name) for module in corpus.sample(4, seed)] for seed in range(30)]
    assert all([place // 3 for place in draw] == [0, 1, 2, 3] for draw in draws)
    assert {place for draw in draws for place in draw} == set(range(12))
    assert (corpus.sample(0, 0), corpus.sample(13, 0)) == ([], corpus.modules)
