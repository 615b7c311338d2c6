// The widget: one store for the explorer, and a view of it wherever it is displayed.

// Tells the kernel the width, the theme and what the browser can play, whenever one of them changes.
function watchScreen(root, store) {
  let reported, timer;
  function report() {
    if (!root.clientWidth) return;
    const [red, green, blue] = (getComputedStyle(root).color.match(/[\d.]+/g) ?? [0, 0, 0]).map(Number);
    const dark = red + green + blue > 384; // Light text means a dark page, in any front end.
    const screen = { width: root.clientWidth, dark, ratio: devicePixelRatio, codecs: [...playableCodecs] };
    if (JSON.stringify(screen) === reported) return;
    reported = JSON.stringify(screen);
    store.link.send({ type: "screen", ...screen });
  }
  function soon() {
    clearTimeout(timer);
    timer = setTimeout(report, reported ? 150 : 0);
  }
  const sizes = new ResizeObserver(soon);
  const themes = new MutationObserver(() => setTimeout(soon, 400));
  sizes.observe(root);
  themes.observe(document.body, { attributes: true });
  return {
    report,
    isReported: () => Boolean(reported),
    stop: () => [sizes, themes].forEach((observer) => observer.disconnect()),
  };
}

// Whether what the kernel drew in this tab may be out of date. The page draws the review by itself,
// and a live tab is kept current even while a cell runs.
function isSheetWaiting(store, overdue) {
  const { tab } = store.place,
    isSelfReliant = tab === REVIEW_TAB || store.sheet?.isLive;
  return overdue.some(
    (event) => event.type === "control" || (!isSelfReliant && ["go", "step", "decide"].includes(event.type)),
  );
}

function renderView(store, el) {
  const root = element("div", "dx mathjax_ignore tex2jax_ignore", el);
  root.tabIndex = 0;
  // A saved notebook has a hint in the widget's place, which is hidden for as long as the widget lives.
  const hint = store.link.part("hint");
  element("style", "", el).textContent = `.${hint}, .jp-OutputArea-child:has(.${hint}) { display: none !important }`;
  const screen = watchScreen(root, store);
  const cameras = new Cameras(store, (codec) => playableCodecs.delete(codec) && screen.report());
  const [header, review, timeline] = [new Header(store), new Review(store), new Timeline(store)];
  const metadata = { node: element("div", ""), draw: () => fill(metadata.node, store.scene?.metadata ?? "") };
  const sheet = new Sheet(store, { list: new List(store), review, cameras, timeline, metadata });
  root.append(header.node, sheet.node);

  function draw() {
    const hadFocus = root.contains(document.activeElement),
      overdue = header.overdue;
    header.draw();
    sheet.draw();
    showControls(root, store);
    sheet.node.classList.toggle("dx-waiting", isSheetWaiting(store, overdue));
    root.classList.toggle("dx-busy", store.link.pending.length > 0 || !screen.isReported());
    // Had the focus gone with its element, the next key would be the notebook's, and X would cut the cell.
    if (hadFocus && (!root.contains(document.activeElement) || document.activeElement.disabled))
      root.focus({ preventScroll: true });
  }

  function follow() {
    if (timeline.node.isConnected) timeline.follow();
    if (cameras.node.isConnected) cameras.follow();
  }

  store.playback.arePicturesReady = () => !cameras.node.isConnected || cameras.areReady;
  store.listeners.add(draw);
  store.cursorListeners.add(follow);
  listenToControls(root, store);
  const stopKeys = listenToKeys({ root, store, review, header, draw });
  draw();
  return () => {
    store.playback.pause(false);
    store.listeners.delete(draw);
    store.cursorListeners.delete(follow);
    [stopKeys, screen.stop, () => cameras.close()].forEach((stop) => stop());
    if (!store.listeners.size) store.link.send({ type: "gone" });
  };
}

export default () => {
  let store;
  return {
    initialize({ model }) {
      store = new Store(model);
    },
    render: ({ el }) => renderView(store, el),
  };
};
