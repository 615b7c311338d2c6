// A picture that Python draws. It reports the screen, and clicks as fractions of the picture.

export default {
  render({ model, el }) {
    const send = sender(model);
    const image = element(el, "img", "dx-picture");
    const show = () => showPicture(image, model.get("png"));
    model.on("change:png", show);
    show();
    image.addEventListener("click", (event) => {
      const box = image.getBoundingClientRect();
      send({ type: "click", x: (event.clientX - box.left) / box.width, y: (event.clientY - box.top) / box.height });
    });
    return watchScreen(el, send);
  },
};
