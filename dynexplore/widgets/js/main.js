// The widget: one PageState for the explorer, and a view of it wherever it is displayed.

// Tells the kernel the width, the theme and what the browser can play, whenever one of them changes.
function watchScreen(root, state) {
  let reported, timer;
  function report() {
    if (!root.clientWidth) return;
    const [red, green, blue] = (getComputedStyle(root).color.match(/[\d.]+/g) ?? [0, 0, 0]).map(Number);
    const dark = red + green + blue > 384; // Light text means a dark page, in any front end.
    const screen = { width: root.clientWidth, dark, ratio: devicePixelRatio, codecs: [...playableCodecs] };
    if (JSON.stringify(screen) === reported) return;
    reported = JSON.stringify(screen);
    state.link.send({ type: "screen", ...screen });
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
function isTabWaiting(state, overdue) {
  const { tab } = state.place,
    isSelfReliant = tab === REVIEW_TAB || state.tabContent?.isLive;
  return overdue.some(
    (event) => event.type === "control" || (!isSelfReliant && ["go", "step", "decide"].includes(event.type)),
  );
}

function renderView(state, el) {
  const root = element("div", "dx mathjax_ignore tex2jax_ignore", el);
  root.tabIndex = 0;
  // A saved notebook has a hint in the widget's place, which is hidden for as long as the widget lives.
  const hint = state.link.part("hint");
  element("style", "", el).textContent = `.${hint}, .jp-OutputArea-child:has(.${hint}) { display: none !important }`;
  const screen = watchScreen(root, state);
  const cameras = new Cameras(state, (codec) => playableCodecs.delete(codec) && screen.report());
  const [header, review, timeline] = [new Header(state), new Review(state), new Timeline(state)];
  const metadata = { node: element("div", ""), draw: () => fill(metadata.node, state.scene?.metadata ?? "") };
  const tabView = new TabView(state, { list: new List(state), review, cameras, timeline, metadata });
  root.append(header.node, tabView.node);

  function draw() {
    const hadFocus = root.contains(document.activeElement),
      overdue = header.overdue;
    header.draw();
    tabView.draw();
    showControls(root, state);
    tabView.node.classList.toggle("dx-waiting", isTabWaiting(state, overdue));
    root.classList.toggle("dx-busy", state.link.pending.length > 0 || !screen.isReported());
    // Had the focus gone with its element, the next key would be the notebook's, and X would cut the cell.
    if (hadFocus && (!root.contains(document.activeElement) || document.activeElement.disabled))
      root.focus({ preventScroll: true });
  }

  function follow() {
    if (timeline.node.isConnected) timeline.follow();
    if (cameras.node.isConnected) cameras.follow();
  }

  state.playback.arePicturesReady = () => !cameras.node.isConnected || cameras.areReady;
  state.listeners.add(draw);
  state.cursorListeners.add(follow);
  listenToControls(root, state);
  const stopKeys = listenToKeys({ root, state, review, header, draw });
  draw();
  return () => {
    state.playback.pause(false);
    state.listeners.delete(draw);
    state.cursorListeners.delete(follow);
    [stopKeys, screen.stop, () => cameras.close()].forEach((stop) => stop());
    if (!state.listeners.size) state.link.send({ type: "gone" });
  };
}

export default () => {
  let state;
  return {
    initialize({ model }) {
      state = new PageState(model);
    },
    render: ({ el }) => renderView(state, el),
  };
};
