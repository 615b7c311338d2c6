// A clip holds one camera's pictures for a stretch of rows: the stored video's own packets, or a still for each.
// Both kinds have the same members:
//   node        the element that shows it
//   isReady     whether it has any picture to show
//   isSettled   whether it stands still, with no other picture on its way
//   shownRow    the row that is really on the screen, or null
//   show, rewind, close
// Video goes through a <video> element, since WebCodecs is missing from a page that is served over plain HTTP.

const CODEC_TYPES = { av1: "av01.0.04M.08", h264: "avc1.64001f", hevc: "hvc1.1.6.L93.B0", vp9: "vp09.00.10.08" };
const playableCodecs = new Set(
  Object.keys(CODEC_TYPES).filter((name) =>
    document.createElement("video").canPlayType(`video/mp4; codecs="${CODEC_TYPES[name]}"`),
  ),
);
const [MIN_RATE, MAX_RATE] = [0.0625, 16]; // Browsers play at no other rates.
const SEEK_FROM_SECONDS = 0.5; // A playing video that is nearer than this to the cursor catches up by its rate.
const START_SLACK_SECONDS = 0.1; // A paused video that is nearer than this starts without a seek.
const DRIFT_SECONDS = 0.03; // One that is further off than this, and than a frame, changes its rate by CATCH_UP.
const CATCH_UP = 0.15;
const PRESENTING_PATIENCE_MS = 1000; // How long after a seek to wait for word that its frame is on the screen.

class VideoClip {
  isReady = false;
  #isLoaded = false;
  #shownFrame = null;
  #soughtFrame = null; // Null once the video has played on from it.
  #timer = null;

  constructor(clip, onFrame, onFailure) {
    [this.clip, this.onFrame] = [clip, onFrame];
    const video = (this.node = element("video", "dx-frame"));
    Object.assign(video, { muted: true, playsInline: true, preload: "auto", disablePictureInPicture: true });
    video.onerror = () => onFailure(clip.codec);
    video.onloadeddata = () => {
      this.#isLoaded = true;
      this.#seek(this.#soughtFrame ?? clip.frames[0]);
    };
    video.onseeked = () => this.#afterSeek();
    // A seek can end before its frame is painted, so only this callback says what is on the screen.
    const onPresented = (_, { mediaTime }) => {
      this.#shownFrame = Math.round(mediaTime * clip.rate);
      video.requestVideoFrameCallback(onPresented);
      if (video.paused) onFrame();
    };
    video.requestVideoFrameCallback(onPresented);
    video.src = URL.createObjectURL(new Blob([clip.data], { type: "video/mp4" }));
  }

  // A seek that lands on the frame on show presents nothing new, and is settled as soon as it ends.
  get isSettled() {
    return this.node.paused && !this.node.seeking && this.#shownFrame === this.#soughtFrame;
  }

  // Several rows can share a frame, so this says which row is on show when `row` is wanted.
  shownRow(row) {
    const { first, frames } = this.clip;
    if (this.#shownFrame === null) return null;
    if (frames[row - first] === this.#shownFrame) return row;
    // The packets start at a key frame, which may come before the first row.
    const place = frames.findLastIndex((frame) => frame <= this.#shownFrame);
    return place < 0 ? null : first + place;
  }

  // `position` is a row with the fraction of it that has passed. At 0 rows per second, the video pauses there.
  show(position, rowsPerSecond) {
    const { first, frames, rate } = this.clip,
      video = this.node;
    const frame = frames[Math.floor(position) - first];
    const speed = (rowsPerSecond * (frames.at(-1) - frames[0])) / Math.max(1, frames.length - 1) / rate;
    if (!this.#isLoaded) this.#soughtFrame = frame;
    if (!this.#isLoaded || video.seeking) return;
    if (speed < MIN_RATE || speed > MAX_RATE || frame === frames.at(-1)) {
      video.pause();
      if (frame !== this.#soughtFrame) this.#seek(frame);
      return;
    }
    const secondsAhead = (video.currentTime - (frame + (position % 1)) / rate) / speed,
      secondsOff = Math.abs(secondsAhead);
    const startsElsewhere = video.paused && frame !== this.#soughtFrame && secondsOff > START_SLACK_SECONDS;
    if (secondsOff > SEEK_FROM_SECONDS || startsElsewhere) return this.#seek(frame);
    const hasDrifted = secondsOff * speed * rate > 1 && secondsOff > DRIFT_SECONDS;
    const wanted = clamp(speed * (hasDrifted ? 1 - CATCH_UP * Math.sign(secondsAhead) : 1), MIN_RATE, MAX_RATE);
    if (video.playbackRate !== wanted) video.playbackRate = wanted;
    this.#soughtFrame = null;
    if (video.paused && !video.ended) video.play().catch(() => {}); // A pause just after it rejects the promise.
  }

  rewind() {
    if (this.#isLoaded) this.show(this.clip.first, 0);
  }

  close() {
    const address = this.node.src;
    clearTimeout(this.#timer);
    this.node.onerror = null;
    this.node.removeAttribute("src");
    this.node.load(); // Only this frees the decoder at once.
    URL.revokeObjectURL(address);
  }

  // To the middle of the frame's time, which no rounding can move into another frame.
  #seek(frame) {
    clearTimeout(this.#timer);
    this.#soughtFrame = frame;
    this.node.currentTime = (frame + 0.5) / this.clip.rate;
  }

  #afterSeek() {
    const video = this.node;
    if (video.seeking) return;
    this.isReady = true;
    if (!video.paused) this.#soughtFrame = null;
    // A browser need not report a frame that it does not paint, as in a hidden tab, so the wait has an end.
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (this.#soughtFrame === null || this.isSettled) return;
      this.#shownFrame = this.#soughtFrame;
      this.onFrame();
    }, PRESENTING_PATIENCE_MS);
    this.onFrame();
  }
}

class StillsClip {
  isReady = false;
  #shown = null;
  #wanted = null;
  #isDecoding = false;

  constructor(clip, onFrame) {
    [this.clip, this.onFrame, this.node] = [clip, onFrame, element("canvas", "dx-frame")];
    this.rewind();
  }

  get isSettled() {
    return !this.#isDecoding;
  }

  shownRow() {
    return this.#shown;
  }

  show(position) {
    this.#wanted = Math.floor(position);
    this.#paint();
  }

  rewind() {
    this.show(this.clip.first);
  }

  close() {
    this.#wanted = null;
  }

  async #paint() {
    const row = this.#wanted,
      canvas = this.node;
    if (this.#isDecoding || row === null || row === this.#shown) return;
    this.#isDecoding = true;
    const bitmap = await createImageBitmap(new Blob([this.clip.stills[row - this.clip.first]]));
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height)
      [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap.close();
    [this.#shown, this.isReady, this.#isDecoding] = [row, true, false];
    this.#paint();
    this.onFrame();
  }
}
