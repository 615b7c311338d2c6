// Drawing one panel's lines on a canvas, and formatting its numbers.

const ARRAYS = { float32: Float32Array, float64: Float64Array, int64: BigInt64Array, uint64: BigUint64Array };
const DASHES = { solid: [], dashed: [6, 3], dotted: [1.5, 2.5] };
const DOTTED_STEPS = 40; // With so few steps on show, each gets a dot.
const CHUNK_PIXELS = 8; // Narrower chunks of predictions are drawn as one line.
const HUGE = 1e150;
const unpacked = new WeakMap();

// The kernel's {dtype, data} as a typed array. It is copied, since the bytes may not be aligned.
function numbers(packed) {
  if (!unpacked.has(packed)) {
    const { buffer, byteOffset, byteLength } = packed.data;
    unpacked.set(packed, new ARRAYS[packed.dtype](buffer.slice(byteOffset, byteOffset + byteLength)));
  }
  return unpacked.get(packed);
}

function numberText(value) {
  if (typeof value === "bigint") return grouped(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  if (size >= 1e5 && size < 1e13) return grouped(size < 1e9 ? Math.round(value) : value);
  return size && (size < 1e-3 || size >= 1e13) ? value.toExponential(3) : String(Number(value.toPrecision(5)));
}

function seconds(step, dt) {
  const digits = clamp(Math.ceil(-Math.log10(dt)), 0, 9),
    time = step * dt;
  if (time < 60) return `${Number(time.toFixed(digits))} s`;
  return `${Math.floor(time / 60)} min ${Number((time % 60).toFixed(digits))} s`;
}

// About `count` round numbers from `low` to `high`, at least `finest` apart.
function roundNumbers(low, high, count, finest = 0) {
  const rough = Math.max((high - low) / count, finest),
    power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((times) => times * power >= rough * 0.999),
    first = Math.ceil(low / gap);
  return Array.from({ length: clamp(Math.floor(high / gap) - first + 1, 0, 50) }, (_, n) =>
    Number(((first + n) * gap).toPrecision(15)),
  );
}

// A curve is `y` [points, lines] at the steps `x`, which by default are 0, 1, 2 and so on.
function curveOf(panel) {
  return panel.outline ?? { y: panel.values };
}

function eachPoint(curve, lines, line, [first, last], visit) {
  const y = numbers(curve.y),
    x = curve.x && numbers(curve.x);
  for (let point = 0; point < y.length / lines; point++) {
    const step = x ? x[point] : point;
    const value = Number(y[point * lines + line]);
    if (step >= first - 1 && step <= last + 1) visit(step, clamp(value, -HUGE, HUGE), Number.isFinite(value));
  }
}

// The values at the bottom and the top of a panel, and its ticks as [fraction from the top, text].
function scaleOf(panel, steps) {
  let low = Infinity,
    high = -Infinity;
  for (const curve of [curveOf(panel), panel.against].filter(Boolean)) {
    panel.lines.forEach((_, line) =>
      eachPoint(curve, panel.lines.length, line, steps, (step, value, isFinite) => {
        if (isFinite && step >= steps[0] && step <= steps[1])
          [low, high] = [Math.min(low, value), Math.max(high, value)];
      }),
    );
  }
  if (low > high) [low, high] = [0, 1];
  const margin = Math.max((high - low) * 0.06, Math.abs(high) * 1e-13) * (high > low) || Math.abs(high) * 0.1 || 1;
  [low, high] = [low - margin, high + margin];
  // Ticks that differ only in late digits, as a clock's do, are given as distances from the first.
  const ticks = roundNumbers(low, high, clamp(Math.round(panel.height / 28), 3, 5));
  const base = Math.abs(high) > 1e4 * (high - low) ? (ticks[0] ?? 0) : 0;
  const short = (value) =>
    value && (Math.abs(value) >= 1e6 || Math.abs(value) < 1e-3)
      ? Number(value.toPrecision(3)).toExponential()
      : numberText(value);
  const label = (tick) => (base ? `+${short(Number((tick - base).toPrecision(3)))}` : short(tick));
  return { low, high, base, ticks: ticks.map((tick) => [(high - tick) / (high - low), label(tick)]) };
}

function drawLines(canvas, width, panel, steps, { low, high, ticks }) {
  const { height } = panel,
    pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  const stepWidth = width / (steps[1] - steps[0] + 1),
    hasDots = steps[1] - steps[0] < DOTTED_STEPS;
  const toX = (step) => (step - steps[0] + 0.5) * stepWidth,
    toY = (value) => ((high - value) / (high - low)) * height;
  pen.fillStyle = "#8c8c8c30";
  for (const [fraction] of ticks) pen.fillRect(0, Math.round(fraction * height), width, 1);

  function stroke(curve, line, dash, starts) {
    const dots = [];
    let joined = 0; // The points of the present stretch so far.
    const endStretch = () => {
      if (joined > 1 && !hasDots && !starts.size) dots.pop(); // A lone point needs its dot to be seen.
      joined = 0;
    };
    pen.setLineDash(dash);
    pen.beginPath();
    eachPoint(curve, panel.lines.length, line, steps, (step, value, isFinite) => {
      if (!isFinite || starts.has(step)) endStretch();
      if (!isFinite) return;
      if (!joined || (hasDots && curve !== panel.against)) dots.push([toX(step), toY(value)]);
      pen[joined++ ? "lineTo" : "moveTo"](toX(step), toY(value));
    });
    endStretch();
    pen.stroke();
    for (const [x, y] of dots) pen.fillRect(x - 1.5, y - 1.5, 3, 3);
  }

  const starts = panel.chunkStarts.filter((step) => step >= steps[0] && step <= steps[1]);
  panel.lines.forEach(([, colour, dash], line) => {
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.25, lineJoin: "bevel" });
    stroke(curveOf(panel), line, DASHES[dash], new Set());
    if (panel.against)
      stroke(panel.against, line, [3, 2.5], new Set(starts.length * CHUNK_PIXELS > width ? [] : starts));
  });
  pen.fillStyle = "#d55e0099";
  for (const step of panel.notFinite)
    pen.fillRect(toX(step) - Math.max(stepWidth, 2) / 2, 0, Math.max(stepWidth, 2), height);
}
