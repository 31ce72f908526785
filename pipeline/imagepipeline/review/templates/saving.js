// Keeps the page's decisions and the store's in step. A decision is a label, DROPPED, or null for none.
// An action waits in the outbox until the server has stored it, so a reload or a restart loses nothing.

const DROPPED = "";
const RETRY_MS = 2000;
const model = byId("review").dataset.name;
const outboxKey = `imagepipeline review ${model}`;
const outbox = JSON.parse(sessionStorage.getItem(outboxKey)) ?? [];
let stored = {};
let trouble = null;
let isSyncing = false;

// Throws the server's own message, if it has one.
async function ask(query, options) {
  const reply = await fetch(`?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("The review's server does not answer. Start it again.");
  });
  const answer = await reply.json().catch(() => ({}));
  if (!reply.ok) {
    const other = reply.status === 401 ? "Log in again, in another tab." : `The server answered ${reply.status}.`;
    throw Object.assign(new Error(answer.error ?? other), { isFinal: reply.status === 422 });
  }
  return answer;
}

// Returns the decisions by id, the oldest first, as they will be once the outbox is empty.
function decisions() {
  const all = new Map(Object.entries(stored));
  for (const { id, after } of outbox.flat()) {
    all.delete(id);
    if (after !== null) all.set(id, after);
  }
  return all;
}

function send(changes) {
  outbox.push(changes);
  sessionStorage.setItem(outboxKey, JSON.stringify(outbox));
  repaint();
  sync();
}

// Sends one action at a time, in order. With none to send, it asks what other tabs have decided.
async function sync() {
  if (isSyncing) return;
  isSyncing = true;
  do {
    const [changes = []] = outbox;
    try {
      const body = JSON.stringify({ name: model, changes });
      const answer = await ask({}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      stored = answer.decisions;
      if (answer.refused.length) tell("That was decided in another tab, or by somebody else. Their decision stands, and is shown now.");
    } catch (error) {
      if (!error.isFinal) {
        trouble = error.message;
        repaint();
        await new Promise((wake) => setTimeout(wake, RETRY_MS));
        continue;
      }
      tell(`That decision was not saved. ${error.message}`);
    }
    trouble = null;
    if (changes.length) outbox.shift();
    sessionStorage.setItem(outboxKey, JSON.stringify(outbox));
    repaint();
  } while (outbox.length || trouble);
  isSyncing = false;
}

addEventListener("beforeunload", (event) => trouble && outbox.length && event.preventDefault());

