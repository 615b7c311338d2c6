// What the widgets' scripts share. Python puts this file in front of each of them.

const PATIENCE_MS = 2000; // After this an unanswered event no longer holds the next one back.

function element(parent, name, css, text = "") {
  const made = parent.appendChild(document.createElement(name));
  made.className = css;
  made.textContent = text;
  return made;
}

// One event is in flight at a time, so that a held key cannot build up a queue in the kernel.
function sender(model) {
  let timer = null;
  const waiting = [];
  function next() {
    clearTimeout(timer);
    timer = waiting.length ? setTimeout(next, PATIENCE_MS) : null;
    if (timer) model.send(waiting.shift());
  }
  model.on("msg:custom", (message) => message.type === "ready" && next());
  return (event) => {
    if (waiting.at(-1)?.type === event.type && event.type !== "key") {
      const replaced = waiting.pop();
      if ("by" in event) event.by += replaced.by; // Key presses add up; positions do not.
    }
    waiting.push(event);
    if (!timer) next();
  };
}

// Tells Python the element's width, the theme and the pixel ratio, whenever one changes.
function watchScreen(el, send) {
  let reported, timer;
  function report() {
    if (!el.isConnected || !el.clientWidth) return;
    const [red, green, blue] = (getComputedStyle(el).color.match(/[\d.]+/g) ?? [0, 0, 0]).map(Number);
    const dark = red + green + blue > 384; // Light text means a dark page, in any front end.
    const screen = { width: el.clientWidth, dark, ratio: devicePixelRatio };
    if (JSON.stringify(screen) !== reported) {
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

function showPicture(image, bytes) {
  const old = image.src;
  if (bytes?.byteLength) image.src = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
  else image.removeAttribute("src");
  if (old) setTimeout(() => URL.revokeObjectURL(old), 1000); // It stays on show until the new one is decoded.
}
