// The connection to the kernel. The kernel sends named parts. The page sends numbered events, each complete in itself,
// so an event means the same however late it is read. An event is pending until the kernel has answered its number.

const STEP_INTERVAL_MS = 250; // During playback, the kernel hears of the cursor this often.

// localStorage throws where the user has blocked it, or it is full. The kernel still writes its draft then.
const storage = {
  read(key) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  },
  write(key, value) {
    try {
      if (value === null) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
    } catch (error) {
      console.warn("dynexplore cannot use this browser's storage.", error);
    }
  },
  keys(prefix) {
    try {
      return Object.keys(localStorage).filter((key) => key.startsWith(prefix));
    } catch {
      return [];
    }
  },
};

class KernelLink {
  page = Math.random().toString(36).slice(2); // Several windows can show one explorer.
  pending = [];
  isKernelGone = false;
  #count = 0;
  #deferred = null;
  #deferredTimer = null;

  constructor(model, onChange) {
    [this.model, this.onChange] = [model, onChange];
    model.on("comm_live_update", () => {
      this.isKernelGone = true; // Until it is heard from again.
      onChange();
    });
  }

  part(name) {
    return this.model.get(name) ?? null;
  }

  // Returns the event's number. `words` describe it in the status line for as long as it is pending.
  send(event, words = "") {
    this.#sendDeferred();
    const { part, draft } = this.part("common");
    const numbered = { part, ...event, page: this.page, number: ++this.#count };
    this.pending.push({ ...numbered, words, draft, since: performance.now() });
    if (event.type === "decide") this.#keepDecisions(draft);
    try {
      this.model.send(numbered);
    } catch {
      this.isKernelGone = true; // A decision is still kept, for the next explorer to offer.
    }
    this.onChange();
    return this.#count;
  }

  // For an event of which only the latest matters. It waits until the last one is answered,
  // so a held key builds no queue.
  sendLatest(event) {
    this.#deferred = event;
    if (this.pending.some(({ type }) => type === event.type)) return;
    if (event.isUrgent) this.#sendDeferred();
    else this.#deferredTimer ??= setTimeout(() => this.#sendDeferred(), STEP_INTERVAL_MS);
  }

  // Returns whether some event was answered.
  receive() {
    this.isKernelGone = false;
    const answered = this.part("answered")?.[this.page] ?? 0;
    const done = this.pending.filter(({ number }) => number <= answered);
    this.pending = this.pending.slice(done.length);
    for (const { type, draft, key } of done) {
      if (type === "decide") this.#keepDecisions(draft);
      if (type === "leftovers") storage.write(key, null);
    }
    if (this.#deferred && done.length) this.sendLatest(this.#deferred);
    return done.length > 0;
  }

  // Hands the kernel the decisions that an earlier page made and no kernel confirmed.
  sendLeftovers() {
    const { draft } = this.part("common");
    for (const key of storage.keys(`dynexplore/pending/${draft.dataset}/`)) {
      if (!key.endsWith(this.page)) this.send({ type: "leftovers", key, ...storage.read(key) });
    }
  }

  #sendDeferred() {
    const event = this.#deferred;
    clearTimeout(this.#deferredTimer);
    this.#deferred = this.#deferredTimer = null;
    if (event) this.send(event);
  }

  #storageKey(draft) {
    return `dynexplore/pending/${draft.dataset}/${draft.name}/${this.page}`;
  }

  // A kernel that is killed while a cell runs never reads its events, so the browser keeps them too.
  #keepDecisions(draft) {
    const own = this.pending.filter((event) => event.type === "decide" && event.draft.name === draft.name);
    const commands = own.map(({ command }) => command);
    storage.write(this.#storageKey(draft), commands.length ? { name: draft.name, commands } : null);
  }
}
