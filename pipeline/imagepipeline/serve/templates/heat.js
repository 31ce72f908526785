// Shows an answer's heat map under its picture. The answer stands without it, so a failure is only noted.

const FITS = { crop: "cover", pad: "contain", stretch: "fill" };

async function explain(frame, instances, model) {
  const caption = element("small", {}, "Drawing the heat map…");
  frame.append(caption);
  try {
    const { explanations: [explanation] } = await ask(`${pathOf(model.name)}:explain?pictures`, { instances });
    if (explanation.error) throw new Error(explanation.error);
    const { src } = frame.querySelector("img"), heat = element("img", { src: explanation.heat, alt: "Heat map" });
    // The map covers the whole file, so it is framed too where the page shows what the model saw.
    if (src.startsWith("data:")) heat.style.objectFit = FITS[model.image.resize];
    caption.before(element("div", { className: "heated" }, element("img", { src, alt: "" }), heat));
    caption.replaceChildren("Yellow speaks most for ", named(explanation.map_of));
  } catch (error) {
    caption.textContent = `No heat map. ${error.message}`;
  }
}
