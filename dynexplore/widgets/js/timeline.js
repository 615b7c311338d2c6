// A trajectory over time: the controls for playback, the track of spans, and a panel for each signal.
// All of it is drawn here, so it follows the cursor and the zoom without the kernel.

const SPAN_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#c9b92e", "#d55e00"];

function spanColour(text) {
  return SPAN_COLOURS[
    [...text].reduce((sum, character) => (sum * 31 + character.codePointAt(0)) % 9973, 0) % SPAN_COLOURS.length
  ];
}

class Timeline {
  node = element("div", "dx-timeline");
  #transport = element("div", "dx-transport", this.node);
  #plot = element("div", "dx-plot", this.node);
  #cells = [];
  #scales = [];
  #painted = [];
  #drag = null;
  #width = 0; // Asking an element for its width would make the browser lay out the page at each draw.
  #axesWidth = 0;
  #sizes = new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width === this.#width) return;
    [this.#width, this.#axesWidth] = [contentRect.width, 0];
    this.state.changed(requestAnimationFrame);
  });

  constructor(state) {
    this.state = state;
    const { playback } = state;
    this.#sizes.observe(this.node);
    this.#transport.addEventListener("click", ({ target }) => {
      if (target.closest(".dx-play")) playback.toggle();
      if (target.closest(".dx-unzoom")) state.zoomTo(null);
    });
    this.#transport.addEventListener("change", ({ target }) => {
      if (target.matches(".dx-speed")) playback.choose({ speed: Number(target.value) });
      if (target.matches(".dx-autoplay")) playback.choose({ playsOnOpening: target.checked });
      if (target.matches(".dx-step")) playback.jump(Math.round(Number(target.value)) || 0);
    });
    this.#plot.addEventListener("pointerdown", (event) => this.#press(event));
    this.#plot.addEventListener("pointermove", (event) => this.#dragTo(event));
    this.#plot.addEventListener("pointerup", (event) => this.#release(event));
    this.#plot.addEventListener("pointercancel", () => this.#release(null));
    this.#plot.addEventListener("dblclick", () => state.zoomTo(null));
  }

  draw() {
    const { state } = this,
      { scene } = state;
    this.#drawTransport();
    // Lines of another trajectory must not pass for this one's, but their room is kept.
    this.#plot.classList.toggle("dx-absent", !scene);
    if (scene) this.#drawPanels(scene);
    this.follow();
  }

  follow() {
    const { place, common, lastStep, scene } = this.state,
      box = this.#transport.querySelector(".dx-step");
    const total = Number.isFinite(lastStep) ? `of ${grouped(lastStep)}` : "";
    if (!box.isBeingTyped && box.value !== String(place.step)) box.value = place.step;
    setText(
      this.#transport.querySelector(".dx-time"),
      total + (common.dt ? `, at ${seconds(place.step, common.dt)}` : ""),
    );
    if (this.#plot.dataset.step !== String(place.step)) this.#plot.dataset.step = place.step;
    for (const cursor of this.#plot.querySelectorAll(".dx-cursor"))
      cursor.style.translate = `${this.#percent(place.step)}%`;
    scene?.panels.forEach(({ values, lines }, panel) => {
      const isHere = values && values.first <= place.step && place.step < values.stop;
      this.#cells[panel]?.forEach((cell, line) => {
        const value = isHere ? numbers(values)[(place.step - values.first) * lines.length + line] : undefined;
        setText(cell, value === undefined ? (isHere ? "–" : "…") : numberText(value));
        cell.classList.toggle("dx-bad", typeof value === "number" && !Number.isFinite(value));
      });
    });
  }

  #drawTransport() {
    const { playback, place } = this.state,
      isReview = place.tab === REVIEW_TAB;
    fill(
      this.#transport,
      html`
      <button class="dx-play" title="Space">${playback.isPlaying ? "Pause" : "Play"}</button>
      <select class="dx-speed" title="Speed (− and +)">${SPEEDS.map((times) => html`<option value="${times}">${times}×</option>`)}</select>
      <label>${isReview ? "Step" : "Anchor"} <input class="dx-step" type="number" min="0"></label>
      <span class="dx-time"></span>
      ${place.zoom && html`<button class="dx-unzoom" title="Esc">Steps ${stretchWords([place.zoom[0], place.zoom[1] + 1])} ✕</button>`}
      ${isReview && html`<label class="dx-check"><input class="dx-autoplay" type="checkbox">Play on opening</label>`}`,
    );
    const speed = this.#transport.querySelector(".dx-speed");
    if (Number(speed.value) !== playback.speed) speed.value = playback.speed;
    if (isReview) this.#transport.querySelector(".dx-autoplay").checked = playback.playsOnOpening;
  }

  #drawPanels(scene) {
    const { state } = this,
      steps = state.shownSteps,
      width = this.#width;
    const inputs = [scene, ...steps, width],
      isOther = inputs.some((input, place) => input !== this.#painted[place]);
    if (isOther) this.#scales = scene.panels.map((panel) => (panel.png ? panel : scaleOf(panel, steps)));
    const tints = this.#tints();
    const hasChanged = fill(
      this.#plot,
      html`
      ${scene.error && html`<div class="dx-error" role="alert">${scene.error}</div>`}
      ${state.place.tab === REVIEW_TAB && this.#track(scene, tints)}
      ${scene.panels.map((panel, place) => this.#panel(panel, this.#scales[place], tints))}
      ${scene.panels.length > 0 && this.#timeAxis(steps, width)}`,
    );
    if (!isOther && !hasChanged) return;
    const nodes = [...this.#plot.querySelectorAll(".dx-panel")];
    this.#cells = nodes.map((node) => [...node.querySelectorAll(".dx-legend b")]);
    scene.panels.forEach((panel, place) => {
      if (panel.png) showPng(nodes[place].querySelector("img"), panel.png);
      else if (isOther) {
        const canvas = nodes[place].querySelector("canvas");
        this.#axesWidth ||= canvas.clientWidth;
        drawLines(canvas, this.#axesWidth, panel, steps, this.#scales[place]);
      }
    });
    this.#painted = inputs;
  }

  #tints() {
    const { record, mark, tabContent } = this.state,
      zooming = this.#drag?.zooming;
    const tint = (css, steps, title = "") =>
      html`<div class="${css}" style="${this.#across(steps)}" title="${title}"></div>`;
    const slots = (tabContent.bands ?? []).map(
      ([start, stop, colour]) =>
        html`<div class="dx-band" style="${this.#across([start, stop])};--tint:${colour}"></div>`,
    );
    return html`${[...record.cuts, ...(record.unpaired ?? [])].map((cut) => tint("dx-cut", cut, `excluded: ${cut[2] || "no reason given"}`))}${slots}
      ${mark && tint("dx-mark", mark)}${zooming && tint("dx-brush", zooming)}`;
  }

  #panel(panel, { ticks, base }, tints) {
    const content = !panel.png
      ? html`<canvas></canvas>${tints}`
      : html`<div class="dx-raster" style="${this.#across(panel.steps, false)}"><img data-picture="" alt=""></div>`;
    const lines = panel.lines.map(
      ([label, colour, dash]) =>
        html`<div>${colour && html`<i style="border-top:2px ${dash} ${colour}"></i>`}<span title="${label}">${label}</span><b></b></div>`,
    );
    const isWordy = ticks.some(([, text]) => text.length > 10); // Such labels stand inside the panel.
    return html`<div class="dx-panel" style="--height:${panel.height}px">
      <h6 title="${panel.title}">${panel.title}${Boolean(base) && html` <span>above ${numberText(base)}</span>`}</h6>
      <div class="dx-ticks ${isWordy && "dx-wordy"}">${ticks.map(([down, text]) => html`<span style="top:${100 * down}%">${text}</span>`)}</div>
      <div class="dx-axes">${content}<div class="dx-cursor"></div></div>
      <div class="dx-legend">${new Html(panel.chips ?? "")}${lines}</div>
    </div>`;
  }

  // One lane for each name. The dataset's own spans lie under those that were labelled.
  #track(scene, tints) {
    const all = [...scene.spans, ...this.state.record.spans],
      names = [...new Set(all.map((span) => span[2]))];
    const spans = all.map(([start, stop, name, value]) => {
      const words = typeof value === "string" ? value : labelWords(name, value);
      const style = `${this.#across([start, stop])};top:${names.indexOf(name) * 18}px;--tint:${spanColour(words)}`;
      return html`<div class="dx-span" style="${style}" title="${labelWords(name, value)}, steps ${stretchWords([start, stop])}">${words}</div>`;
    });
    return html`<div class="dx-track" style="--height:${Math.max(1, names.length) * 18}px">
      <div class="dx-ticks"><span style="top:50%">spans</span></div>
      <div class="dx-axes" title="Drag here to mark steps">${spans}${tints}<div class="dx-cursor"></div></div>
      <div class="dx-lanes">${names.map((name) => html`<div title="${name}">${name}</div>`)}</div>
    </div>`;
  }

  #timeAxis([first, last], width) {
    const { dt } = this.state.common;
    const ticks = roundNumbers(first, last, Math.max(2, width / 130), 1).map(
      (step) =>
        html`<span style="left:${this.#percent(step)}%">${grouped(step)}${dt && html`<small>${seconds(step, dt)}</small>`}</span>`,
    );
    return html`<div class="dx-time-axis"><div class="dx-ticks"><span style="top:8px">step</span></div><div>${ticks}</div></div>`;
  }

  #percent(step) {
    const [first, last] = this.state.shownSteps;
    return (100 * (step - first + 0.5)) / (last - first + 1);
  }

  #across([start, stop], isClipped = true) {
    const [left, right] = [start, stop].map((step) => this.#percent(step - 0.5));
    if (isClipped && (right <= 0 || left >= 100)) return "display:none";
    return isClipped
      ? `left:${Math.max(0, left)}%;right:${Math.max(0, 100 - right)}%`
      : `left:${left}%;width:${right - left}%`;
  }

  #stepAt({ clientX }) {
    const { left, width } = this.#plot.querySelector(".dx-axes").getBoundingClientRect(),
      [first, last] = this.state.shownSteps;
    return clamp(first + Math.floor(((clientX - left) / width) * (last - first + 1)), first, last);
  }

  #press(event) {
    if (event.button !== 0 || !event.target.closest(".dx-axes") || !this.state.scene) return;
    const marks = this.state.common.canDecide && (event.ctrlKey || event.metaKey || event.target.closest(".dx-track"));
    this.#plot.setPointerCapture(event.pointerId);
    this.#drag = { from: this.#stepAt(event), kind: event.shiftKey ? "zoom" : marks ? "mark" : "move" };
    this.state.playback.pause();
    this.node.dispatchEvent(new CustomEvent("dx-drag", { bubbles: true, detail: true }));
    this.#dragTo(event);
  }

  #dragTo(event) {
    if (!this.#drag) return;
    const { from, kind } = this.#drag,
      here = this.#stepAt(event);
    if (kind === "mark" && (here !== from || this.#drag.hasMoved)) {
      this.#drag.hasMoved = true;
      this.state.markSteps(from, here);
    }
    if (kind !== "zoom") return this.state.moveCursor(here);
    this.#drag.zooming = [Math.min(from, here), Math.max(from, here) + 1];
    this.state.changed();
  }

  #release(event) {
    const zooming = event && this.#drag?.zooming;
    this.#drag = null;
    if (zooming && zooming[1] - zooming[0] > 1) this.state.zoomTo([zooming[0], zooming[1] - 1]);
    this.node.dispatchEvent(new CustomEvent("dx-drag", { bubbles: true, detail: false }));
    this.state.changed();
  }
}
