// A trajectory over time. Python draws the picture; the cursor, its values and playback are the browser's own,
// so they take one display frame and go on while the kernel is busy.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8];
const MOVES = { ArrowLeft: -1, ArrowRight: 1 };
const TURNS = { ArrowUp: -1, ArrowDown: 1 };
const ASSUMED_DT = 0.1;
const DOUBLE_PRESS_MS = 400;
const TELL_MS = 250;
const HEAD_START_MS = 500; // How long playback waits for its first frames.

function choice(parent, css, title, options, chosen) {
  const select = element(parent, "select", css);
  select.title = title;
  for (const [value, text] of options) select.add(new Option(text, value, false, value === chosen));
  return select;
}

function render({ model, el }) {
  const send = sender(model);
  const films = cameras(el, model);
  const bar = element(el, "div", "dx-transport");
  const play = element(bar, "button", "jupyter-button widget-button dx-play", "Play");
  const speed = choice(bar, "dx-speed", "Speed", SPEEDS.map((times) => [times, `${times}×`]), 1);
  const box = element(element(bar, "label", "", model.get("label")), "input", "dx-step");
  const time = element(bar, "span", "dx-time");
  const drags = [["move", "moves the cursor"], ["zoom", "zooms"], ["mark", "marks steps"]];
  const mode = choice(element(bar, "label", "", "Dragging"), "dx-drag", "", drags.slice(0, model.get("can_mark") ? 3 : 2));
  const figure = element(el, "div", "dx-figure");
  const plot = element(figure, "div", "dx-plot");
  const image = element(plot, "img", "dx-picture");
  const layer = element(plot, "div", "dx-overlay");
  const values = readouts(figure, model);
  let scene = null, step = model.get("value"), cursors = [], bands, brush;
  let clock = null, request, drag = null, isOwnChange = false, told = 0, markUsedAt = -Infinity;

  // Places are percentages of the picture, so they stay true while it is scaled.
  function x(position) {
    const along = Math.min(1, Math.max(0, (position - scene.first + 0.5) / (scene.last - scene.first + 1)));
    return 100 * (scene.left + along * (scene.right - scene.left));
  }
  const across = (first, last) => `left:${x(first - 0.5)}%;right:${100 - x(last + 0.5)}%`;
  const down = (panel) => `top:${panel.top}%;height:${panel.height}%`;

  function rebuild() {
    const isOther = scene !== null && scene.id !== model.get("scene").id;
    if (isOther) step = clock ? 0 : model.get("value");
    if (isOther && clock) rewind();
    if (scene?.png !== model.get("scene").png) showPicture(image, model.get("scene").png);
    scene = model.get("scene");
    step = Math.min(step, scene.last_step);
    el.classList.toggle("dx-narrow", Boolean(scene.is_narrow));
    figure.hidden = !scene.panels.length;
    layer.replaceChildren();
    bands = element(layer, "div", "");
    brush = element(layer, "div", "dx-brush");
    cursors = scene.panels.map((panel) => Object.assign(element(layer, "div", "dx-cursor"), { style: down(panel) }));
    box.max = scene.last_step;
    values.build(scene);
    showBands();
    show();
  }

  function showBands() {
    const marked = ownMark();
    const all = [...model.get("bands"), ...(marked ? [[marked[0], marked[1] - 1, model.get("mark_colour"), Infinity]] : [])];
    bands.replaceChildren();
    for (const [first, last, colour, panels] of all.filter(([a, b]) => b >= scene.first && a <= scene.last)) {
      for (const panel of scene.panels.slice(0, panels)) {
        element(bands, "div", "dx-band").style.cssText = `${down(panel)};${across(first, last)};--tint:${colour}`;
      }
    }
  }

  // Returns whether the page has all that it needs for this step.
  function show() {
    for (const cursor of cursors) {
      cursor.style.left = `${x(step)}%`;
      cursor.dataset.step = step;
    }
    if (document.activeElement !== box || clock) box.value = step;
    const seconds = scene.dt ? `, at ${Number((step * scene.dt).toFixed(scene.dt < 0.001 ? 6 : 3))} s` : "";
    time.textContent = `of ${scene.last_step.toLocaleString("en")}${seconds}`;
    films.show(step);
    return values.show(step) && scene.first <= step && step <= scene.last;
  }

  // What stands above the plot may not shrink while the cursor moves, or the plot would jump.
  function steady(isMoving) {
    const above = el.closest(".dx-main")?.querySelector(".dx-above");
    if (above) above.style.minHeight = isMoving ? `${above.offsetHeight}px` : "";
  }

  function tell(name, value) {
    isOwnChange = true;
    model.set(name, value);
    isOwnChange = false;
    model.save_changes();
  }

  function move(to) {
    step = Math.max(0, Math.min(to, scene.last_step));
    const isComplete = show();
    if (clock || drag) steady(true);
    // While the kernel decodes for playback, it hears of the cursor only now and then.
    if (clock && films.exist() && isComplete && performance.now() - told < TELL_MS) return;
    told = performance.now();
    tell("value", step);
  }

  function jump(to) {
    move(to);
    if (clock) rewind();
  }

  function rewind() {
    clock = { step, since: performance.now(), isStarting: true };
    films.restart();
  }

  function tick() {
    if (!clock) return;
    if (!el.isConnected || !el.clientWidth) return pause();
    const now = performance.now(), stepsPerSecond = speed.value / (scene.dt ?? ASSUMED_DT);
    if (clock.isStarting) {
      if (!clock.hasAsked) films.fetchAhead(step, stepsPerSecond, scene.last_step);
      clock.hasAsked = true;
      if (!films.isWaiting() || now - clock.since > HEAD_START_MS) clock = { step, since: now };
    } else {
      const due = clock.step + Math.floor(((now - clock.since) / 1000) * stepsPerSecond);
      if (due !== step) move(due);
      if (due >= scene.last_step) return pause();
      films.fetchAhead(step, stepsPerSecond, scene.last_step);
    }
    request = requestAnimationFrame(tick);
  }

  function pause() {
    cancelAnimationFrame(request);
    clock = null;
    play.textContent = "Play";
    steady(false);
    tell("value", step);
    tell("is_playing", false);
  }

  function togglePlayback() {
    if (clock) return pause();
    if (step >= scene.last_step) move(0);
    play.textContent = "Pause";
    tell("is_playing", true);
    rewind();
    tick();
  }

  function stepAt(event) {
    const { left, width } = plot.getBoundingClientRect();
    const along = ((event.clientX - left) / width - scene.left) / (scene.right - scene.left);
    return Math.max(scene.first, Math.min(scene.first + Math.floor(along * (scene.last - scene.first + 1)), scene.last));
  }

  function mark(first, last) {
    tell("marked", first === null ? null : [Math.min(first, last), Math.max(first, last) + 1, scene.id]);
  }

  function ownMark() {
    const marked = model.get("marked");
    return marked && (marked[2] ?? scene.id) === scene.id ? marked : null;
  }

  // A mark is used up by X at once. A second X just after it is a slip, and must not take the whole trajectory.
  function decide(key, marked) {
    if (key === "x" && !marked && performance.now() - markUsedAt < DOUBLE_PRESS_MS) return;
    send({ type: "key", key, id: scene.id, marked });
    if (key === "x" && marked) {
      mark(null);
      markUsedAt = performance.now();
    }
  }

  function turn(by) {
    markUsedAt = -Infinity; // An X after an arrow is no slip.
    send({ type: "turn", by });
  }

  image.addEventListener("load", () => setTimeout(() => clock || send({ type: "idle" }), 30));
  plot.tabIndex = 0;
  plot.setAttribute("aria-label", "Plot. The arrow keys move the cursor and change the trajectory.");
  el.dataset.lmSuppressShortcuts = "true";
  plot.addEventListener("mousedown", (event) => event.stopPropagation()); // Shift would select cells.
  plot.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    event.preventDefault();
    plot.focus({ preventScroll: true });
    plot.setPointerCapture(event.pointerId);
    const marks = (event.ctrlKey || event.metaKey) && model.get("can_mark");
    drag = { from: stepAt(event), kind: event.shiftKey ? "zoom" : marks ? "mark" : mode.value };
    if (drag.kind === "move") jump(drag.from);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!drag) return;
    const here = stepAt(event);
    if (drag.kind !== "zoom") jump(here);
    if (drag.kind !== "move") brush.style.cssText = `display:block;${across(Math.min(drag.from, here), Math.max(drag.from, here))}`;
  });
  for (const type of ["pointerup", "pointercancel"]) {
    plot.addEventListener(type, (event) => {
      const here = stepAt(event), kind = type === "pointerup" && drag?.kind;
      if (kind === "mark") mark(drag.from, here);
      if (kind === "zoom" && here !== drag.from) {
        send({ type: "zoom", first: Math.min(drag.from, here), last: Math.max(drag.from, here) });
      }
      drag = null;
      steady(false);
      brush.style.cssText = "";
    });
  }
  plot.addEventListener("dblclick", () => send({ type: "unzoom" }));
  plot.addEventListener("keydown", (event) => {
    const key = event.key, marked = ownMark(), canMark = model.get("can_mark");
    if (event.ctrlKey || event.metaKey || (event.altKey && !"[]".includes(key))) return;
    if (key in MOVES) jump(step + MOVES[key] * (event.shiftKey ? 10 : 1));
    else if (key === "Home" || key === "End") jump(key === "End" ? scene.last_step : 0);
    else if (key in TURNS) turn(TURNS[key]);
    else if (key === " ") togglePlayback();
    else if (key === "Escape") marked ? mark(null) : send({ type: "unzoom" });
    else if (key === "[" && canMark) mark(step, marked && step < marked[1] ? marked[1] - 1 : scene.last_step);
    else if (key === "]" && canMark) mark(marked && marked[0] <= step ? marked[0] : 0, step);
    else if (!model.get("letters").includes(key.toLowerCase())) return;
    else if (!event.repeat) decide(key.toLowerCase(), marked);
    event.preventDefault();
    event.stopPropagation();
  });
  play.addEventListener("click", togglePlayback);
  speed.addEventListener("change", () => clock && rewind());
  Object.assign(box, { type: "number", min: 0 });
  function enterStep() {
    jump(Math.round(Number(box.value)));
    box.value = step;
  }
  box.addEventListener("change", enterStep);
  box.addEventListener("keydown", (event) => event.key === "Enter" && enterStep());

  // Changes arrive in no set order, so each handler reads all that it needs from the model.
  model.on("change:scene", rebuild);
  model.on("change:page", rebuild);
  model.on("change:bands", showBands);
  model.on("change:marked", showBands);
  model.on("change:value", () => {
    if (isOwnChange) return;
    step = model.get("value");
    box.value = step;
    show();
    if (clock) rewind();
  });
  rebuild();
  const unwatch = watchScreen(el, send);
  return () => {
    clock = null;
    unwatch();
  };
}

export default { render };
