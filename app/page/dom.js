// Elements are built from nodes and strings, never from markup, so a user's text stays text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** An element with these properties. Children that are null, undefined or false are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const problem = (text) => element("p", { className: "problem", role: "alert" }, text);

export function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => cell !== undefined && element(tag, {}, String(cell))));
  return element("div", { className: "scroll", tabIndex: 0 }, element("table", {}, line("th", headings), rows.map((row) => line("td", row))));
}

const keys = new WeakMap();

/**
 * Fill a node with `build()`, unless it already shows what `key` stands for, so that polling loses no click.
 * The focus goes to the new element with its id, or else to the card.
 */
export function render(node, key = null, build = () => []) {
  const text = JSON.stringify(key);
  if (keys.get(node) === text) return;
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...present([build()]));
  keys.set(node, text);
  if (focused) (byId(focused.id) ?? Object.assign(node.closest(".card"), { tabIndex: -1 })).focus({ preventScroll: true });
}

/** Whether the dialog was closed with its button of the value "yes". */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function save(name, content) {
  const href = URL.createObjectURL(content instanceof Blob ? content : new Blob([JSON.stringify(content)]));
  element("a", { download: name, href }).click();
  URL.revokeObjectURL(href);
}
