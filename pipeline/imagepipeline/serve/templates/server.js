// Talks to the server, and keeps the top of the page true: the version, and whatever stands in the way.

const POLL_MS = 3000, PATIENCE_MS = 20000;
const UNREACHABLE = "The server does not answer. Check that it is still running.";
let token = "";

function say(id, message) {
  byId(id).hidden = !message;
  if (byId(id).textContent !== message) byId(id).textContent = message;
}

function locked() {
  byId("login").hidden = false;
  return new Error(token ? "That token is wrong. Enter the one that the server was started with." : "This server needs its token.");
}

async function ask(path, body) {
  if (/[^ -~]/.test(token)) throw locked(); // No token has such a character, and no header can.
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const options = body ? { method: "POST", body: JSON.stringify(body) } : { signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(path, { headers, ...options }).catch(() => null);
  if (!response) throw new Error(UNREACHABLE);
  if (response.status === 401) throw locked();
  const answer = await response.json().catch(() => null); // A proxy's errors are no JSON.
  if (response.ok && answer) return answer;
  throw new Error(answer?.error ?? `The server, or a proxy before it, answered with status ${response.status}.`);
}

const pathOf = (name) => `v1/models/${encodeURIComponent(name)}`;

// Returns the model's metadata, or null once the page says why it cannot be had.
async function describe() {
  try {
    const model = await ask(pathOf((await ask("v1/models")).models[0]));
    say("name", (document.title = model.name));
    say("about", `Version ${model.version}, with ${model.classes.length} classes, on ${model.runtime}`);
    say("trouble", "");
    byId("stale").hidden = !model.stale;
    byId("login").hidden = true;
    byId("drop").hidden = false;
    return model;
  } catch (error) {
    say("trouble", error.message);
    byId("drop").hidden = true;
    return null;
  }
}

async function follow() {
  if (byId("login").hidden && !document.hidden) await describe();
  setTimeout(follow, POLL_MS);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  say("trouble", "");
  say("note", "");
  byId("token").select();
  describe();
};
follow();

