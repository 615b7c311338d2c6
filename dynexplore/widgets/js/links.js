// HTML from Python, in which a click on an element with data-action is reported.

export default {
  render({ model, el }) {
    const send = sender(model);
    const show = () => (el.innerHTML = model.get("value"));
    model.on("change:value", show);
    show();
    el.addEventListener("click", (event) => {
      const link = event.target.closest("[data-action]");
      if (link) model.send({ type: link.dataset.action, value: link.dataset.value });
    });
    return watchScreen(el, send);
  },
};
