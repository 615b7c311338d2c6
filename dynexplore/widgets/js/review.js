// Deciding about the trajectory on show: its title with what is decided, and the buttons that stand for the keys.
// Each decision is sent with its own trajectory, steps and text, as the page had them at that moment.

const LOOKING_KEYS = "Space plays · ← → step · ↑ ↓ trajectory · Shift-drag zooms";
const DECIDING_KEYS = " · [ ] mark steps · Enter types a label, W a reason · U undoes";

class Review {
  node = element("div", "dx-review");
  #title = element("div", "dx-title", this.node);
  #bar = element("div", "dx-deciding", this.node);
  #hint = element("div", "dx-hint", this.node);
  #isNaming = false;

  constructor(state) {
    this.state = state;
    this.node.addEventListener("click", (event) => {
      const { action, number } = event.target.closest("[data-action]")?.dataset ?? {};
      // The second half of a double click would decide about the next trajectory, unseen.
      if (action && event.detail <= 1) this[action](Number(number));
    });
    this.node.addEventListener("focusout", ({ target }) => target.matches(".dx-key-names") && this.enter(target));
    this.draw();
  }

  draw() {
    const { state } = this;
    fill(this.#title, this.#facts());
    fill(this.#bar, state.common.canDecide ? this.#buttons() : "");
    fill(
      this.#hint,
      state.hint ? html`<mark>${state.hint}</mark>` : LOOKING_KEYS + (state.common.canDecide ? DECIDING_KEYS : ""),
    );
  }

  exclude() {
    const { state } = this,
      { mark, record } = state,
      { id } = state.place,
      reason = this.#text(".dx-reason");
    // The mark stays, so a second X finds nothing left to exclude and cannot take the whole trajectory.
    if (mark && isWhollyCut(record, mark))
      return state.say("These steps are excluded already. R takes them back, and Esc clears the mark.");
    if (mark) return state.decide({ do: "exclude", id, steps: mark, reason });
    if (record.excluded === null) state.decide({ do: "exclude", id, reason });
    this.#goOn();
  }

  // The marked steps, or else the trajectory's exclusion, or else the cut under the cursor.
  takeBack() {
    const { state } = this,
      { mark, record } = state,
      { id, step } = state.place;
    const steps = mark ?? record.cuts.find(([start, stop]) => start <= step && step < stop)?.slice(0, 2);
    if (!mark && record.excluded !== null) state.decide({ do: "include", id });
    else if (steps) state.decide({ do: "include", id, steps });
    else state.say("Nothing is excluded here. The ✕ of a label takes that back.");
  }

  trim() {
    const { state } = this,
      { row, record } = state,
      { id } = state.place;
    if (state.order.isMeasured === false) {
      state.link.send({ type: "measure" });
      return state.say("Nothing was trimmed, since the idle ends are not measured yet.");
    }
    if (this.#canTrim(row, record)) state.decide({ do: "trim", id, steps: row.moving });
    else state.say("There are no idle ends to trim.");
  }

  labelByKey(number) {
    const { state } = this;
    // A mark that has just been excluded is done with, and the verdict is about the trajectory.
    if (state.mark && isWhollyCut(state.record, state.mark)) state.unmark();
    const { id } = state.place;
    const { mark } = state;
    const text = state.labelKeys[number - 1];
    if (!text) return state.say(`Key ${number} has no label. Name it with ✎.`);
    state.decide({ do: "label", id, text, ...(mark && { steps: mark }) });
    if (mark) state.unmark();
    else this.#goOn();
  }

  label() {
    const { state } = this,
      { mark } = state,
      { id } = state.place,
      typed = this.#text(".dx-label");
    if (splitLabel(typed).includes("")) {
      this.focus(".dx-label");
      return state.say("Type a label, such as quality=2 or success. On marked steps, plain words are their task.");
    }
    state.decide({
      do: "label",
      id,
      text: mark && !/^[^\s=]+\s*=/.test(typed) ? `task=${typed}` : typed,
      ...(mark && { steps: mark }),
    });
    state.unmark();
  }

  nameKeys() {
    this.#isNaming = true;
    this.draw();
    this.#bar.querySelector(".dx-key-names").value = this.state.labelKeys.join(", ");
    this.focus(".dx-key-names");
  }

  focus(selector) {
    this.#bar.querySelector(selector)?.focus({ preventScroll: true });
    this.#bar.querySelector(selector)?.select();
  }

  // Enter in one of the boxes.
  enter(box) {
    if (box.matches(".dx-label")) this.label();
    if (box.matches(".dx-reason")) this.exclude();
    if (box.matches(".dx-key-names") && this.#isNaming) {
      const labels = box.value
        .split(",")
        .map((text) => text.trim())
        .filter((text) => !splitLabel(text).includes(""))
        .slice(0, 9);
      this.#isNaming = false;
      storage.write(`dynexplore/labels/${this.state.common.draft.dataset}`, labels);
      this.state.link.send({ type: "labels", labels });
    }
  }

  #goOn() {
    const { state } = this,
      { first, rows, total } = state.order;
    if (state.neighbour(1) !== state.place.id) state.goBy(1);
    else
      state.say(
        first + rows.length < total
          ? "The next trajectories come when the kernel is free."
          : "That was the last of the list.",
      );
  }

  #text(selector) {
    return this.#bar.querySelector(selector).value.trim();
  }

  #canTrim(row, record) {
    return Boolean(row?.moving) && !outside([[0, row.length]], row.moving).every((idle) => isWhollyCut(record, idle));
  }

