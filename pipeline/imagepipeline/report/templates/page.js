// What every page's script starts with. `percent` and `named` write what the templates' filters of those names do.

const byId = (id) => document.getElementById(id);

// Strings go in as text nodes, so no class or file name can become markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;

const named = (text) => element("bdi", {}, ...text.split(/(?<=[_/])/).flatMap((piece) => [piece, element("wbr", {})]).slice(0, -1));

