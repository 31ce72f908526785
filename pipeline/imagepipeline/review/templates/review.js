// The cursor, the actions and their keys.

const POLL_MS = 10000;
const footer = document.querySelector("footer");
const sections = [...document.querySelectorAll("section")];
const done = []; // This tab's actions, for undoing them.
let items = [];
let current = null;
let news = null;

const isOpen = (item) => item.stamped == null;
const isShown = (item) => item.reason !== "earlier" || byId("earlier").open;

function tell(message) {
  news = message;
  repaint();
}

function repaint() {
  const all = decisions();
  for (const item of items) stamp(item, all.get(item.id) ?? null);
  for (const section of sections) {
    const left = items.filter((item) => item.reason === section.dataset.reason && isOpen(item));
    section.counter.textContent = left.length ? left.length.toLocaleString("en") : "✓";
  }
  const left = items.filter((item) => item.reason !== "earlier" && isOpen(item)).length;
  const saving = trouble ? `${counted(outbox.length, "action")} not saved` : "Saving";
  byId("status").textContent = `${left.toLocaleString("en")} left · ${outbox.length ? saving : "All saved"}`;

  const finished = all.size ? "Nothing is waiting. The model's next run uses these decisions." : "Nothing is waiting.";
  const [tone, text] = trouble
    ? ["upset", `${trouble}${outbox.length ? " Keep this page open: it will save your decisions then." : ""}`]
    : news ? ["wary", news] : ["good", left ? "" : finished];
  if (byId("message").textContent !== text) {
    Object.assign(byId("message"), { className: `notice ${tone}`, textContent: text, hidden: !text });
  }
  const able = { keep: current?.label, accept: current?.suggested, undo: done.length || items.some((item) => !isOpen(item)) };
  for (const button of byId("actions").querySelectorAll("button")) {
    button.disabled = !(button.id in able ? able[button.id] : current);
  }
}

function select(item, scroll = true) {
  if (!item) return;
  current?.card.removeAttribute("aria-current");
  current = item;
  item.card.ariaCurrent = "true";
  if (scroll) item.card.scrollIntoView({ block: "nearest" });
  repaint();
  enlarge(!zoom.hidden);
}

function isInView(item) {
  const { top, bottom } = item.card.getBoundingClientRect();
  return isShown(item) && top + bottom > 0 && (top + bottom) / 2 < footer.offsetTop;
}

// The cursor stays on the screen, unless a dialog is showing its picture.
function followScrolling() {
  if (current && zoom.hidden && !chooser.open && !isInView(current)) select(items.find(isInView), false);
}

// Takes pairs of an item and its new decision.
function decide(pairs) {
  const changes = pairs.map(([item, after]) => ({ id: item.id, before: item.stamped ?? null, after }));
  news = null;
  done.push(changes);
  send(changes);
}

function decideAndGoOn(pairs) {
  if (!pairs.length) return;
  decide(pairs);
  const at = items.indexOf(pairs.at(-1)[0]);
  const next = [...items.slice(at), ...items.slice(0, at)].find((item) => isOpen(item) && item.reason !== "earlier");
  select(next ?? current, Boolean(next));
}

function settle(group, field) {
  decideAndGoOn(group.filter((item) => isOpen(item) && item[field]).map((item) => [item, item[field]]));
}

// After a reload the tab has no actions of its own, and takes back the newest decision that it shows.
function undo() {
  const [id, after] = [...decisions()].findLast(([id]) => items.some((item) => item.id === id && isShown(item))) ?? [];
  const changes = done.pop() ?? (id && [{ id, before: null, after }]);
  if (!changes) return;
  news = null;
  send(changes.map(({ id, before, after }) => ({ id, before: after, after: before })));
  select(items.find((item) => item.id === changes[0].id));
}

function move(steps) {
  const shown = items.filter(isShown);
  select(shown[shown.indexOf(current) + steps]);
}

