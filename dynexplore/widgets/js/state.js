// What the page knows by itself: where the user is, what is marked, and what they have decided.
// The kernel is told of each change. It can ask for a move too, which is ignored if the user has moved since.

const REVIEW_TAB = "Trajectories";

class PageState {
  place = { id: null, step: 0, zoom: null, tab: "" };
  mark = null; // Steps [start, stop] of the trajectory on show.
  hint = ""; // Why the last key did nothing.
  listeners = new Set();
  cursorListeners = new Set();
  #followed = { moveId: null, part: null };
  #lastMove = 0;
  #decisionCount = 0;
  #plannedDraws = new Set();
  #memos = new Map();

  constructor(model) {
    this.link = new KernelLink(model, () => this.changed());
    this.playback = new Playback(this);
    model.on("change", () => this.#receive());
    this.#receive();
  }

  // What all tabs share: the header, the dataset's rate, the labels of the keys and what is saved.
  get common() {
    return this.link.part("common");
  }

  get tabContent() {
    return this.link.part(`tab/${this.place.tab}`);
  }

  // The listed trajectories around the current one, in the order of the review.
  get order() {
    return this.link.part("order");
  }

  get scene() {
    return this.sceneOf(this.place.id);
  }

  get row() {
    return this.rowOf(this.place.id);
  }

  get record() {
    return this.recordOf(this.place.id);
  }

  get length() {
    return this.row?.length ?? this.scene?.length ?? Infinity;
  }

  // A state has one more row than there are steps.
  get lastStep() {
    return this.length - 1 + this.common.extraRows;
  }

  get shownSteps() {
    return this.place.zoom ?? [0, this.lastStep];
  }

  get decided() {
    const commands = this.link.pending.filter(({ type, part }) => type === "decide" && part === this.common.part);
    const confirmed = this.link.part("records");
    return this.#memo("decided", [confirmed, commands.length, commands.at(-1)], () =>
      recordsNow(
        confirmed,
        commands.map(({ command }) => command),
        (id) => this.rowOf(id)?.length ?? Infinity,
      ),
    );
  }

  // What the number keys give. Names that were typed into the page last until Python gives others.
  get labelKeys() {
    const typed = this.link.pending.findLast(({ type }) => type === "labels");
    return typed?.labels ?? this.common.labels;
  }

  sceneOf(id) {
    const scene = this.link.part(this.place.tab === REVIEW_TAB ? `scene/${id}` : `timeline/${this.place.tab}`);
    return scene?.id === id ? scene : null;
  }

  indexOf(id) {
    const { rows } = this.order;
    return this.#memo("places", [rows], () => new Map(rows.map((row, index) => [row.id, index]))).get(id) ?? -1;
  }

  rowOf(id) {
    return this.order.rows[this.indexOf(id)];
  }

  recordOf(id) {
    return this.decided.records.get(id) ?? UNDECIDED;
  }

  isReviewed(id) {
    const { excluded, labels } = this.recordOf(id);
    return excluded !== null || this.labelKeys.some((text) => Object.hasOwn(labels, splitLabel(text)[0]));
  }

  neighbour(by) {
    const { rows } = this.order,
      index = this.indexOf(this.place.id);
    return rows[index < 0 ? 0 : clamp(index + by, 0, rows.length - 1)]?.id ?? null;
  }

  // Makes a move that the user asked for, and tells the kernel.
  go(changes) {
    this.#moveTo(changes);
    this.#lastMove = this.link.send({ type: "go", ...this.place });
  }

  // Opens a trajectory in the Trajectories tab: at a step, or playing from its start.
  open(id, step = null) {
    const tab = this.common.titles.includes(REVIEW_TAB) ? REVIEW_TAB : this.place.tab;
    this.playback.pause(false);
    this.go({ id, step: step ?? 0, tab });
    if (step === null && tab === REVIEW_TAB && this.playback.playsOnOpening) this.playback.play();
  }

