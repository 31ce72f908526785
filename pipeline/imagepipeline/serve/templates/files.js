// Takes the files that are chosen or dropped, and works through them one at a time.

const waiting = [];
let isWorking = false;

async function work() {
  const [count, bar] = byId("progress").children;
  isWorking = true;
  for (let done = 0; waiting.length; done++) {
    const total = done + waiting.length, file = waiting.shift();
    count.textContent = `Classifying ${done + 1} of ${total}`;
    Object.assign(bar, { max: total, value: done });
    byId("progress").hidden = false;
    // Asked first, since a server that refuses an upload hangs up before the browser has read why.
    const model = await describe();
    if (model) {
      await classify(file, model);
    } else {
      const left = waiting.splice(0).length + 1;
      say("note", `${left === 1 ? "The file was" : `${left} files were`} not sent.`);
    }
  }
  byId("progress").hidden = true;
  isWorking = false;
}

function take(files) {
  say("note", files.length ? "" : "That folder has no files.");
  for (const file of files) waiting.push(file);
  if (!isWorking) work();
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader(), entries = [];
  const more = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let some = await more(); some.length; some = await more()) entries.push(...some);
  const shown = entries.filter(({ name }) => !name.startsWith(".")).sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(shown.map(filesIn))).flat();
}

async function takeDropped({ items }) {
  const found = [...items].filter(({ kind }) => kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : [item.getAsFile()];
  });
  if (!found.length) return say("note", "That was a link or text, and the server fetches nothing. Save the picture, and drop the file.");
  try {
    take((await Promise.all(found)).flat());
  } catch {
    say("note", "The browser cannot read all of that folder. Drop the pictures themselves.");
  }
}

byId("files").onchange = ({ target }) => { take([...target.files]); target.value = ""; };
byId("progress").querySelector("button").onclick = () => waiting.splice(0);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => { event.preventDefault(); takeDropped(event.dataTransfer); };
