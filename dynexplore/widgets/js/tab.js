// A tab's HTML, as the kernel wrote it. An island is an empty element in it that a script fills, such as the cameras.
// A control has `data-name`, and shows the kernel's `data-value` unless a change of it is pending.

const SEARCH_DELAY_MS = 200;

function controlValue(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "number") return control.value === "" ? null : Number(control.value);
  return control.matches("select") ? JSON.parse(control.value) : control.value;
}

// Whether `text` is the JSON of `value`. Python writes other spaces, so the texts cannot be compared as they are.
function isJsonOf(text, value) {
  return JSON.stringify(JSON.parse(text)) === JSON.stringify(value);
}

function showValue(control, value) {
  if (control.type === "checkbox") {
    control.checked = value;
  } else if (!control.matches("select")) {
    if (!control.isBeingTyped && control.value !== String(value ?? "")) control.value = value ?? "";
  } else if (!control.value || !isJsonOf(control.value, value)) {
    control.selectedIndex = [...control.options].findIndex((own) => isJsonOf(own.value, value));
  }
}

function sendControl(state, control, value, shownTab = state.place.tab) {
  const { name, label } = control.dataset;
  const shown = control.selectedOptions?.[0]?.text ?? (control.matches("input") ? String(value) : "");
  const tab = control.closest(".dx-tab-view") ? shownTab : "";
  state.link.send({ type: "control", tab, name, value }, [label, shown].filter(Boolean).join(": ") || "a click");
}

function listenToControls(root, state) {
  let searchTimer;
  root.addEventListener("input", ({ target }) => {
    target.isBeingTyped = target.matches("input");
    if (target.type !== "search") return;
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => sendControl(state, target, target.value), SEARCH_DELAY_MS);
  });
  root.addEventListener("focusout", ({ target }) => (target.isBeingTyped = false));
  root.addEventListener("change", ({ target }) => {
    clearTimeout(searchTimer);
    target.isBeingTyped = false;
    if (target.dataset.name) sendControl(state, target, controlValue(target));
  });
  root.addEventListener("click", (event) => {
    const target = event.target.closest("[data-send], [data-open], [data-decide], img[data-name]");
    if (!target) return;
    if (target.dataset.confirm && (target.textContent !== target.dataset.confirm || event.detail > 1)) {
      target.textContent = target.dataset.confirm;
      return;
    }
    const { name, send, open, decide } = target.dataset,
      { tab } = state.place;
    if (open) state.open(...JSON.parse(open));
    // After the first click of two, the same button may stand for another decision.
    if (decide && event.detail <= 1) state.decide(JSON.parse(decide));
    if (send) sendControl(state, target, JSON.parse(send), tab);
    else if (name) sendControl(state, target, { x: event.offsetX / target.width, y: event.offsetY / target.height });
  });
}

function showControls(root, state) {
  const pending = state.link.pending.filter(
    ({ type, tab }) => type === "control" && [state.place.tab, ""].includes(tab),
  );
  for (const control of root.querySelectorAll("[data-name]")) {
    const { name, value, send } = control.dataset;
    const last = pending.findLast((event) => event.name === name && (!send || isJsonOf(send, event.value)));
    control.toggleAttribute("data-pending", Boolean(last));
    if (value !== undefined) showValue(control, last ? last.value : JSON.parse(value));
  }
}

class TabView {
  node = element("div", "dx-tab-view");
  #tab = null;

  constructor(state, islands) {
    [this.state, this.islands] = [state, islands];
    // What stands above the plot may not shrink during a drag, or the plot would jump under the pointer.
    this.node.addEventListener("dx-drag", ({ detail: isDragging }) => {
      const above = this.node.querySelector(".dx-above");
      this.node.style.setProperty("--above", isDragging && above ? `${above.offsetHeight}px` : "0px");
    });
  }

  draw() {
    const { state, node } = this,
      { tab } = state.place;
    if (tab !== this.#tab) fill(node, "");
    this.#tab = tab;
    fill(node, state.tabContent?.html ?? html`<div class="dx-empty">This tab is drawn when the kernel is free.</div>`);
    for (const image of node.querySelectorAll("img[data-picture]:not([data-picture=''])")) {
      showPng(image, state.link.part(`picture/${tab}/${image.dataset.picture}`));
    }
    for (const [name, island] of Object.entries(this.islands)) {
      const place = node.querySelector(`[data-island="${name}"]`);
      if (place && island.node.parentNode !== place) place.append(island.node);
      if (place) island.draw();
      else island.close?.();
    }
  }
}
