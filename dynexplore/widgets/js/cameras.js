// The cameras at the cursor. Each caption names the step that is really on show, and any other than the cursor's
// is dimmed. The clips that come next are opened ahead, so that the next trajectory plays at once.

const PLAYING_SLACK_SECONDS = 0.2; // While it plays, a picture this near to the cursor counts as the cursor's.

class Cameras {
  node = element("div", "dx-cameras");
  #tiles = [];
  #opened = new Map(); // For each clip that the kernel sent and that is needed, its VideoClip or StillsClip.

  constructor(state, onUnplayable) {
    [this.state, this.onUnplayable] = [state, onUnplayable];
  }

  get areReady() {
    return this.#tiles.every((tile) => tile.isReady);
  }

  draw() {
    // While a scene is on its way, the empty tiles keep their places.
    const cameras = this.state.scene?.cameras ?? this.#tiles.map(({ camera }) => ({ ...camera, key: null }));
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
    const { state } = this,
      { stepsPerSecond, position } = state.playback,
      needed = new Set();
    for (const tile of this.#tiles) {
      const { camera } = tile;
      const wanted = clamp((stepsPerSecond ? position : state.place.step) + camera.shift, ...camera.rows);
      const row = Math.floor(wanted),
        clip = this.#clipAt(camera, row);
      if (clip && !clip.error) {
        const opened = this.#open(clip);
        opened.show(wanted, stepsPerSecond);
        if (opened.isReady || !tile.opened) this.#put(tile, opened);
        needed.add(clip).add(this.#clipAt(camera, clip.stop));
      }
      needed.add(tile.opened?.clip);
      this.#caption(tile, clip, row, stepsPerSecond * PLAYING_SLACK_SECONDS);
    }
    // The next trajectory's clips wait until these are ready, since opening them would slow these down.
    const next = this.areReady ? state.sceneOf(state.neighbour(1)) : null;
    for (const camera of next?.cameras ?? []) needed.add(this.#clipAt(camera, camera.rows[0]));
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
    tile.opened?.rewind();
    tile.screen.replaceChildren(...(opened ? [opened.node] : []));
    tile.opened = opened;
  }

  // `slack` is how many rows a playing picture may be off, and 0 on a pause.
  #caption(tile, clip, row, slack) {
    const shown = tile.opened?.shownRow(row) ?? null;
    const isOwn =
      shown !== null && (slack ? Math.abs(shown - row) <= Math.max(1, slack) : shown === row && tile.opened.isSettled);
    const remark = shown === null ? "" : (tile.opened.clip.remarks?.[shown - tile.opened.clip.first] ?? "");
    const facts = [shown === null ? "" : `step ${grouped(shown)}`, tile.camera.size, remark].filter(Boolean).join(", ");
    tile.isReady = isOwn || Boolean(clip?.error);
    tile.node.classList.toggle("dx-late", !isOwn);
    setText(tile.facts, facts);
    if (tile.facts.title !== remark) tile.facts.title = remark;
    if (tile.node.dataset.step !== String(shown)) tile.node.dataset.step = shown;
    const message = clip?.error ?? (clip ? "" : "Waiting for the kernel to send these pictures");
    if (tile.screen.dataset.message !== message) tile.screen.dataset.message = message;
  }

  #clipAt(camera, row) {
    const { link } = this.state;
    const found = link.part(`clips/${camera.key}`)?.find(([first, stop]) => first <= row && row < stop);
    return found ? link.part(found[2]) : null;
  }

  #open(clip) {
    if (!this.#opened.has(clip)) {
      const onFrame = () => this.#opened.has(clip) && this.follow();
      this.#opened.set(
        clip,
        clip.stills ? new StillsClip(clip, onFrame) : new VideoClip(clip, onFrame, this.onUnplayable),
      );
    }
    return this.#opened.get(clip);
  }

  #keepOnly(needed) {
    for (const clip of needed) if (clip && !clip.error) this.#open(clip);
    for (const [clip, opened] of this.#opened) {
      if (needed.has(clip)) continue;
      opened.close();
      this.#opened.delete(clip);
    }
  }
}
