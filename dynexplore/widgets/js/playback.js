// The clock that moves the cursor. It keeps time, and the cameras follow it.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8];
const ASSUMED_DT = 0.1;
const PICTURE_PATIENCE_MS = 1500; // How long playback waits for its first pictures.

class Playback {
  arePicturesReady = () => true;
  position = 0; // The step, with the fraction of it that has passed.
  #clock = null;
  #request = null;

  constructor(state) {
    this.state = state;
    this.speed = storage.read("dynexplore/speed") ?? 1;
    this.playsOnOpening = storage.read("dynexplore/plays-on-opening") ?? true;
  }

  get isPlaying() {
    return this.#clock !== null;
  }

  // 0 while the cursor stands still.
  get stepsPerSecond() {
    return this.#clock?.hasStarted ? this.speed / (this.state.common.dt ?? ASSUMED_DT) : 0;
  }

  play() {
    if (this.state.place.step >= this.state.lastStep) this.state.moveCursor(0);
    this.#restart();
    cancelAnimationFrame(this.#request);
    this.#request = requestAnimationFrame(() => this.#tick());
    this.state.changed();
  }

  pause(tellsKernel = true) {
    if (!this.#clock) return;
    cancelAnimationFrame(this.#request);
    this.#clock = null;
    if (tellsKernel) this.state.moveCursor(this.state.place.step);
    this.state.changed();
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  jump(step) {
    if (this.#clock) this.#clock.hasStarted = false;
    this.state.moveCursor(step);
    if (this.#clock) this.#restart();
  }

  choose({ speed = this.speed, playsOnOpening = this.playsOnOpening }) {
    [this.speed, this.playsOnOpening] = [speed, playsOnOpening];
    storage.write("dynexplore/speed", speed);
    storage.write("dynexplore/plays-on-opening", playsOnOpening);
    if (this.#clock) this.#restart();
    this.state.changed();
  }

  changeSpeed(by) {
    this.choose({ speed: SPEEDS[clamp(SPEEDS.indexOf(this.speed) + by, 0, SPEEDS.length - 1)] });
  }

  #restart() {
    this.position = this.state.place.step;
    this.#clock = { from: this.position, since: performance.now(), hasStarted: false };
  }

  #tick() {
    const { state } = this,
      clock = this.#clock,
      now = performance.now();
    if (!clock.hasStarted && state.scene && (this.arePicturesReady() || now - clock.since > PICTURE_PATIENCE_MS)) {
      Object.assign(clock, { since: now, hasStarted: true });
    }
    this.position = Math.min(clock.from + ((now - clock.since) / 1000) * this.stepsPerSecond, state.lastStep);
    if (Math.floor(this.position) !== state.place.step) state.moveCursor(Math.floor(this.position), false);
    else state.cursorListeners.forEach((listener) => listener());
    if (this.position >= state.lastStep) this.pause();
    else this.#request = requestAnimationFrame(() => this.#tick());
  }
}
