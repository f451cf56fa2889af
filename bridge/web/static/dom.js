// Builds elements, and updates the page to match them. A string only ever becomes a text node.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
// Control characters, those that have no width, and those that reverse the text after them.
const UNREADABLE = /(?![\t\n\r])[\p{Cc}\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]/gu;

export const h = (tag, ...rest) => fill(document.createElement(tag), ...rest);
export const svg = (tag, ...rest) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

const present = (value) => value !== null && value !== undefined && value !== false;
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
const readable = (child) => (typeof child === "string" ? child.replace(UNREADABLE, escaped) : child);

function fill(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(present).map(readable));
  return element;
}

// Hands a file to the browser's downloads. A plain link to it could not carry the token.
export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// Changes only what differs, so focus, scrolling and typed text stay. `data-key` tells siblings apart.
export function patch(parent, wanted) {
  const before = byKey(parent), after = byKey(wanted);
  for (const [key, node] of before) {
    if (!after.has(key)) node.remove();
  }
  let next = parent.firstChild;
  for (const [key, fresh] of after) {
    const node = before.get(key) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling; // moving it would drop the focus
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = fresh[name];
  patch(node, fresh);
}

function byKey(parent) {
  const seen = {};
  const keyOf = (node) => node.dataset?.key ?? (seen[node.nodeName] = (seen[node.nodeName] ?? 0) + 1);
  return new Map([...parent.childNodes].map((node) => [`${node.nodeName} ${keyOf(node)}`, node]));
}
