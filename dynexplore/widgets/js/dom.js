// Writing HTML, and changing the page to match it. Python joins this folder's files into one module.

class Html extends String {}

function escaped(value) {
  if (value instanceof Html) return value;
  if (Array.isArray(value)) return value.map(escaped).join("");
  if (value === null || value === undefined || value === false) return "";
  return String(value).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

// A template in which every value stays text, unless it is Html already.
function html(strings, ...values) {
  return new Html(strings.reduce((done, string, place) => done + escaped(values[place - 1]) + string));
}

function element(name, css, parent = null) {
  const made = Object.assign(document.createElement(name), { className: css });
  return parent ? parent.appendChild(made) : made;
}

// Gives `target` this content. Elements that stay are kept, with their focus, typed text and scrolling.
// Returns whether anything changed.
function fill(target, content) {
  const text = String(content);
  if (target.filledWith === text) return false;
  const template = document.createElement("template");
  template.innerHTML = target.filledWith = text;
  patchChildren(target, template.content);
  return true;
}

// Two nodes with the same identity count as the same node, before and after a change.
function identity(node) {
  const { name, island, picture } = node.dataset ?? {};
  return `${node.nodeName} ${node.classList?.[0]} ${name} ${island} ${picture}`;
}

function patchChildren(old, fresh) {
  let here = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const wanted = identity(node);
    let match = here;
    while (match && identity(match) !== wanted) match = match.nextSibling;
    if (!match) {
      old.insertBefore(node, here);
      continue;
    }
    here = removeUpTo(here, match).nextSibling;
    patch(match, node);
  }
  removeUpTo(here, null);
}

function removeUpTo(first, stop) {
  while (first !== stop) {
    const next = first.nextSibling;
    first.remove();
    first = next;
  }
  return stop;
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // A script fills an island or a picture, and the user opens and closes details.
  if (old.matches("[data-island], [data-picture], canvas") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Changing a text node in place costs the browser less than a new one.
function setText(node, text) {
  if (!node.firstChild) node.textContent = text;
  else if (node.firstChild.data !== text) node.firstChild.data = text;
}

function showPng(image, bytes) {
  if (!bytes || image.shows === bytes) return;
  const address = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
  [image.shows, image.src] = [bytes, address];
  image
    .decode()
    .catch(() => {})
    .finally(() => URL.revokeObjectURL(address));
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;

function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

// Steps `start:stop`, as people read them.
function stretchWords([start, stop]) {
  return `${grouped(start)}–${grouped(stop - 1)}`;
}
