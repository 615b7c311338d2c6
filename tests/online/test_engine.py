"""The live engine, with a real producer process."""

import gc
import itertools
import os
import pickle
import signal
import subprocess
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

import dynexplore as dx
from tests.support.contexts import SCHEMA, seeded
from tests.support.data import assert_same, python
from tests.support.page import text_of
from tests.support.producers import counting, crash, episode

SPEC = dx.SequenceSpecCfg(2, 5)


def engine_of(producer, slots=4, **options):
    return dx.OnlineDataEngine(
        producer, dx.OnlineDataEngineCfg(slots, 9, **{"refill_policy": "manual", **options})
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.fixture(scope="module")
def live():
    with engine_of(counting, action_semantics="torque", action_contracts=("arm", "hand")) as engine:
        yield engine


def test_live_and_resident_sources_give_identical_batches(live):
    live.wait_for_generation(live.request_refill(), 60)
    source, generation = dx.OnlineDataSource(live, schema=SCHEMA), live.get_stats()["generation"]
    numbers = range(4 * generation - 4, 4 * generation)
    data = torch.stack([torch.cat([episode(n), episode(6).apply(torch.zeros_like)])[:9] for n in numbers])
    data["frame_ids"] = torch.tensor([[[live.run_id, n, frame] for frame in range(9)] for n in numbers])
    data["generations"], data["task_index"] = torch.full((4, 9), generation), data["frame_ids"][..., 1]
    resident = dx.TensorDataSource(data, schema=SCHEMA, source_id=source.source_id)
    for spec in (SPEC, dx.SequenceSpecCfg(3, 2, generations=(generation,), weighting="frame")):
        batch = source.sample_context(64, spec, generator=seeded())
        assert_same(batch, live.snapshot().sample_context(64, spec, generator=seeded()))
        assert torch.equal(batch.pop("accepted_at_ns") > 0, batch.pop("published_at_monotonic_ns") != -1)
        assert_same(batch, resident.sample_context(64, spec, generator=seeded()))


def test_language_resolves_after_the_slot_is_reused(live):
    source = dx.OnlineDataSource(live, schema=SCHEMA)
    batch = source.sample_context(8, SPEC)
    live.wait_for_generation(live.request_refill(), 60)
    expected = [[f"task {n}" if n >= 0 else None for n in row] for row in batch["frame_ids"][..., 1].tolist()]
    assert source.resolve_language(batch) == {"task": expected}
    with pytest.raises(dx.DataUnavailableError):
        live.sample_batch_with_context(1, 1, 1, generations=(1,))
    with pytest.raises(TimeoutError):
        live.wait_for_generation(99, 0.01)


def test_the_source_checks_its_schema_and_pads_its_transform(live):
    def source(transform=None, observation=None, **action):
        schema = {"action": SCHEMA["action"] | action, "observation": observation or {}}
        return dx.OnlineDataSource(live, schema=schema, observation_transform=transform)

    terms = [{"term": {"contract": name}} for name in ("arm", "hand")]
    batch = source(lambda obs: (obs + 1).repeat(1, 1, 2), {"names": ["a", "b"]}, terms=terms).sample_context(
        32, SPEC
    )
    assert torch.equal(batch["obs"][..., 1] != 0, batch["valid"])
    for bad, message in [
        (lambda: source(semantics="position"), "semantics is 'position'"),
        (lambda: source(terms=terms[::-1]), "contracts"),
        (
            lambda: source(torch.Tensor.double, {"dtype": "float32"}).sample_context(2, SPEC),
            "observation.dtype",
        ),
        (lambda: source(lambda obs: obs[:, 0]).sample_context(2, SPEC), "leading axes"),
        (lambda: source(lambda obs: obs * torch.nan).sample_context(2, SPEC), "non-finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            bad()


def test_any_engine_with_the_four_members_is_adapted(live):
    def sample(size, history, horizon, *, generator, sampling_mode, generations):
        return live.sample_batch_with_context(size, history, horizon).set("ods_private", torch.ones(size, 6))

    other = types.SimpleNamespace(
        run_id=7, cfg=live.cfg, sample_batch_with_context=sample, resolve_language=None
    )
    source = dx.OnlineDataSource(other, schema=SCHEMA)
    assert source.source_id == "7" and "ods_" not in str(source.sample_context(2, SPEC).sorted_keys)


def test_sampling_during_constant_refills_never_mixes_episodes():
    def wide():
        return (episode(number, width=4000) for number in itertools.count())

    def sample(_):
        while engine.get_stats()["generation"] < 40:
            batch = engine.sample_batch_with_context(16, 3, 6)
            expected = (100.0 * batch["ods_episode_id"] + batch["ods_frame_index"]) * batch["valid"]
            assert (batch["obs"] == expected[..., None]).all() and torch.equal(
                batch["actions"][..., 0], -expected
            )
            assert (batch["ods_frame_index"] < 3 + batch["ods_episode_id"] % 7).all()
            assert torch.equal(batch["ods_generation"][:, 2], batch["ods_episode_id"][:, 2] // 4 + 1)

    with (
        engine_of(wide, refill_policy="sample_threshold", refill_threshold=1) as engine,
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(sample, range(2)))


def test_a_batch_can_be_drawn_for_show_after_a_refill():
    with engine_of(
        lambda: map(episode, itertools.count()), episode_sample_budget=5, refill_policy="manual"
    ) as engine:
        explorer = dx.explore(engine, SPEC)
        old = explorer.selection.ids
        engine.wait_for_generation(engine.request_refill(), 60)
        explorer.tab.batch.draw.click()
        drawn = {words.split()[0] for words, _ in explorer.tab.batch.sample.options[1:]}
        assert drawn and drawn.isdisjoint(old) and "no credit is left" not in text_of(explorer)
        explorer.close()


def test_rejections_that_arrive_while_the_tab_is_drawn_wait_for_the_next_drawing(monkeypatch):
    def producer():
        for number in itertools.count():
            (data := episode(number))["obs"][2] /= number % 2
            yield data

    def stats_after_a_refill():
        engine.wait_for_generation(engine.request_refill(), 60)
        return get_stats()

    with engine_of(producer, slots=1) as engine:
        explorer, get_stats = dx.explore(engine, SPEC), engine.get_stats
        monkeypatch.setattr(engine, "get_stats", stats_after_a_refill)
        assert "all reasons" in text_of(explorer.open_tab("Rejections")) and not explorer.errors
        explorer.close()


def test_quotas_renew_rejections_are_kept_and_the_tabs_work():
    def producer():
        context = dx.EpisodeContext(1)
        for number in itertools.count():
            data = episode(number)
            with context.reset(), context.check("parity") as finish:
                finish(accepted=number % 3 != 1, reasons="one of three", metadata={"step": 2})
            data["obs"][2] /= number != 2
            yield dx.ProducedEpisode(data, context.snapshot()[0])

    with engine_of(producer, episode_sample_budget=5, refill_policy="sample_threshold") as engine:
        explorer = dx.explore(engine, SPEC)
        assert explorer.selection.ids == ("0", "3", "5", "6") and "not valid" in text_of(explorer)
        assert dx.rejections(engine)[["id", "source", "step"]].to_numpy().tolist() == [
            ["1", "parity", 2],
            ["2", "finite", 2],
            ["4", "parity", 2],
        ]
        assert "7 = rejected 3 + accepted 4" in text_of(
            explorer.open_tab("Rejections")
        ) and "one of three" in text_of(explorer)
        quotas = explorer.open_tab("Quotas")
        assert engine.sample_batch_with_context(20, 1, 1)["ods_episode_id"][:, 0].bincount().tolist() == [
            5,
            0,
            0,
            5,
            0,
            5,
            5,
        ]
        eventually(lambda: "4 of 4" in text_of(quotas))
        with pytest.raises(dx.DataBudgetExhaustedError):
            engine.sample_batch_with_context(1, 1, 1)
        engine.wait_for_generation(2, 60)
        snapshot = engine.get_sampling_budget_snapshot()
        assert (
            snapshot["total_delivered_chunks"],
            snapshot["remaining_chunks"],
            snapshot["rows"][0]["generation"],
        ) == (20, 20, 2)
        explorer.open_tab("Masks").fetch.click()
        assert explorer.selection.ids == ("8", "9", "11", "12") and not explorer.errors
    assert "has stopped" in text_of(explorer.open_tab("Quotas")) and not explorer.errors
    explorer.close()


def test_the_gymnasium_producer_plays_the_episodes_that_record_does(tmp_path):
    data = dx.record("Hopper-v5", tmp_path, episodes=3, checks=[dx.checks.min_length(15)], progress=False)
    producer = dx.GymnasiumProducer("Hopper-v5", checks=[dx.checks.min_length(15)])
    with dx.OnlineDataEngine(producer, dx.OnlineDataEngineCfg(3)) as engine:
        held = engine.snapshot().trajectories
    for live_id, id in zip(held.ids, data.ids, strict=True):
        assert_same(held.read(live_id, "obs"), data.read(id, "obs")[:-1])
        assert_same(held.read(live_id, "actions"), data.read(id, "action"))


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (crash, "(?s)raised an exception.*in crash.*ZeroDivisionError"),
        (lambda: [os.kill(os.getpid(), signal.SIGKILL)], "killed by signal 9"),
        (lambda: [time.sleep(600)], r"no recordable episode in 2 s"),
        (lambda: [pickle.loads(b"")], "EOFError"),
        (list, "ended after 4 episodes"),
        (lambda: [torch.cat([episode(6)] * 2)], "18 steps, but cfg.max_episode_steps is 9"),
        (lambda: [episode(0, width=2)], "differs from the first .* obs"),
    ],
    ids=["crash", "killed", "hang", "eof", "end", "too long", "other shape"],
)
def test_a_failing_producer_is_a_clear_error_and_leaves_no_process(then, message):
    def producer():
        yield from map(episode, range(4))
        yield from then()

    before = set(psutil.Process().children())
    with engine_of(producer, producer_timeout=2 if "2 s" in message else 60) as engine:
        with pytest.raises(dx.ProducerError, match=message):
            engine.wait_for_generation(engine.request_refill())
        with pytest.raises(dx.ProducerError, match=message):
            engine.sample_batch_with_context(1, 1, 1)
        assert engine.get_stats()["state"] == "failed" and set(psutil.Process().children()) <= before


def test_an_idle_producer_that_is_killed_is_noticed_and_misuse_is_refused():
    engine = engine_of(counting)
    with pytest.raises(RuntimeError, match="not been started"):
        engine.request_refill()
    with engine:
        with pytest.raises(RuntimeError, match="another process"):
            next(
                iter(
                    dx.SequenceDataset(dx.OnlineDataSource(engine, schema=SCHEMA), SPEC).loader(num_workers=1)
                )
            )
        os.kill(engine.get_stats()["producer_pid"], signal.SIGKILL)
        eventually(lambda: engine.get_stats()["state"] == "failed")
    with pytest.raises(RuntimeError, match="starts once"):
        engine.start()


def test_a_killed_parent_leaves_no_process_and_no_shared_memory():
    source = """
        import os, subprocess, sys, dynexplore as dx
        from tests.support.producers import episode
        def producer():
            subprocess.Popen(["sleep", "600"])
            yield episode(0)
            print("hanging", flush=True)
            sum(range(10**18))  # Holds the interpreter's lock, so no thread of its own could end it.
        engine = dx.OnlineDataEngine(producer, dx.OnlineDataEngineCfg(1)).start()
        engine.request_refill()
        sys.stdin.read()
    """
    with python(source, stdin=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == "hanging\n"
        family = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
        shared = [
            line for line in Path(f"/proc/{parent.pid}/maps").read_text().splitlines() if " rw-s " in line
        ]
        parent.kill()
    assert (
        len(family) == 3 and shared and all(line.endswith("(deleted)") for line in shared)
    )  # It has no name.
    eventually(lambda: all(map(is_gone, family)))


def test_a_nan_in_any_float_field_rejects_its_episode_and_another_engines_batch_is_refused():
    def producer():
        for number in itertools.count():
            data = episode(number)
            data["reward"] = torch.ones(len(data))
            data["reward"][1 + number % 2] = torch.nan  # Step 1 is not valid, so it may hold anything.
            yield dx.ProducedEpisode(data, task="lift")

    with engine_of(producer) as engine:
        batch = engine.sample_batch_with_context(64, 2, 4)
        assert (
            set(batch["ods_episode_id"][:, 1].tolist()) == {0, 2, 4, 6} and batch["reward"].isfinite().all()
        )
        assert dx.rejections(engine)["field"].tolist() == ["transitions/reward"] * 3
        batch["ods_run_id"] += 1
        with pytest.raises(ValueError, match="not drawn from the source"):
            engine.resolve_language(batch)


@pytest.mark.parametrize("use", ["sampled", "explored", "failed call"])
def test_an_engine_that_nothing_refers_to_stops_its_producer(use):
    engine = engine_of(counting).start()
    pid = engine.get_stats()["producer_pid"]
    next(iter(dx.SequenceDataset(dx.OnlineDataSource(engine, schema=SCHEMA), SPEC).loader()))
    if use == "explored":
        explorer = dx.explore(engine)
        explorer.open_tab("Quotas")
        explorer.close()
        del explorer
    elif use == "failed call":
        with pytest.raises(ValueError, match="has not been asked for"):
            engine.wait_for_generation(5)
    del engine
    eventually(lambda: gc.collect() >= 0 and is_gone(pid))


def test_a_ring_that_the_container_cannot_hold_is_refused(tmp_path):
    (tmp_path / "memory.max").write_text("100")

    def in_a_small_container():
        from dynexplore._base import machine

        machine.CGROUPS = tmp_path
        machine.memory.cache_clear()
        return counting()

    with pytest.raises(dx.ProducerError, match="this process may use 100"):
        engine_of(in_a_small_container).start()
