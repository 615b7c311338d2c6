// The explorer's keys. They work wherever in it the focus is, and all others go on to the notebook.

const TYPING = "input:not([type=checkbox]), textarea";

function keyActions({ state, review, header }) {
  const { playback } = state,
    { step } = state.place,
    { mark, lastStep } = state;
  const stepBy = (by) => (event) => {
    playback.pause();
    playback.jump(step + by * (event.shiftKey ? 10 : 1));
  };
  const anywhere = {
    ArrowUp: () => state.goBy(-1),
    ArrowDown: () => state.goBy(1),
    PageUp: () => state.goBy(-LIST_ROWS),
    PageDown: () => state.goBy(LIST_ROWS),
    u: () => state.common.canDecide && header.undo(),
  };
  const onTimeline = {
    " ": () => playback.toggle(),
    ArrowLeft: stepBy(-1),
    ArrowRight: stepBy(1),
    Home: () => playback.jump(0),
    End: () => Number.isFinite(lastStep) && playback.jump(lastStep),
    "-": () => playback.changeSpeed(-1),
    "+": () => playback.changeSpeed(1),
    "=": () => playback.changeSpeed(1),
    "[": () => state.markSteps(step, mark && step < mark[1] ? mark[1] - 1 : lastStep),
    "]": () => state.markSteps(mark && mark[0] <= step ? mark[0] : 0, step),
    ...((mark || state.place.zoom) && { Escape: () => (mark ? state.unmark() : state.zoomTo(null)) }),
  };
  const deciding = {
    x: () => review.exclude(),
    r: () => review.takeBack(),
    t: () => review.trim(),
    l: () => review.label(),
    w: () => review.focus(".dx-reason"),
    Enter: () => review.focus(".dx-label"),
    ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((number) => [number, () => review.labelByKey(number)])),
  };
  return { anywhere, onTimeline, deciding };
}

// Returns whether the key was the explorer's.
function handleKey(event, parts) {
  const { root, state, review, header } = parts,
    { target } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isBracket = key === "[" || key === "]"; // Many keyboards need AltGr or Option for them.
  if (event.isComposing || event.metaKey || ((event.ctrlKey || event.altKey) && !isBracket)) return false;
  if (key === "Enter" && event.shiftKey) return false;
  if (target.matches(TYPING)) {
    if (key !== "Enter" && key !== "Escape") return false;
    root.focus({ preventScroll: true }); // Leaving a box sends its text.
    if (key === "Enter" && target.matches(".dx-path")) header.save();
    else if (key === "Enter") review.enter(target);
    return true;
  }
  const isControlsOwn =
    (target.matches("button, summary, select, input") && [" ", "Enter"].includes(key)) ||
    (target.matches("select") && /^(Arrow|Page|Home|End)/.test(key));
  if (isControlsOwn) {
    event.stopPropagation(); // The control gets it, and the notebook does not.
    return false;
  }
  const { anywhere, onTimeline, deciding } = keyActions(parts);
  const action = anywhere[key] ?? onTimeline[key] ?? deciding[key];
  if (!action) return false;
  if (state.place.id === null || (event.repeat && !/^(Arrow|Page)/.test(key))) return true;
  if (key in deciding && !state.common.canDecide) return true;
  // A key that acts on a trajectory first brings it into view. None decides on one that was not on show.
  const wasOnShow = Boolean(root.querySelector(".dx-timeline"));
  if (state.place.tab !== REVIEW_TAB && (key in deciding || (key in onTimeline && !wasOnShow))) {
    if (!state.common.titles.includes(REVIEW_TAB)) return true;
    state.go({ tab: REVIEW_TAB });
    parts.draw();
    if (key in deciding && !wasOnShow) {
      state.say("Nothing was decided, since this trajectory was not on show. Press the key again.");
      return true;
    }
  }
  if (!(key in deciding) || root.querySelector(".dx-review")) action(event);
  return true;
}

// Returns a function that stops it.
function listenToKeys(parts) {
  const { root } = parts;
  // On the window, and on the way down, so that it comes before the notebook's own shortcuts.
  function onKey(event) {
    if (!root.contains(event.target) || !handleKey(event, parts)) return;
    event.preventDefault();
    event.stopPropagation();
  }
  window.addEventListener("keydown", onKey, true);
  // The focus rests on the root, which never goes away, unless a click was on something that takes typing.
  root.addEventListener("mousedown", (event) => {
    if (event.target.closest(".dx-axes")) {
      event.preventDefault(); // Shift would select text, and in a notebook cells.
      event.stopPropagation();
      root.focus({ preventScroll: true });
    }
  });
  root.addEventListener("click", (event) => {
    if (event.detail && !document.activeElement.matches(`${TYPING}, select`)) root.focus({ preventScroll: true });
  });
  root.addEventListener("change", ({ target }) => target.matches("select") && root.focus({ preventScroll: true }));
  return () => window.removeEventListener("keydown", onKey, true);
}