  // Like any other trajectory, the one in the Trajectories tab plays on opening, unless a step of it was chosen.
  openTab(tab) {
    const { id, step, tab: shown } = this.place;
    if (tab === REVIEW_TAB && tab !== shown && id !== null && step === 0) this.open(id);
    else this.go({ tab });
  }

  // Goes so many trajectories further in the list.
  goBy(by) {
    const id = this.neighbour(by);
    if (id === null || id === this.place.id) return;
    if (this.place.tab === REVIEW_TAB) this.open(id);
    else this.go({ id });
  }

  moveCursor(step, isAtRest = true) {
    const { zoom } = this.place;
    this.place.step = step = clamp(step, 0, this.lastStep);
    if (zoom && (step < zoom[0] || step > zoom[1])) {
      const width = zoom[1] - zoom[0],
        first = clamp(step - (width >> 1), 0, this.lastStep - width);
      this.place.zoom = [first, first + width];
      this.changed();
    }
    // The Masks tab is drawn by the kernel, so there it hears of each step that it has time for.
    const isUrgent = isAtRest || this.place.tab !== REVIEW_TAB;
    this.link.sendLatest({ type: "step", ...this.place, moveId: this.#followed.moveId, isUrgent });
    this.cursorListeners.forEach((listener) => listener());
  }

  zoomTo(zoom) {
    const isAll = !zoom || (zoom[0] <= 0 && zoom[1] >= this.lastStep);
    this.place.zoom = isAll ? null : zoom;
    this.moveCursor(isAll ? this.place.step : clamp(this.place.step, ...zoom));
    this.changed();
  }

  // A state's final row is no step, and counts as the last.
  markSteps(one, other) {
    const [first, last] = [Math.min(one, other), Math.max(one, other)].map((step) => Math.min(step, this.length - 1));
    this.mark = Number.isFinite(last) ? [first, last + 1] : null;
    this.changed();
  }

  unmark() {
    this.mark = null;
    this.changed();
  }

  decide(command) {
    this.hint = "";
    const key = `${this.link.page}-${++this.#decisionCount}`;
    this.link.send({ type: "decide", command: { ...command, key } }, commandWords(command));
  }

  say(hint) {
    this.hint = hint;
    this.changed();
  }

  // What the user did, or waits for, is drawn at once. Other news comes in bursts, and is drawn once a display frame.
  changed(when = queueMicrotask) {
    if (this.#plannedDraws.has(when)) return;
    this.#plannedDraws.add(when);
    when(() => {
      this.#plannedDraws.delete(when);
      this.listeners.forEach((listener) => listener());
    });
  }

  #receive() {
    const isAnswer = this.link.receive();
    const { moveId, part, after, id, step, zoom, tab } = this.link.part("place");
    const isOtherPart = part !== this.#followed.part;
    if (isOtherPart || (moveId !== this.#followed.moveId && this.#lastMove <= (after[this.link.page] ?? 0))) {
      this.playback.pause(false);
      this.#moveTo({ id, step, zoom, tab });
    }
    this.#followed = { moveId, part };
    if (isOtherPart) {
      this.mark = null;
      this.link.sendLeftovers();
      const labels = storage.read(`dynexplore/labels/${this.common.draft.dataset}`);
      if (labels && !this.common.areLabelsGiven) this.link.send({ type: "labels", labels });
    }
    this.changed(isAnswer && !this.link.pending.length ? queueMicrotask : requestAnimationFrame);
  }

  #moveTo(changes) {
    const old = this.place;
    if ((changes.id ?? old.id) !== old.id) [this.mark, this.hint, old.zoom] = [null, "", null];
    if ((changes.tab ?? old.tab) !== old.tab) this.playback.pause(false);
    this.place = { ...old, ...changes };
    this.place.step = clamp(this.place.step, 0, this.lastStep);
  }

  #memo(name, key, compute) {
    const known = this.#memos.get(name);
    if (!known || known.key.some((part, place) => part !== key[place]))
      this.#memos.set(name, { key, value: compute() });
    return this.#memos.get(name).value;
  }
}
