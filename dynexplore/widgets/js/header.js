// What stands above every tab: the dataset's facts, Undo and Save, the tabs, and what waits for the kernel.

const WAITING_FROM_MS = 500; // An event that is answered sooner is never shown as waiting.

class Header {
  node = element("div", "dx-top");
  #isPathTyped = false;
  #timer = null;

  constructor(state) {
    this.state = state;
    this.node.addEventListener("input", ({ target }) => (this.#isPathTyped ||= target.matches(".dx-path")));
    this.node.addEventListener("click", (event) => {
      const { tab, action } = event.target.closest("[data-tab], [data-action]")?.dataset ?? {};
      if (tab) state.openTab(tab);
      if (action && event.detail <= 1) this[action]();
    });
  }

  // The pending events, once the first of them is overdue.
  get overdue() {
    const { pending } = this.state.link,
      age = pending.length ? performance.now() - pending[0].since : 0;
    clearTimeout(this.#timer);
    if (pending.length && age < WAITING_FROM_MS)
      this.#timer = setTimeout(() => this.state.changed(), WAITING_FROM_MS - age + 1);
    return age < WAITING_FROM_MS ? [] : pending;
  }

  draw() {
    const { state } = this,
      { common, place } = state,
      { saving } = common;
    const tabs = common.titles.map(
      (title) =>
        html`<button role="tab" data-tab="${title}" aria-selected="${String(title === place.tab)}">${title}</button>`,
    );
    fill(
      this.node,
      html`
      <div class="dx-header">${new Html(common.header)}
        ${
          common.canDecide &&
          html`<div class="dx-saving">
          <button data-action="undo" title="Take back the last decision (U)" ${!state.decided.undoable.length && "disabled"}>Undo</button>
          ${
            saving.path !== null &&
            html`<span class="dx-joined"><input class="dx-path" aria-label="The file to save to"
            ><button data-action="save" title="${saving.holds}">Save</button></span>`
          }</div>`
        }
      </div>
      ${new Html(common.notices)}
      <div class="dx-tab-bar"><div class="dx-tabs" role="tablist">${tabs}</div>${this.#status()}</div>`,
    );
    const path = this.node.querySelector(".dx-path");
    if (path && !this.#isPathTyped) path.value = saving.path;
  }

  undo() {
    const { state } = this,
      last = state.decided.undoable.at(-1);
    if (!last) return state.say("There is nothing to undo.");
    // The record lets a draft repeat this, even where the decision itself was saved and so is in no draft.
    state.decide({ do: "undo", ...(last.id !== null && { records: [[last.id, last.before]] }) });
    if (last.id !== null && last.id !== state.place.id) state.go({ id: last.id, step: 0 });
    state.playback.pause();
  }

  save() {
    const path = this.node.querySelector(".dx-path").value;
    this.state.link.send({ type: "save", path }, `save to ${path}`);
  }

  #status() {
    const { saving } = this.state.common,
      waiting = this.overdue.map(({ words }) => words).filter(Boolean);
    const line = (head, rest) =>
      html`<div class="dx-status" title="${head} ${rest}">${head && html`<mark>${head}</mark>`} ${rest}</div>`;
    if (this.state.link.isKernelGone)
      return line("The kernel has gone.", "Run this cell again, and it offers your decisions back.");
    if (this.state.link.part("work"))
      return html`<div class="dx-status">${new Html(this.state.link.part("work"))}</div>`;
    if (waiting.length)
      return line(`Waiting for the kernel (${waiting.length})`, waiting.toReversed().slice(0, 20).join("; "));
    if (saving.unsaved) return line(counted(saving.unsaved, "unsaved decision"), saving.last);
    return line("", saving.last);
  }
}
