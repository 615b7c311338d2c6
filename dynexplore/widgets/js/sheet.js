// A tab's HTML, as the kernel wrote it, with the page's own islands in it.
// A control has `data-name`, and shows the kernel's `data-value` unless a change of it is pending.

const SEARCH_DELAY_MS = 200;

function controlValue(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "number") return control.value === "" ? null : Number(control.value);
  return control.matches("select") ? JSON.parse(control.value) : control.value;
}

// Python spells JSON in its own way.
function isSpelled(text, value) {
  return JSON.stringify(JSON.parse(text)) === JSON.stringify(value);
}

function showValue(control, value) {
  if (control.type === "checkbox") {
    control.checked = value;
  } else if (!control.matches("select")) {
    if (!control.isBeingTyped && control.value !== String(value ?? "")) control.value = value ?? "";
  } else if (!control.value || !isSpelled(control.value, value)) {
    control.selectedIndex = [...control.options].findIndex((own) => isSpelled(own.value, value));
  }
}

function sendControl(store, control, value, shownTab = store.place.tab) {
  const { name, label } = control.dataset;
  const shown = control.selectedOptions?.[0]?.text ?? (control.matches("input") ? String(value) : "");
  const tab = control.closest(".dx-sheet") ? shownTab : "";
  store.link.send({ type: "control", tab, name, value }, [label, shown].filter(Boolean).join(": ") || "a click");
}

function listenToControls(root, store) {
  let searchTimer;
  root.addEventListener("input", ({ target }) => {
    target.isBeingTyped = target.matches("input");
    if (target.type !== "search") return;
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => sendControl(store, target, target.value), SEARCH_DELAY_MS);
  });
  root.addEventListener("focusout", ({ target }) => (target.isBeingTyped = false));
  root.addEventListener("change", ({ target }) => {
    clearTimeout(searchTimer);
    target.isBeingTyped = false;
    if (target.dataset.name) sendControl(store, target, controlValue(target));
  });
  root.addEventListener("click", (event) => {
    const target = event.target.closest("[data-send], [data-open], [data-decide], img[data-name]");
    if (!target) return;
    if (target.dataset.confirm && (target.textContent !== target.dataset.confirm || event.detail > 1)) {
      target.textContent = target.dataset.confirm;
      return;
    }
    const { name, send, open, decide } = target.dataset,
      { tab } = store.place;
    if (open) store.open(...JSON.parse(open));
    // After the first click of two, the same button may stand for another decision.
    if (decide && event.detail <= 1) store.decide(JSON.parse(decide));
    if (send) sendControl(store, target, JSON.parse(send), tab);
    else if (name) sendControl(store, target, { x: event.offsetX / target.width, y: event.offsetY / target.height });
  });
}

function showControls(root, store) {
  const pending = store.link.pending.filter(
    ({ type, tab }) => type === "control" && [store.place.tab, ""].includes(tab),
  );
  for (const control of root.querySelectorAll("[data-name]")) {
    const { name, value, send } = control.dataset;
    const last = pending.findLast((event) => event.name === name && (!send || isSpelled(send, event.value)));
    control.toggleAttribute("data-pending", Boolean(last));
    if (value !== undefined) showValue(control, last ? last.value : JSON.parse(value));
  }
}

class Sheet {
  node = element("div", "dx-sheet");
  #tab = null;

  constructor(store, islands) {
    [this.store, this.islands] = [store, islands];
    // What stands above the plot may not shrink during a drag, or the plot would jump under the pointer.
    this.node.addEventListener("dx-drag", ({ detail: isDragging }) => {
      const above = this.node.querySelector(".dx-above");
      this.node.style.setProperty("--above", isDragging && above ? `${above.offsetHeight}px` : "0px");
    });
  }

  draw() {
    const { store, node } = this,
      { tab } = store.place;
    if (tab !== this.#tab) fill(node, "");
    this.#tab = tab;
    fill(node, store.sheet?.html ?? html`<div class="dx-empty">This tab is drawn when the kernel is free.</div>`);
    for (const image of node.querySelectorAll("img[data-picture]:not([data-picture=''])")) {
      showPng(image, store.link.part(`picture/${tab}/${image.dataset.picture}`));
    }
    for (const [name, island] of Object.entries(this.islands)) {
      const place = node.querySelector(`[data-island="${name}"]`);
      if (place && island.node.parentNode !== place) place.append(island.node);
      if (place) island.draw();
      else island.close?.();
    }
  }
}
