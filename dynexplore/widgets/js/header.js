// What stands above every tab: the dataset's facts, Undo and Save, the tabs, and what the kernel still owes.

const WAITING_FROM_MS = 500; // A kernel that answers sooner is not worth a word.

class Header {
  node = element("div", "dx-top");
  #isPathTyped = false;
  #timer = null;

  constructor(store) {
    this.store = store;
    this.node.addEventListener("input", ({ target }) => (this.#isPathTyped ||= target.matches(".dx-path")));
    this.node.addEventListener("click", (event) => {
      const { tab, action } = event.target.closest("[data-tab], [data-action]")?.dataset ?? {};
      if (tab) store.go({ tab });
      if (action && event.detail <= 1) this[action]();
    });
  }

  // The pending events, once the first of them is overdue.
  get overdue() {
    const { pending } = this.store.link,
      age = pending.length ? performance.now() - pending[0].since : 0;
    clearTimeout(this.#timer);
    if (pending.length && age < WAITING_FROM_MS)
      this.#timer = setTimeout(() => this.store.changed(), WAITING_FROM_MS - age + 1);
    return age < WAITING_FROM_MS ? [] : pending;
  }

  draw() {
    const { store } = this,
      { frame, place } = store,
      { saving } = frame;
    const tabs = frame.titles.map(
      (title) =>
        html`<button role="tab" data-tab="${title}" aria-selected="${String(title === place.tab)}">${title}</button>`,
    );
    fill(
      this.node,
      html`
      <div class="dx-header">${new Html(frame.header)}
        ${
          frame.canDecide &&
          html`<div class="dx-saving">
          <button data-action="undo" title="Take back the last decision (U)" ${!store.decided.undoable.length && "disabled"}>Undo</button>
          ${
            saving.path !== null &&
            html`<span class="dx-joined"><input class="dx-path" aria-label="The file to save to"
            ><button data-action="save" title="${saving.holds}">Save</button></span>`
          }</div>`
        }
      </div>
      ${new Html(frame.notices)}
      <div class="dx-tab-bar"><div class="dx-tabs" role="tablist">${tabs}</div>${this.#status()}</div>`,
    );
    const path = this.node.querySelector(".dx-path");
    if (path && !this.#isPathTyped) path.value = saving.path;
  }

  undo() {
    const { store } = this,
      last = store.decided.undoable.at(-1);
    if (!last) return store.say("There is nothing to undo.");
    // The record lets a draft repeat this, even where the decision itself was saved and so is in no draft.
    store.decide({ do: "undo", ...(last.id !== null && { records: [[last.id, last.before]] }) });
    if (last.id !== null && last.id !== store.place.id) store.go({ id: last.id, step: 0 });
    store.playback.pause();
  }

  save() {
    const path = this.node.querySelector(".dx-path").value;
    this.store.link.send({ type: "save", path }, `save to ${path}`);
  }

  #status() {
    const { saving } = this.store.frame,
      owed = this.overdue.map(({ words }) => words).filter(Boolean);
    const line = (css, head, rest) =>
      html`<div class="dx-status" title="${head} ${rest}">${head && html`<mark class="${css}">${head}</mark>`} ${rest}</div>`;
    if (this.store.link.isKernelGone)
      return line("", "The kernel has gone.", "Run this cell again, and it offers your decisions back.");
    if (this.store.link.part("work"))
      return html`<div class="dx-status">${new Html(this.store.link.part("work"))}</div>`;
    if (owed.length)
      return line("dx-owed", `Waiting for the kernel (${owed.length})`, owed.toReversed().slice(0, 20).join("; "));
    if (saving.unsaved) return line("", counted(saving.unsaved, "unsaved decision"), saving.last);
    return line("dx-saved", "", saving.last);
  }
}
