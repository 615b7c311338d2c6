// A button whose meaning changes with each click. The second half of a double click does not count, and a
// click says which turn it belongs to, so that one made before the page caught up does not count either.

export default {
  render({ model, el }) {
    const button = element(el, "button", "jupyter-button widget-button");
    function show() {
      button.textContent = model.get("description");
      button.title = model.get("tooltip") ?? "";
      button.disabled = model.get("disabled");
    }
    for (const name of ["description", "tooltip", "disabled"]) model.on(`change:${name}`, show);
    show();
    button.addEventListener("click", (event) => event.detail <= 1 && model.send({ turn: model.get("turn") }));
  },
};
