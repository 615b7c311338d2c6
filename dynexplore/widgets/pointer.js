// A transparent layer over a picture. It reports the pointer, the keys and the screen to Python, which
// draws everything else. One event is in flight at a time, and only the newest waits behind it.

const MOVES = { ArrowLeft: -1, ArrowRight: 1 };
const ENDS = { Home: false, End: true };
const TURNS = { ArrowUp: -1, ArrowDown: 1 };
const PATIENCE_MS = 2000; // After this an unanswered event no longer holds the next one back.

function sender(model) {
  let timer = null;
  const waiting = [];
  function next() {
    clearTimeout(timer);
    timer = waiting.length ? setTimeout(next, PATIENCE_MS) : null;
    if (timer) model.send(waiting.shift());
  }
  model.on("msg:custom", next);
  return (event) => {
    if (waiting.at(-1)?.type === event.type) {
      const replaced = waiting.pop();
      if ("by" in event) event.by += replaced.by; // Key presses add up; positions do not.
    }
    waiting.push(event);
    if (!timer) next();
  };
}

function isDark(el) {
  const [r, g, b] = getComputedStyle(el).color.match(/[\d.]+/g).map(Number);
  return r + g + b > 384; // Light text means a dark page, in any front end.
}

function watchScreen(el, send) {
  let reported, timer;
  function report() {
    const screen = { width: Math.round(el.clientWidth), dark: isDark(el), ratio: devicePixelRatio };
    if (screen.width && JSON.stringify(screen) !== reported) {
      reported = JSON.stringify(screen);
      send({ type: "screen", ...screen });
    }
  }
  const soon = () => {
    clearTimeout(timer);
    timer = setTimeout(report, reported ? 150 : 0);
  };
  const sizes = new ResizeObserver(soon);
  const themes = new MutationObserver(() => setTimeout(soon, 400));
  sizes.observe(el);
  themes.observe(document.body, { attributes: true });
  return () => [sizes, themes].forEach((observer) => observer.disconnect());
}

function listen(el, model, send) {
  const brush = el.appendChild(document.createElement("div"));
  brush.className = "dx-brush";
  let origin = null;

  function place(event) {
    const box = el.getBoundingClientRect();
    const [left, right] = model.get("edges");
    const x = Math.min(right, Math.max(left, (event.clientX - box.left) / box.width));
    return { x, along: (x - left) / (right - left), down: (event.clientY - box.top) / box.height };
  }
  function drag(event) {
    const here = place(event);
    if (!origin.zooming) return send({ type: "point", along: here.along, down: here.down });
    const [left, width] = [Math.min(origin.x, here.x), Math.abs(origin.x - here.x)];
    brush.style.cssText = `display:block;left:${100 * left}%;width:${100 * width}%`;
  }
  function finish(event) {
    const along = place(event).along;
    if (origin?.zooming && event.type === "pointerup" && Math.abs(along - origin.along) > 0.002) {
      send({ type: "zoom", from: Math.min(along, origin.along), to: Math.max(along, origin.along) });
    }
    origin = null;
    brush.style.cssText = "";
  }

  el.tabIndex = 0;
  el.dataset.lmSuppressShortcuts = "true";
  el.setAttribute("aria-label", "Plot. The arrow keys move the cursor and change the trajectory.");
  el.addEventListener("mousedown", (event) => event.stopPropagation()); // Shift would select cells.
  el.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    event.preventDefault();
    el.focus({ preventScroll: true });
    el.setPointerCapture(event.pointerId);
    origin = { ...place(event), zooming: event.shiftKey };
    drag(event);
  });
  el.addEventListener("pointermove", (event) => origin && drag(event));
  el.addEventListener("pointerup", finish);
  el.addEventListener("pointercancel", finish);
  el.addEventListener("dblclick", () => send({ type: "unzoom" }));
  el.addEventListener("keydown", (event) => {
    if (event.key in MOVES) send({ type: "move", by: MOVES[event.key] * (event.shiftKey ? 10 : 1) });
    else if (event.key in ENDS) send({ type: "jump", last: ENDS[event.key] });
    else if (event.key in TURNS) send({ type: "turn", by: TURNS[event.key] });
    else if (event.key === "Escape") send({ type: "unzoom" });
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
}

export default {
  render({ model, el }) {
    const send = sender(model);
    if (model.get("interactive")) listen(el, model, send);
    return watchScreen(el, send);
  },
};
