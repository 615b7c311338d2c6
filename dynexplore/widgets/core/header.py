"""What stands above every tab: the dataset's facts, and notices about it."""

import time
from collections import Counter

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, rounded, some
from dynexplore.data.catalog import extra_rows
from dynexplore.data.splits import SPLITS
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.history import DraftOffer
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.state import State


def common_part(state: State) -> Json:
    """What the page needs to know of a dataset, whichever tab is on show."""
    history, engine = state.history, engine_state(state)
    key, is_in_memory = (history.now, engine), state.data.path is None
    way_out = " To keep it, pass .cleaned to dx.convert." if is_in_memory and history.last else ""
    return {
        "header": state.memo("facts", key, lambda: _facts(state, engine)),
        "notices": state.memo(
            "notices", (key, history.offers, history.draft_failure), lambda: _notices(state, engine)
        ),
        "dt": state.data.dt,
        "extraRows": int(any(map(extra_rows, state.data.fields))),
        "canDecide": state.can_decide,
        "labels": list(state.labels),
        "draft": {"dataset": history.draft.dataset, "name": history.draft.name},
        "saving": {
            "unsaved": history.unsaved,
            "last": history.last + way_out,
            "path": None if is_in_memory else history.suggested_path(),
            "holds": f"The file will hold {_what_a_save_holds(state)}. The data is not touched.",
        },
    }


def engine_state(state: State) -> str | None:
    engine = state.subject.engine
    return engine.get_stats()["state"] if engine else None


def _kept_splits(state: State) -> Counter[str]:
    """The trajectories of each split that a save would keep. It does not make that set, which can take long."""
    now = state.history.now
    whole = state.memo("split sizes", now.data.splits, lambda: Counter(now.data.splits))
    return whole - Counter(map(now.data.split_of, {*now.dropped, *now.new}))


def _facts(state: State, engine: str | None) -> Markup:
    now, sizes = state.history.now, _kept_splits(state)
    data, left_out = now.data, {*now.dropped, *now.new}
    steps = int(data.lengths.sum()) - sum(map(data.length_of, left_out))
    decisions = data.decisions
    cut_steps = sum(
        decisions.excluded_steps(id) for id in decisions.cuts if id in data and id not in left_out
    )
    gone = [count(n, noun) for n, noun in ((len(now.dropped), "trajectory"), (cut_steps, "step")) if n]
    seed = None if data.split_seed is None else f"Assigned with seed {data.split_seed}"
    return tag(
        "div",
        tag("b", "engine" if engine else data.name, title=data.path and data.format),
        tag("span", f"{count(sizes.total(), 'trajectory')}, {count(steps, 'step')}"),
        markup.chip(REASON_LOOKS["excluded"], f"{' and '.join(gone)} excluded") if gone else None,
        tag("span", f"{rounded(1 / data.dt, 4)} Hz" if data.dt else "rate not stored"),
        tag("span", " / ".join(f"{sizes[split]:,} {split}" for split in SPLITS), title=seed)
        if data.path
        else None,
        tag("span" if engine == "running" else "mark", f"engine {engine}", css="dx-engine")
        if engine
        else None,
        css="dx-facts",
    )


def _what_a_save_holds(state: State) -> str:
    sizes = _kept_splits(state)
    return (
        f"{count(sizes.total(), 'trajectory')} ({', '.join(f'{sizes[split]:,} {split}' for split in SPLITS)})"
    )


def _notices(state: State, engine: str | None) -> Markup:
    history, data = state.history, state.data
    said: list[Markup | None] = list(map(_offer, history.offers))
    if history.draft_failure:
        said.append(markup.warning("No draft can be kept, so save often: ", history.draft_failure))
    if refusal := history.now.refusal:
        said.append(markup.warning("Some excluded or new trajectories cannot be listed. ", refusal))
    if new := history.now.new:
        take = markup.deciding("Take them all in", {"do": "include_all", "ids": list(new)})
        words = f"{count(len(new), 'trajectory')} came after the save: {some(new, 4)}. A decision on one takes it in."
        said.append(markup.warning(words, take))
    if state.can_decide and data.path and state.is_subset:
        total = len(data.reader.catalog.ids)
        words = f"This is a part of the dataset, which has {count(total, 'trajectory')}."
        said.append(markup.warning(f"{words} A saved file will hold only {_what_a_save_holds(state)}."))
    if engine == "failed":
        failure = tag("pre", state.subject.engine.failure)
        said.append(markup.warning(markup.details("The producer failed", failure, open=True)))
    return markup.join(said, _problems(state))


def _offer(offer: DraftOffer) -> Markup:
    when = time.strftime("%b %d at %H:%M", time.localtime(offer.draft.time()))
    done = [
        f"saved its decisions in {offer.follows.name}" if offer.follows else None,
        f"left {count(offer.decisions, 'unsaved decision')}" if offer.decisions else None,
    ]
    tip = offer.follows and f"Go on from {offer.follows}, and save to that file"
    return markup.warning(
        f"An earlier explorer {' and then '.join(filter(None, done))}, on {when}.",
        markup.sending("Restore", "restore", offer.draft.name, title=tip),
        markup.sending(
            "Discard",
            "discard",
            offer.draft.name,
            title="No saved file is touched",
            data_confirm="Discard for good?",
        ),
    )


def _problems(state: State) -> Markup | None:
    if not (problems := sorted(state.data.problems, key=lambda problem: not problem.is_damage)):
        return None
    lost = sum(problem.is_damage for problem in problems)
    summary = (
        f"{count(len(problems), 'problem')}: {f'{lost:,} with lost data' if lost else 'no data is lost'}"
    )
    lines = (markup.join(tag("b", "Lost: ") if own.is_damage else None, own) for own in problems)
    return markup.warning(markup.details(summary, markup.bullets(lines, len(problems))))
