// What is decided about each trajectory: the kernel's records, with the pending decisions laid over them.
// The kernel's answer replaces each forecast, so a forecast only has to look right until then.

const UNDECIDED = { excluded: null, cuts: [], labels: {}, spans: [], shifts: {} };

// "verdict=good" names a label and its value. "success" alone sets it to true.
function splitLabel(text) {
  const place = text.indexOf("=");
  return place < 0 ? [text.trim(), true] : [text.slice(0, place).trim(), text.slice(place + 1).trim()];
}

// What is left of the stretches once start:stop is cut out of those to which it `applies`.
function outside(stretches, [start, stop], applies = () => true) {
  return stretches.flatMap((stretch) => {
    const [first, end, ...rest] = stretch;
    const left = [
      [first, Math.min(end, start), ...rest],
      [Math.max(first, stop), end, ...rest],
    ];
    return applies(stretch) ? left.filter(([low, high]) => low < high) : [stretch];
  });
}

// The members of a record that a command will change.
function forecast(record, command, length) {
  const { steps, reason } = command;
  const [name, value] = command.text === undefined ? [command.name] : splitLabel(command.text);
  const otherSpans = () => outside(record.spans, steps, (span) => span[2] === name);
  const otherLabels = () => Object.fromEntries(Object.entries(record.labels).filter(([own]) => own !== name));
  switch (command.do) {
    case "exclude":
      return steps ? { cuts: [...record.cuts, [...steps, reason]] } : { excluded: reason };
    case "include":
      return steps ? { cuts: outside(record.cuts, steps) } : { excluded: null };
    case "trim":
      return { cuts: [...record.cuts, ...outside([[0, length, "idle"]], steps)] };
    case "label":
      return steps
        ? { spans: [...otherSpans(), [...steps, name, value]] }
        : { labels: { ...record.labels, [name]: value } };
    case "unlabel":
      return steps ? { spans: otherSpans() } : { labels: otherLabels() };
    default:
      return {};
  }
}

// Gives the records by ID, and the decisions that Undo would take back, the latest last.
function recordsNow(confirmed, commands, lengthOf) {
  const records = new Map(confirmed.records),
    undoable = [...confirmed.undoable];
  for (const command of commands) {
    if (command.do === "undo") {
      const last = undoable.pop();
      if (last?.id != null) records.set(last.id, last.before);
    } else if (command.id === undefined) {
      undoable.push({ id: null });
    } else {
      const before = records.get(command.id) ?? UNDECIDED;
      undoable.push({ id: command.id, before });
      records.set(command.id, { ...before, ...forecast(before, command, lengthOf(command.id)), isUnsaved: true });
    }
  }
  return { records, undoable };
}

function isWhollyCut(record, steps) {
  return record.cuts.reduce((left, cut) => outside(left, cut), [steps]).length === 0;
}

function labelWords(name, value) {
  return value === true ? name : `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`;
}

function commandWords({ do: verb, id, steps, text, name }) {
  const place = steps ? `steps ${stretchWords(steps)} of ${id}` : id;
  const words = {
    exclude: `exclude ${place}`,
    include: `take back ${place}`,
    trim: `trim to ${place}`,
    label: `${text} on ${place}`,
    unlabel: `remove ${name} from ${place}`,
  };
  return words[verb] ?? verb.replaceAll("_", " ");
}
