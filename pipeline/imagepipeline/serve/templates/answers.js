// Classifies one file, and shows the answer.

const SHOWN_CLASSES = 8;
const NOVEL = Number(byId("results").dataset.novel);

const megabytes = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MB`;

async function instanceOf(file, model) {
  if (file.size > model.max_file_bytes) {
    throw new Error(
      `It has ${megabytes(file.size)}, and this server takes files of up to ${megabytes(model.max_file_bytes)}. ` +
      "Send it smaller, or raise the server's --max-megabytes.",
    );
  }
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("The browser cannot read this file. Has it been moved?"));
    reader.readAsDataURL(file);
  });
  return { image: url.split(",")[1] ?? "" };
}

// A browser shows no HEIC or TIFF, so those appear as the model saw them.
function pictureOf(file, seen) {
  const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
  picture.addEventListener("error", () => (picture.src = `data:image/jpeg;base64,${seen}`), { once: true });
  return picture;
}

function scoreRow([name, score]) {
  const row = element("li", {}, named(name), element("span", {}, percent(score)));
  row.style.setProperty("--share", percent(score));
  return row;
}

// Scores mean little for a picture of something else, so then the heading says that instead.
function answerOf({ label, labels = [], scores, novelty }, model) {
  const words = (labels.length ? labels : [label]).flatMap((word) => [", ", named(word)]).slice(1);
  const ranked = Object.entries(scores).sort((a, b) => b[1] - a[1]);
  const rows = ranked.filter(([name], at) => at < SHOWN_CLASSES || labels.includes(name)).map(scoreRow);
  const meaning = novelty === null ? "" :
    `Novelty ${novelty.toFixed(2)}: it is less familiar than ${percent(novelty)} of the pictures that the model was checked on.`;
  if (novelty > NOVEL + 1e-6 || label === model.unknown?.label) {
    const warning = ["It may show something that the model never learnt, so do not rely on its answer, “", ...words, "”."];
    return [
      element("h2", { className: "wary" }, "Unfamiliar picture"),
      element("p", { className: "notice wary" }, ...warning),
      element("ul", { className: "scores quiet" }, ...rows),
      element("small", {}, `${meaning} One ordinary picture in twenty is above ${NOVEL} too.`),
    ];
  }
  return [
    element("h2", {}, ...words),
    Object.hasOwn(scores, label) ? "" : element("p", {}, "No class has a score that reaches its threshold."),
    element("ul", { className: "scores" }, ...rows),
    element("small", {}, meaning),
  ];
}

async function classify(file, model) {
  const frame = element("div", { className: "picture" });
  const caption = element("small", {}, named(file.name));
  const result = element("div", {}, caption);
  byId("results").prepend(element("article", {}, frame, result));
  try {
    const instances = [await instanceOf(file, model)];
    const { version, predictions: [prediction] } = await ask(`${pathOf(model.name)}:predict?pictures`, { instances });
    if (prediction.error) throw new Error(`It cannot be classified: ${prediction.error}.`);
    frame.append(pictureOf(file, prediction.picture));
    caption.append(`, by version ${version}`);
    result.append(...answerOf(prediction, model));
    await explain(frame, instances, model);
  } catch (error) {
    result.append(element("p", { className: "upset" }, error.message));
  }
}