  #facts() {
    const { state } = this,
      { row, record, scene, length } = state,
      { id } = state.place,
      { dt, canDecide } = state.common;
    const chip = (css, words, command, title = words) =>
      html`<span class="dx-tag ${css}" title="${title}"><span>${words}</span>${
        canDecide && html`<button title="Take this back" data-decide="${JSON.stringify({ id, ...command })}">✕</button>`
      }</span>`;
    const because = (reason) => (reason ? ` (${reason})` : "");
    const task = record.labels.task ?? scene?.task;
    return html`<b>${id}</b>
      ${row && html`<span class="dx-split dx-${row.split}">${row.split}</span>`}
      ${Number.isFinite(length) && html`<span class="dx-faint">${counted(length, "step")}${dt && `, ${seconds(length, dt)}`}</span>`}
      ${task && html`<q title="${task}">${task}</q>`}
      <span class="dx-tags">${row?.isNew && html`<span class="dx-tag dx-new">new</span>`}
      ${row?.why && html`<span class="dx-tag dx-flag" title="${row.why}"><span>⚑ ${row.why}</span></span>`}
      ${record.excluded !== null && chip("dx-excluded", `excluded${because(record.excluded)}`, { do: "include" })}
      ${record.cuts.map((cut) => chip("dx-excluded", `steps ${stretchWords(cut)}${because(cut[2])}`, { do: "include", steps: cut.slice(0, 2) }))}
      ${Object.entries(record.labels).map(([name, value]) => chip("", labelWords(name, value), { do: "unlabel", name }))}
      ${record.spans.map(([start, stop, name, value]) =>
        chip(
          "",
          `span ${stretchWords([start, stop])}`,
          { do: "unlabel", name, steps: [start, stop] },
          labelWords(name, value),
        ),
      )}
      ${Object.entries(record.shifts).map(([field, by]) =>
        chip("", `${field.replace(/^\w+\//, "")} shifted by ${by}`, { do: "shift", field, by: 0 }),
      )}</span>`;
  }

  #buttons() {
    const { state } = this,
      { mark, record, row, order } = state;
    const button = (action, key, words, title = "", number = "") =>
      html`<button data-action="${action}" data-number="${number}" title="${title}"><kbd>${key}</kbd>${words}</button>`;
    const names = new Set(state.labelKeys.map((text) => splitLabel(text)[0]));
    const keys = state.labelKeys.map((text, place) => {
      const [name, value] = splitLabel(text);
      return button(
        "labelByKey",
        place + 1,
        names.size === 1 && value !== true ? value : labelWords(name, value),
        `${text}, and go on to the next`,
        place + 1,
      );
    });
    const isExcluded = mark ? isWhollyCut(record, mark) : record.excluded !== null;
    const trimming = order.isMeasured === false || this.#canTrim(row, record);
    return html`<span class="dx-joined">${
      this.#isNaming
        ? html`<input class="dx-key-names" placeholder="verdict=good, verdict=bad" aria-label="The labels of the number keys">`
        : html`${keys}<button data-action="nameKeys" title="Name the labels of the number keys">✎</button>`
    }</span>
      <span class="dx-joined"><input class="dx-label" placeholder="${mark ? `task of ${stretchWords(mark)}` : "name=value"}" aria-label="Label">${button("label", "L", "Label")}</span>
      <span class="dx-joined"><input class="dx-reason" placeholder="reason" aria-label="Reason">${
        isExcluded
          ? button("takeBack", "R", "Take back")
          : button("exclude", "X", mark ? `Exclude ${stretchWords(mark)}` : "Exclude")
      }</span>
      ${
        order.isMeasured !== null &&
        html`<button data-action="trim" ${!trimming && "disabled"}
        title="${row?.moving ? `Keep steps ${stretchWords(row.moving)}` : "Exclude the idle start and end"}"><kbd>T</kbd>Trim</button>`
      }`;
  }
}
