"""EpisodeContext, against golden snapshots and a plain model."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import dynexplore as dx
from tests.support.page import text_of


def ready(rows=3, device="cpu"):
    context = dx.EpisodeContext(rows, device)
    with context.reset():
        pass
    return context


def test_the_golden_example_gives_the_golden_snapshots(outside_data, device):
    steps = iter(json.loads((outside_data / "golden/episode-context.json").read_text())["steps"])
    context = dx.EpisodeContext(4, device)

    def compare():
        golden, recordable = next(steps), context.filter_recordable([3, 2, 1, 0])
        assert (context.snapshot(), recordable.tolist()) == (golden["snapshot"], golden["recordable"])
        assert (recordable.device.type, recordable.dtype) == (device, torch.int64)

    compare()
    context.begin_episode(None)
    context.finish_initialization(torch.arange(3, device=device))
    context.abort_initialization([3], OSError("no scene"))
    compare()
    with context.check("layout", [2, 0]) as finish:
        compare()
        finish(
            accepted=torch.tensor([False, True], device=device),
            metadata={2: {"gap_m": 0.01}},
            reasons={2: "objects overlap"},
        )
    compare()
    with context.check("layout", [2]) as finish:
        finish(accepted=True, metadata={"try": 2})
    compare()
    with pytest.raises(KeyboardInterrupt), context.check("reach", [1]) as finish:  # noqa: PT012
        finish(accepted=True, metadata={"m": 0.4})
        raise KeyboardInterrupt("stop")
    compare()
    with context.check("attempt", [2, 3]) as finish:
        with context.reset(slice(2, 4)):
            pass
        compare()
        finish(accepted=[True, False])
    compare()
    assert next(steps, None) is None


ROWS = st.lists(st.integers(0, 2), unique=True)


class AgainstAPlainModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.context, self.open = dx.EpisodeContext(3), []
        self.model = [
            {"episode": -1, "initialized": False, "rejections": {}, "sources": {}} for _ in range(3)
        ]

    @rule(rows=ROWS, fails=st.booleans())
    def reset(self, rows, fails):
        with contextlib.suppress(OSError), self.context.reset(rows):
            if fails:
                raise OSError("scene")
        for row in rows:
            rejections = {"reset": {"reason": "OSError: scene"}} if fails else {}
            self.model[row] = {
                "episode": self.model[row]["episode"] + 1,
                "initialized": not fails,
                "rejections": rejections,
                "sources": {},
            }

    @rule(source=st.sampled_from("ab"), rows=ROWS)
    def open_check(self, source, rows):
        manager = self.context.check(source, rows)
        if any(source == other and set(rows) & set(held) for other, held, _, _ in self.open):
            with pytest.raises(RuntimeError, match="already open"):
                manager.__enter__()
        else:
            self.open.append((source, rows, manager, manager.__enter__()))

    @precondition(lambda self: self.open)
    @rule(
        pick=st.integers(0, 9),
        verdicts=st.lists(st.booleans(), min_size=3, max_size=3),
        mark=st.integers(0, 9),
        ending=st.sampled_from(["report", "report", "raise", "silent"]),
    )
    def close_check(self, pick, verdicts, mark, ending):
        source, rows, manager, finish = self.open.pop(pick % len(self.open))
        first = rows[:1]
        if ending != "silent":
            finish(
                accepted=verdicts[: len(rows)],
                metadata={row: {"mark": mark} for row in first},
                reasons=dict.fromkeys(first, "why"),
            )
        error = KeyError("k") if ending == "raise" else None
        try:
            manager.__exit__(error and KeyError, error, None)
        except RuntimeError as missing:
            error = missing
        for row, verdict in zip(rows, verdicts, strict=False):
            metadata = {"mark": mark} if row in first and ending != "silent" else {}
            self.model[row]["sources"][source] = {"accepted": verdict and not error, "metadata": metadata}
            if error or not verdict:
                reason = (
                    f"{type(error).__name__}: {error}" if error else "why" if row in first else "rejected"
                )
                self.model[row]["rejections"].setdefault(source, {"reason": reason, "metadata": metadata})

    @invariant()
    def agrees(self):
        expected = []
        for row, own in enumerate(self.model):
            pending = sorted(source for source, rows, _, _ in self.open if row in rows)
            recordable = own["initialized"] and not own["rejections"] and not pending
            expected.append(
                {
                    "schema_version": 1,
                    "env_id": row,
                    "pending_sources": pending,
                    "recordable": recordable,
                    **own,
                }
            )
        assert self.context.snapshot() == expected
        assert self.context.filter_recordable([2, 0, 1]).tolist() == [
            r for r in (2, 0, 1) if expected[r]["recordable"]
        ]


TestAgainstAPlainModel = AgainstAPlainModel.TestCase


@pytest.mark.parametrize(
    "env_ids", [[0, 0], [3], [-1], [0, True], [0.0], torch.tensor([True, False, True]), [[0]], 1, slice(0.5)]
)
def test_bad_rows_are_refused_before_anything_changes(env_ids):
    context = ready()
    before = context.snapshot()
    with pytest.raises(ValueError, match="env_ids"):
        context.begin_episode(env_ids)
    assert context.snapshot() == before


@pytest.mark.parametrize(
    ("report", "error"),
    [
        ({"accepted": 1}, TypeError),
        ({"accepted": [True]}, ValueError),
        ({"metadata": [1]}, TypeError),
        ({"metadata": {"x": float("nan")}}, ValueError),
        ({"metadata": {"x": torch.ones(1)}}, TypeError),
        ({"metadata": {0: {}, "x": 1}}, TypeError),
        ({"metadata": {2: {}}}, ValueError),
        ({"metadata": {0: 5}}, TypeError),
        ({"reasons": ""}, ValueError),
        ({"reasons": 5}, TypeError),
        ({"reasons": {2: "far"}}, ValueError),
    ],
)
def test_a_bad_report_is_refused_and_rejects_the_rows(report, error):
    context = ready()
    with pytest.raises(error), context.check("reach", [0, 1]) as finish:
        finish(**{"accepted": True, **report})
    assert context.filter_recordable().tolist() == [2]


@pytest.mark.parametrize("source", ["", " a", None])
def test_a_source_is_a_clean_string(source):
    with pytest.raises(ValueError, match="source"), ready().check(source):
        pass


def test_a_report_is_made_once_inside_its_block_and_copied():
    context, metadata = ready(), {"gaps": [np.float32(0.5)]}
    with context.check("reach") as finish:
        finish(accepted=np.True_, metadata=metadata)
        metadata["gaps"].append(9)
        with pytest.raises(RuntimeError, match="one report"):
            finish(accepted=False)
    with pytest.raises(RuntimeError, match="inside its block"):
        finish(accepted=False)
    context.snapshot()[0]["sources"]["reach"]["metadata"]["gaps"].clear()
    assert [row["sources"]["reach"] for row in context.snapshot()] == [
        {"accepted": True, "metadata": {"gaps": [0.5]}}
    ] * 3


def test_another_thread_gets_snapshots_only():
    context = ready()
    with context.check("reach", [1]) as finish:
        finish(accepted=False, reasons="<b>far</b>")
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(RuntimeError, match="thread that made it"):
            pool.submit(context.snapshot).result()
        grid = pool.submit(dx.explore, context.snapshot()).result()
    assert dx.check_grid(context.snapshot())["reach"].tolist() == ["", "rejected", ""]
    assert "2 of 3 rows may be recorded" in text_of(grid) and "1 0 no accepted <b>far</b>" in text_of(grid)
