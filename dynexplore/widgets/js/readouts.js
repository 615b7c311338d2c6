// Each panel's legend, with its values at the cursor. Python sends the values of many steps at once.

const ARRAYS = { float64: Float64Array, int64: BigInt64Array, uint64: BigUint64Array };

function spell(value) {
  if (typeof value === "bigint" || Number.isInteger(value) && Math.abs(value) < 1e6) return String(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  return size < 1e-3 || size >= 1e6 ? value.toExponential(3) : String(Number(value.toPrecision(5)));
}

function readouts(parent, model) {
  const box = element(parent, "div", "dx-margins");
  let cells = [], arrays = [];

  function build(scene) {
    box.replaceChildren();
    cells = scene.panels.map((panel) => {
      const margin = element(box, "div", "dx-margin");
      margin.style.cssText = `top:${panel.top}%;height:${panel.height}%;left:${100 * scene.right}%`;
      element(margin, "h6", "", panel.title);
      margin.insertAdjacentHTML("beforeend", panel.chips);
      return panel.lines.map(([label, colour, dash]) => {
        const line = element(margin, "div", "");
        if (colour) element(line, "i", "").style.borderTop = `2px ${dash} ${colour}`;
        element(line, "span", "", label).title = label;
        return element(line, "b", "");
      });
    });
    const page = model.get("page");
    arrays = page.arrays.map(({ dtype, data }) =>
      new ARRAYS[dtype](data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength)));
  }

  // Returns whether the step's values are here.
  function show(step) {
    const { first, stop } = model.get("page");
    const isHere = first <= step && step < stop;
    cells.forEach((own, panel) => own.forEach((cell, line) => {
      const value = isHere ? arrays[panel]?.[(step - first) * own.length + line] : undefined;
      cell.textContent = value === undefined ? (isHere ? "–" : "…") : spell(value);
      cell.className = typeof value === "number" && !Number.isFinite(value) ? "dx-bad" : "";
    }));
    return isHere;
  }

  return { build, show };
}