// Goes to the picture in the next or the previous row that is nearest to this one.
function moveByRow(direction) {
  if (!zoom.hidden) return move(direction);
  const here = current.card.getBoundingClientRect();
  const distance = (item) => {
    const { top, left } = item.card.getBoundingClientRect();
    return (top - here.top) * direction > 1 ? Math.abs(top - here.top) * innerWidth + Math.abs(left - here.left) : Infinity;
  };
  const nearest = items.filter(isShown).reduce((best, item) => (distance(item) < distance(best) ? item : best), current);
  select(nearest);
}

// Nothing is decided about a picture that is out of sight: the first press brings it back.
const onCurrent = (action) => () => current && (zoom.hidden && !isInView(current) ? select(current) : action(current));

const actions = {
  keep: onCurrent((item) => item.label && decideAndGoOn([[item, item.label]])),
  accept: onCurrent((item) => item.suggested && decideAndGoOn([[item, item.suggested]])),
  choose: onCurrent(openChooser),
  drop: onCurrent((item) => decideAndGoOn([[item, DROPPED]])),
  undo,
  enlarge: () => enlarge(),
};
const keys = {
  k: actions.keep, a: actions.accept, c: actions.choose, d: actions.drop, u: undo, z: actions.enlarge,
  K: onCurrent((item) => settle(item.group, "label")),
  A: onCurrent((item) => settle(item.group, "suggested")),
  ArrowRight: () => move(1), ArrowLeft: () => move(-1),
  ArrowDown: () => current && moveByRow(1), ArrowUp: () => current && moveByRow(-1),
  Escape: () => enlarge(false),
};

function offerDigits(names) {
  names.forEach((name, at) => {
    keys[at + 1] = onCurrent((item) => {
      if (!overview.several) return decideAndGoOn([[item, name]]);
      decide([[item, toggled(labelSoFar(item), name)]]);
      select(item);
    });
    byId("digits").append(element("button", { onclick: keys[at + 1] }, element("kbd", {}, at + 1), " ", named(name)));
  });
}

function onKey(event) {
  // Caps Lock must not turn a key into that for a whole group.
  const key = event.key.length > 1 ? event.key : event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
  if (chooser.open || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, key)) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) keys[key]();
}

function start(answer) {
  overview = { ...answer, classes: new Map(answer.classes) };
  stored = answer.decisions;
  for (const section of sections) {
    const own = fill(section);
    items = items.concat(own);
    section.hidden = !own.length;
    section.counter = element("b", {});
    const link = element("a", { href: `#${section.id}`, hidden: !own.length }, `${section.firstElementChild.textContent} `, section.counter);
    link.onclick = () => select(own.find(isOpen) ?? own[0], false);
    byId("reasons").append(link);
  }
  const earlier = overview.items.filter((item) => item.reason === "earlier");
  byId("earlier").hidden = !earlier.length;
  byId("earlier").firstElementChild.textContent = counted(earlier.length, "earlier decision");
  byId("earlier").addEventListener("toggle", () => {
    items = items.concat(fill(byId("earlier")));
    select(current ?? items[0], false);
  }, { once: true });

  if (overview.classes.size <= 9) offerDigits([...overview.classes.keys()]);
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  addEventListener("keydown", onKey);
  addEventListener("scroll", followScrolling);
  addEventListener("focus", sync);
  setInterval(() => document.hidden || sync(), POLL_MS);
  repaint();
  fitBar();
  select(items.find(isOpen) ?? items[0]);
  focus(); // Airflow's frame gets no keys until it has the focus.
  if (outbox.length) sync();
}

const fitBar = () => document.documentElement.style.setProperty("--bar", `${footer.offsetHeight}px`);
new ResizeObserver(fitBar).observe(footer);
history.scrollRestoration = "manual";
ask({ get: "overview" }).then(start, (error) => {
  Object.assign(byId("message"), { className: "notice upset", textContent: error.message, hidden: false });
  byId("status").textContent = "";
});
