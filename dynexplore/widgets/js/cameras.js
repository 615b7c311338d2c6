// The cameras at the cursor. Python sends the frames of a resting cursor, and during playback this asks for
// frames ahead. Each caption names the step that is really on show.

const KEPT_STEPS = 400;
const ASKED_AT_ONCE = 8;
const FRAMES_PER_SECOND = 30;

function cameras(parent, model) {
  const box = element(parent, "div", "dx-cameras");
  let key = null, tiles = [], frames = new Map();
  let wanted = 0, shown = null, decoding = false;
  let asked = null, nextStep = 0, latency = 100; // In milliseconds, for one request.

  function keep(step, pictures) {
    frames.delete(step);
    frames.set(step, pictures);
    if (frames.size > KEPT_STEPS) frames.delete(frames.keys().next().value);
  }

  function receiveStill() {
    const still = model.get("still");
    if (still.key !== key) {
      [key, frames, shown, asked] = [still.key, new Map(), null, null];
      const names = still.names ?? [];
      if (names.length !== tiles.length) {
        box.replaceChildren();
        tiles = names.map(() => {
          const tile = element(box, "div", "dx-camera");
          const [canvas, caption] = [element(tile, "canvas", "dx-frame"), element(tile, "div", "dx-caption")];
          return { canvas, name: element(caption, "b", ""), facts: element(caption, "div", "") };
        });
      }
      tiles.forEach((tile, number) => (tile.name.textContent = names[number]));
    }
    if (tiles.length) keep(still.step, still.pictures);
    paint();
  }

  // The frame at the cursor or, while that is on its way, the latest before it.
  function best() {
    if (frames.has(wanted)) return wanted;
    const steps = [...frames.keys()], earlier = steps.filter((step) => step < wanted);
    return earlier.length ? Math.max(...earlier) : (shown ?? steps[0]);
  }

  async function paint() {
    const step = best(), forKey = key;
    if (decoding || step === shown || !frames.has(step)) return;
    decoding = true;
    const pictures = frames.get(step);
    const bitmaps = await Promise.all(pictures.map(({ data }) => data && createImageBitmap(new Blob([data]))));
    if (forKey === key) {
      tiles.forEach(({ canvas, facts }, number) => {
        const bitmap = bitmaps[number];
        canvas.hidden = !bitmap;
        if (bitmap) {
          if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
            [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
          }
          canvas.getContext("2d").drawImage(bitmap, 0, 0);
        }
        facts.textContent = pictures[number].caption;
        facts.className = bitmap ? "" : "dx-warning";
        facts.dataset.step = step;
      });
      shown = step;
    }
    bitmaps.forEach((bitmap) => bitmap?.close());
    decoding = false;
    paint();
  }

  // Keeps a second of frames ahead of the cursor. If the kernel is too slow for all, it asks for fewer.
  function fetchAhead(step, stepsPerSecond, last) {
    if (!tiles.length || asked !== null) return;
    const affordable = (stepsPerSecond * latency) / 1000 / ASKED_AT_ONCE;
    const stride = Math.max(1, Math.floor(stepsPerSecond / FRAMES_PER_SECOND), Math.round(affordable));
    nextStep = Math.max(nextStep, step + 1);
    if (nextStep > Math.min(last, step + Math.max(stepsPerSecond, 2))) return;
    const steps = Array.from({ length: ASKED_AT_ONCE }, (_, n) => nextStep + n * stride).filter((s) => s <= last);
    nextStep = steps.at(-1) + stride;
    asked = performance.now();
    model.send({ type: "frames", key, steps });
  }

  model.on("change:still", receiveStill);
  model.on("msg:custom", (message, buffers) => {
    if (message.type !== "frames" || message.key !== key || asked === null) return;
    latency = 0.7 * latency + 0.3 * Math.min(performance.now() - asked, 2000);
    asked = null;
    for (const { step, pictures } of message.frames) {
      keep(step, pictures.map(({ buffer, caption }) => ({ data: buffers[buffer], caption })));
    }
    paint();
  });
  receiveStill();

  return {
    exist: () => tiles.length > 0,
    isWaiting: () => asked !== null,
    restart: () => (nextStep = 0),
    fetchAhead,
    show(step) {
      wanted = step;
      paint();
    },
  };
}
