// A reel holds one camera's pictures for a stretch of rows: the stored video's own packets, or a still for each.
// Both kinds have `node`, `isReady`, `shownRow` (what is really on show, or null), `show` and `close`.
// Video goes through a <video> element, since WebCodecs is missing from a page that is served over plain HTTP.

const CODEC_TYPES = { av1: "av01.0.04M.08", h264: "avc1.64001f", hevc: "hvc1.1.6.L93.B0", vp9: "vp09.00.10.08" };
const playableCodecs = new Set(
  Object.keys(CODEC_TYPES).filter((name) =>
    document.createElement("video").canPlayType(`video/mp4; codecs="${CODEC_TYPES[name]}"`),
  ),
);
const SEEK_FROM_SECONDS = 0.5; // Of playback. A video that is less far off catches up by its rate.

class VideoReel {
  isReady = false;
  #shownFrame = null;
  #soughtFrame = null;

  constructor(reel, onFrame, onFailure) {
    this.reel = reel;
    const video = (this.node = element("video", "dx-frame"));
    Object.assign(video, { muted: true, playsInline: true, preload: "auto", disablePictureInPicture: true });
    video.onerror = () => onFailure(reel.codec);
    video.onloadeddata = () => {
      this.isLoaded = true;
      this.#seek(this.#soughtFrame ?? reel.frames[0]);
    };
    video.onseeked = () => {
      if (video.seeking) return;
      [this.isReady, this.#shownFrame] = [true, this.#soughtFrame];
      onFrame();
    };
    const watch = (_, { mediaTime }) => {
      if (!video.paused) this.#shownFrame = Math.round(mediaTime * reel.rate);
      video.requestVideoFrameCallback(watch);
    };
    video.requestVideoFrameCallback(watch);
    video.src = URL.createObjectURL(new Blob([reel.data], { type: "video/mp4" }));
  }

  // Several rows can share a frame, so this says which row is on show when `row` is wanted.
  shownRow(row) {
    const { first, frames } = this.reel;
    if (this.#shownFrame === null) return null;
    if (frames[row - first] === this.#shownFrame) return row;
    return (
      first +
      Math.max(
        0,
        frames.findLastIndex((frame) => frame <= this.#shownFrame),
      )
    );
  }

  show(position, rowsPerSecond) {
    const { first, frames, rate } = this.reel,
      video = this.node;
    const frame = frames[Math.floor(position) - first];
    const speed = (rowsPerSecond * (frames.at(-1) - frames[0])) / Math.max(1, frames.length - 1) / rate;
    if (!this.isLoaded) this.#soughtFrame = frame;
    if (!this.isLoaded || video.seeking) return;
    if (speed < 0.0625 || speed > 16 || frame === frames.at(-1)) {
      // Browsers play at no other rates.
      if (!video.paused) [this.#soughtFrame, this.#shownFrame] = [null, null];
      video.pause();
      if (frame !== this.#soughtFrame) this.#seek(frame);
      return;
    }
    const secondsAhead = (video.currentTime - (frame + (position % 1)) / rate) / speed;
    if (
      Math.abs(secondsAhead) > SEEK_FROM_SECONDS ||
      (video.paused && frame !== this.#soughtFrame && Math.abs(secondsAhead) > 0.1)
    ) {
      return this.#seek(frame);
    }
    const nudge =
      Math.abs(secondsAhead) * speed * rate > 1 && Math.abs(secondsAhead) > 0.03 ? -0.15 * Math.sign(secondsAhead) : 0;
    const wanted = clamp(speed * (1 + nudge), 0.0625, 16);
    if (video.playbackRate !== wanted) video.playbackRate = wanted;
    if (video.paused && !video.ended) video.play().catch(() => {}); // A pause just after it rejects the promise.
  }

  rest() {
    if (this.isLoaded) this.show(this.reel.first, 0);
  }

  close() {
    const address = this.node.src;
    this.node.onerror = null;
    this.node.removeAttribute("src");
    this.node.load(); // Only this frees the decoder at once.
    URL.revokeObjectURL(address);
  }

  // To the middle of the frame's time, which no rounding can move into another frame.
  #seek(frame) {
    this.#soughtFrame = frame;
    this.node.currentTime = (frame + 0.5) / this.reel.rate;
  }
}

class StillsReel {
  isReady = false;
  #shown = null;
  #wanted = null;
  #isDecoding = false;

  constructor(reel, onFrame) {
    [this.reel, this.onFrame, this.node] = [reel, onFrame, element("canvas", "dx-frame")];
    this.rest();
  }

  shownRow() {
    return this.#shown;
  }

  show(position) {
    this.#wanted = Math.floor(position);
    this.#paint();
  }

  rest() {
    this.show(this.reel.first);
  }

  close() {
    this.#wanted = null;
  }

  async #paint() {
    const row = this.#wanted,
      canvas = this.node;
    if (this.#isDecoding || row === null || row === this.#shown) return;
    this.#isDecoding = true;
    const bitmap = await createImageBitmap(new Blob([this.reel.stills[row - this.reel.first]]));
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height)
      [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap.close();
    [this.#shown, this.isReady, this.#isDecoding] = [row, true, false];
    this.#paint();
    this.onFrame();
  }
}
