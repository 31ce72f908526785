// Draws the pictures in their groups. `overview` is the server's answer: classes, items and decisions.

let overview;

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// With several labels a text lists them, as in "glass;metal;?paper", where paper is unknown.
const partsOf = (label) => (overview.several ? (label ?? "").split(";") : [label]).filter(Boolean);
const classesIn = (label) => partsOf(label).filter((name) => !(overview.several && name.startsWith("?")));

function listed(names) {
  const parts = names.flatMap((name) => [", ", element("b", {}, named(name))]).slice(1);
  return parts.length ? parts : [element("b", {}, "nothing")];
}

function picture(sha1, size, alt = "") {
  return element("img", { loading: "lazy", alt, src: `?${new URLSearchParams({ get: "picture", sha1, size })}` });
}

// Returns the classes that the suggestion would take away and give.
function dispute({ label, suggested }) {
  const [has, seen] = [label, suggested].map(classesIn);
  if (!suggested) return [has, []];
  return [has.filter((name) => !seen.includes(name)), seen.filter((name) => !has.includes(name))];
}

function titleOf(item) {
  const [lost, gained] = dispute(item);
  if (!item.label) return item.suggested ? ["Looks like ", ...listed(gained)] : ["No label"];
  if (!item.suggested) return ["Labelled ", ...listed(lost)];
  if (!lost.length) return ["Also looks like ", ...listed(gained)];
  return ["Labelled ", ...listed(lost), ...(gained.length ? [", looks like ", ...listed(gained)] : [", and does not look it"])];
}

function examplesFor(item, size) {
  const [lost, gained] = dispute(item);
  const rows = [...lost.map((name) => ["label", name]), ...gained.map((name) => ["suggestion", name])];
  return rows.filter(([, name]) => overview.classes.get(name)?.length).slice(0, 4).map(([role, name]) => {
    const pictures = overview.classes.get(name).map((sha1) => picture(sha1, size, `An example of ${name}`));
    const title = [element("b", {}, named(name)), element("span", { className: "quiet" }, `, the ${role}`)];
    return element("div", { className: "examples" }, ...title, element("div", {}, ...pictures));
  });
}

function captionOf(item) {
  const line = (verb, label) => (label ? [element("div", {}, element("span", {}, `${verb} `), ...listed(classesIn(label)))] : []);
  const labels = overview.several ? [...line("labelled", item.label), ...line("looks like", item.suggested)] : [];
  return [...labels, element("small", {}, named(item.key))];
}

function cardOf(item) {
  const image = picture(item.sha1, "grid", item.key);
  image.onerror = () => ask(new URL(image.src).searchParams).catch((error) => {
    item.card.append(element("p", { className: "problem upset" }, error.message));
  });
  item.card = element("figure", { className: "card" }, image, element("figcaption", {}, ...captionOf(item)));
  item.card.onclick = () => (item === current ? enlarge() : select(item));
  return item.card;
}

function groupOf(items) {
  const [first] = items;
  const all = (title, field) => (items.length > 1 && first[field] && first.reason !== "earlier"
    ? [element("button", { onclick: () => settle(items, field) }, title)]
    : []);
  for (const item of items) item.group = items;
  return element(
    "div",
    { className: "group" },
    element("header", {}, element("h3", {}, ...titleOf(first)), ...all("Keep the rest", "label"), ...all("Accept the rest", "suggested")),
    element("aside", {}, ...examplesFor(first, "small")),
    element("div", { className: "cards" }, ...items.map(cardOf)),
  );
}

// Fills a section, and returns its items in the order shown. A group comes where its strongest case did.
function fill(section) {
  const groups = new Map();
  for (const item of overview.items.filter(({ reason }) => reason === section.dataset.reason)) {
    const key = JSON.stringify([dispute(item), !item.label, !item.suggested]);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  section.append(...[...groups.values()].map(groupOf));
  return [...groups.values()].flat();
}

function wordsFor(item, decision) {
  if (decision === DROPPED) return ["upset", "Dropped"];
  return decision === item.label ? ["quiet", "Kept"] : ["good", "Now ", ...listed(classesIn(decision))];
}

function stamp(item, decision) {
  if (decision === (item.stamped ?? null)) return;
  item.stamped = decision;
  item.card.querySelector(".decision")?.remove();
  if (decision === null) return;
  const [tone, ...words] = wordsFor(item, decision);
  const undoButton = element("button", {}, "Undo");
  undoButton.onclick = (event) => {
    event.stopPropagation();
    decide([[item, null]]);
    select(item);
  };
  item.card.append(element("div", { className: `decision ${tone}` }, element("span", {}, ...words), undoButton));
}

