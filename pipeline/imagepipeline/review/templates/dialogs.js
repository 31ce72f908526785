// The enlarged picture, and the list of classes to choose from.

const zoom = byId("zoom");
const chooser = byId("chooser");
const filter = byId("filter");
let chosen = null;
let marked = -1;

function enlarge(isOn = zoom.hidden) {
  zoom.hidden = !(isOn && current);
  byId("review").inert = !zoom.hidden;
  if (zoom.hidden) return;
  const item = current;
  const large = Object.assign(picture(item.sha1, "zoom", item.key), { id: "large", loading: "eager" });
  byId("large").replaceWith(large); // Or the last picture would stay until this one has loaded.
  const [tone, ...words] = item.stamped == null ? [] : wordsFor(item, item.stamped);
  const decision = tone ? [element("p", { className: `notice ${tone}` }, ...words)] : [];
  byId("about").replaceChildren(element("h2", {}, ...titleOf(item)), ...captionOf(item), ...decision, ...examplesFor(item, "grid"));
  byId("why").replaceChildren();
  if (!item.blind) (item.reasons ??= reasonsFor(item)).then((parts) => item === current && byId("why").replaceChildren(...parts));
}

async function reasonsFor(item) {
  try {
    const { version, label, layer, neighbours } = await ask({ get: "reasons", id: item.id });
    const nearest = neighbours.map(({ key, label, thumbnail }) => {
      const image = element("img", { src: `data:image/jpeg;base64,${thumbnail}`, alt: key, title: key });
      return element("figure", {}, image, element("figcaption", {}, ...listed(classesIn(label))));
    });
    return [
      element("div", { className: "examples" }, "The nearest training pictures", element("div", {}, ...nearest)),
      element("p", {}, `Where version ${version} sees `, ...listed([label])),
      element("div", { className: "heated" }, picture(item.sha1, "grid"), element("img", { src: layer, alt: "Heat map" })),
    ];
  } catch (error) {
    item.reasons = null;
    return [element("p", { className: "quiet" }, error.message)];
  }
}

// Returns the label with one class put in or taken out. What was unknown about the others stays so.
function toggled(label, name) {
  const others = partsOf(label).filter((each) => each !== name && each !== `?${name}`);
  const parts = classesIn(label).includes(name) ? others : [...others, name];
  const unknown = parts.filter((each) => each.startsWith("?"));
  return [...parts.filter((each) => !unknown.includes(each)).sort(), ...unknown].join(";") || ";";
}

const labelSoFar = (item) => item.stamped || item.label || item.suggested;

function openChooser() {
  chosen = overview.several ? (labelSoFar(current) ?? ";") : current.stamped || current.label;
  filter.value = "";
  byId("choosing").replaceWith(Object.assign(picture(current.sha1, "grid", current.key), { id: "choosing" }));
  byId("apply").hidden = !overview.several;
  listClasses();
  chooser.showModal();
  // On a touch screen the keyboard would cover the list.
  (matchMedia("(hover: none)").matches ? byId("cancel") : filter).focus();
}

// Lists the classes that have every typed word: first those that start so, and the shortest.
function listClasses() {
  const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();
  const typed = plain(filter.value).trim();
  const rank = (name) => (typed ? plain(name).startsWith(typed) + 1 / (1 + name.length) : 0);
  const names = [...overview.classes.keys()].filter((name) => typed.split(" ").every((word) => plain(name).includes(word)));
  const buttons = names.sort((one, other) => rank(other) - rank(one)).map((name) => {
    const example = overview.classes.get(name).slice(0, 1).map((sha1) => picture(sha1, "small"));
    return element("button", { ariaPressed: classesIn(chosen).includes(name), onclick: () => choose(name) }, ...example, named(name));
  });
  byId("classes").replaceChildren(...(buttons.length ? buttons : ["No class has that in its name."]));
  mark(typed ? 0 : -1);
}

function mark(at) {
  const buttons = [...byId("classes").children];
  marked = Math.max(-1, Math.min(at, buttons.length - 1));
  buttons.forEach((button, each) => button.classList.toggle("marked", each === marked));
  buttons[marked]?.scrollIntoView({ block: "nearest" });
}

function choose(name) {
  if (!overview.several) return give(name);
  chosen = toggled(chosen, name);
  filter.value = "";
  listClasses();
  if (!matchMedia("(hover: none)").matches) filter.focus();
}

function give(label) {
  chooser.close();
  decideAndGoOn([[current, label]]);
}

filter.oninput = listClasses;
filter.onkeydown = (event) => {
  const enter = () => (marked >= 0 ? byId("classes").children[marked].click() : overview.several && !filter.value && give(chosen));
  const action = { ArrowDown: () => mark(marked + 1), ArrowUp: () => mark(marked - 1), Enter: enter, Escape: () => chooser.close() }[event.key];
  if (action && !event.isComposing) {
    event.preventDefault();
    event.stopPropagation();
    action();
  }
};
byId("apply").onclick = () => give(chosen);
byId("cancel").onclick = () => chooser.close();
byId("close").onclick = () => enlarge(false);

