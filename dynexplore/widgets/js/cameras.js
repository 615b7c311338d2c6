// The cameras at the cursor. Each caption names the step that is really on show, and any other than the cursor's
// is dimmed. The reels that come next are opened ahead, so that the next trajectory plays at once.

const PLAYING_SLACK_SECONDS = 0.2; // While it plays, a picture this near to the cursor counts as the cursor's.

class Cameras {
  node = element("div", "dx-cameras");
  #tiles = [];
  #opened = new Map(); // By the kernel's reel.

  constructor(store, onUnplayable) {
    [this.store, this.onUnplayable] = [store, onUnplayable];
  }

  get areReady() {
    return this.#tiles.every((tile) => tile.isReady);
  }

  draw() {
    // While a scene is on its way, the empty tiles keep their places.
    const cameras = this.store.scene?.cameras ?? this.#tiles.map(({ camera }) => ({ ...camera, key: null }));
    while (this.#tiles.length > cameras.length) this.#tiles.pop().node.remove();
    cameras.forEach((camera, place) => {
      const tile = (this.#tiles[place] ??= this.#newTile());
      if (tile.camera?.key !== camera.key) this.#put(tile, null);
      tile.camera = camera;
      tile.node.style.setProperty("--aspect", camera.aspect);
      setText(tile.name, (tile.name.title = camera.name));
    });
    this.follow();
  }

  follow() {
    const { store } = this,
      { stepsPerSecond, position } = store.playback,
      needed = new Set();
    for (const tile of this.#tiles) {
      const { camera } = tile;
      const wanted = clamp((stepsPerSecond ? position : store.place.step) + camera.shift, ...camera.rows);
      const row = Math.floor(wanted),
        reel = this.#reelAt(camera, row);
      if (reel && !reel.error) {
        const opened = this.#open(reel);
        opened.show(wanted, stepsPerSecond);
        if (opened.isReady || !tile.opened) this.#put(tile, opened);
        needed.add(reel).add(this.#reelAt(camera, reel.stop));
      }
      needed.add(tile.opened?.reel);
      this.#caption(tile, reel, row, stepsPerSecond * PLAYING_SLACK_SECONDS);
    }
    // Opening the next would slow down the start of this one.
    const next = this.areReady ? store.sceneOf(store.neighbour(1)) : null;
    for (const camera of next?.cameras ?? []) needed.add(this.#reelAt(camera, camera.rows[0]));
    this.#keepOnly(needed);
  }

  close() {
    this.#tiles.forEach((tile) => this.#put(tile, null));
    this.#keepOnly(new Set());
  }

  #newTile() {
    const node = element("figure", "dx-camera", this.node);
    const [screen, caption] = [element("div", "dx-screen", node), element("figcaption", "", node)];
    return { node, screen, name: element("b", "", caption), facts: element("span", "", caption) };
  }

  #put(tile, opened) {
    if (tile.opened === opened) return;
    tile.opened?.rest();
    tile.screen.replaceChildren(...(opened ? [opened.node] : []));
    tile.opened = opened;
  }

  #caption(tile, reel, row, slack) {
    const shown = tile.opened?.shownRow(row) ?? null;
    const isOwn = shown !== null && Math.abs(shown - row) <= (slack && Math.max(1, slack));
    const remark = shown === null ? "" : (tile.opened.reel.remarks?.[shown - tile.opened.reel.first] ?? "");
    const facts = [shown === null ? "" : `step ${grouped(shown)}`, tile.camera.size, remark].filter(Boolean).join(", ");
    tile.isReady = isOwn || Boolean(reel?.error);
    tile.node.classList.toggle("dx-late", !isOwn);
    setText(tile.facts, facts);
    if (tile.facts.title !== remark) tile.facts.title = remark;
    if (tile.node.dataset.step !== String(shown)) tile.node.dataset.step = shown;
    const message = reel?.error ?? (reel ? "" : "Waiting for the kernel to send these pictures");
    if (tile.screen.dataset.message !== message) tile.screen.dataset.message = message;
  }

  #reelAt(camera, row) {
    const { link } = this.store;
    const found = link.part(`reels/${camera.key}`)?.find(([first, stop]) => first <= row && row < stop);
    return found ? link.part(found[2]) : null;
  }

  #open(reel) {
    if (!this.#opened.has(reel)) {
      const onFrame = () => this.#opened.has(reel) && this.follow();
      this.#opened.set(
        reel,
        reel.stills ? new StillsReel(reel, onFrame) : new VideoReel(reel, onFrame, this.onUnplayable),
      );
    }
    return this.#opened.get(reel);
  }

  #keepOnly(needed) {
    for (const reel of needed) if (reel && !reel.error) this.#open(reel);
    for (const [reel, opened] of this.#opened) {
      if (needed.has(reel)) continue;
      opened.close();
      this.#opened.delete(reel);
    }
  }
}
