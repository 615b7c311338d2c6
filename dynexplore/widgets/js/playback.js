// The clock that moves the cursor. It keeps time, and the cameras follow it.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8];
const ASSUMED_DT = 0.1;
const PICTURE_PATIENCE_MS = 1500; // How long playback waits for its first pictures.

class Playback {
  arePicturesReady = () => true;
  position = 0; // The step, with the fraction of it that has passed.
  #clock = null;
  #request = null;

  constructor(store) {
    this.store = store;
    this.speed = kept.read("dynexplore/speed") ?? 1;
    this.playsOnOpening = kept.read("dynexplore/plays-on-opening") ?? true;
  }

  get isPlaying() {
    return this.#clock !== null;
  }

  // 0 while the cursor stands still.
  get stepsPerSecond() {
    return this.#clock?.hasStarted ? this.speed / (this.store.frame.dt ?? ASSUMED_DT) : 0;
  }

  play() {
    if (this.store.place.step >= this.store.lastStep) this.store.moveCursor(0);
    this.#restart();
    cancelAnimationFrame(this.#request);
    this.#request = requestAnimationFrame(() => this.#tick());
    this.store.changed();
  }

  pause(tellsKernel = true) {
    if (!this.#clock) return;
    cancelAnimationFrame(this.#request);
    this.#clock = null;
    if (tellsKernel) this.store.moveCursor(this.store.place.step);
    this.store.changed();
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  jump(step) {
    if (this.#clock) this.#clock.hasStarted = false;
    this.store.moveCursor(step);
    if (this.#clock) this.#restart();
  }

  choose({ speed = this.speed, playsOnOpening = this.playsOnOpening }) {
    [this.speed, this.playsOnOpening] = [speed, playsOnOpening];
    kept.write("dynexplore/speed", speed);
    kept.write("dynexplore/plays-on-opening", playsOnOpening);
    if (this.#clock) this.#restart();
    this.store.changed();
  }

  changeSpeed(by) {
    this.choose({ speed: SPEEDS[clamp(SPEEDS.indexOf(this.speed) + by, 0, SPEEDS.length - 1)] });
  }

  #restart() {
    this.position = this.store.place.step;
    this.#clock = { from: this.position, since: performance.now(), hasStarted: false };
  }

  #tick() {
    const { store } = this,
      clock = this.#clock,
      now = performance.now();
    if (!clock.hasStarted && store.scene && (this.arePicturesReady() || now - clock.since > PICTURE_PATIENCE_MS)) {
      Object.assign(clock, { since: now, hasStarted: true });
    }
    this.position = Math.min(clock.from + ((now - clock.since) / 1000) * this.stepsPerSecond, store.lastStep);
    if (Math.floor(this.position) !== store.place.step) store.moveCursor(Math.floor(this.position), false);
    else store.cursorListeners.forEach((listener) => listener());
    if (this.position >= store.lastStep) this.pause();
    else this.#request = requestAnimationFrame(() => this.#tick());
  }
}
