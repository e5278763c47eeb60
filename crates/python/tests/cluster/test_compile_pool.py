import pathlib
import threading

import pytest
import ray

import stepwell.compile_runner as cr
from stepwell.ray import CompilePool
from stepwell.ray._compile import _Remote

from .test_sharded_replay import eventually


def collector(log, **supervisor):
    class Logged:
        """Runs the module, whose process first leaves its id and its node in `log`."""

        def compile(self, module, policy, context):
            node = ray.get_runtime_context().get_node_id()
            words = ["sh", "-c", 'echo "$1" > "$0/$$"; shift; exec "$@"', log, node, *module.args]
            return cr.Compiled.single(len(context.run(words, directory=module.directory).stdout))

    return cr.Collector(Logged(), supervisor=cr.Supervisor(**supervisor))


def states(log):
    """By node, the state of each process that is still there."""
    found = {}
    for file in log.iterdir():
        try:
            state = (
                pathlib.Path(f"/proc/{file.name}/stat").read_text().rpartition(")")[2].split()[0]
            )
        except OSError:
            continue
        if state != "Z":
            found.setdefault(file.read_text().strip(), set()).add(state)
    return found


SLEEPERS = [cr.Module(str(number), ["sleep", "600"]) for number in range(2)]


def test_pause_resume_cancel_and_deadlines_reach_every_node(cluster, tmp_path):
    manager = cr.CancellationManager()
    options = {"num_cpus": 3}  # One fits on each node, and the third on none.
    with CompilePool(collector(tmp_path, cancellation=manager), 3, actor_options=options) as pool:
        for module in SLEEPERS:
            pool.submit(module)
        for change, state in [(int, "S"), (manager.pause, "T"), (manager.resume, "S")]:
            change()
            eventually(
                lambda state=state: states(tmp_path) == {node: {state} for node in cluster.nodes}
            )
        manager.cancel_all()
        assert [type(pool.recv().error) for _ in SLEEPERS] == [cr.CancelledError] * 2
        assert states(tmp_path) == {}

        manager.enable()
        with pytest.raises(cr.AllFailedError):
            pool.round(SLEEPERS, deadline=2)
        assert len(list(tmp_path.iterdir())) == 4 and states(tmp_path) == {}
        report = pool.round([cr.Module("good", ["echo"]), cr.Module("bad", ["false"])])
        assert [own.cost for own in report.collected] == [1] and report.failed[0][1].returncode == 1


def test_the_module_of_a_lost_worker_is_tried_again(cluster, tmp_path):
    log, gate, (head, doomed) = tmp_path / "log", tmp_path / "gate", cluster.nodes
    log.mkdir()
    args = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done', gate]

    def lose():
        eventually(lambda: {head, doomed} <= states(log).keys())
        cluster.lose_node(doomed)
        eventually(lambda: doomed not in states(log))
        gate.touch()

    with CompilePool(collector(log, timeout=200), 2, actor_options={"num_cpus": 3}) as pool:
        threading.Thread(target=lose).start()
        report = pool.round([cr.Module(name, args) for name in "ab"])
    assert (len(report.collected), len(list(log.iterdir()))) == (2, 3)


def test_a_worker_killed_for_its_memory_is_replaced(cluster, tmp_path, monkeypatch):
    follow, victims = _Remote._follow, set()

    def follow_unless_killed(self, actor, *arguments):
        if not victims or actor in victims:
            victims.add(actor)
            raise ray.exceptions.OutOfMemoryError("the node is low on memory")
        return follow(self, actor, *arguments)

    monkeypatch.setattr(_Remote, "_follow", follow_unless_killed)
    with CompilePool(collector(tmp_path), 1) as pool:
        assert len(pool.round([cr.Module(name, ["echo"]) for name in "ab"]).collected) == 2


def test_inputs_travel_and_rewards_are_the_local_ones(cluster, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/lib.rs").write_text("mod sum; pub use sum::sum;")
    (tmp_path / "src/sum.rs").write_text(
        "pub fn sum(v: &[u32]) -> u32 { v.iter().fold(0, |a, b| a ^ b) }"
    )
    flags, inliner = ["--crate-type=lib", "-Copt-level=z"], cr.Collector(cr.Inliner.rustc())
    modules = [
        cr.Module("relative", [*flags, "src/lib.rs"], directory=tmp_path, inputs=["src"]),
        cr.Module("absolute", [*flags, tmp_path / "src/lib.rs"], inputs=[tmp_path / "src"]),
        cr.Module("partial", [*flags, tmp_path / "src/lib.rs"], inputs=[tmp_path / "src/lib.rs"]),
    ]
    [expected] = inliner.collect_data(modules[0], lambda call: False).episodes
    with CompilePool(inliner, 2) as pool:
        report = pool.round(modules, lambda call: False)
    assert [name for name, _ in report.failed] == ["partial"]
    for [episode] in (collected.episodes for collected in report.collected):
        assert (episode.reward, episode.steps) == (expected.reward, expected.steps) != (0, 0)
