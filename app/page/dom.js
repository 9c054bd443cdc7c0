// Elements are built from nodes and strings, never from markup, so a user's text stays text.

export const byId = (id) => document.getElementById(id);

/** An element with these properties. Children that are null, undefined or false are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export function showError(error) {
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
}

/** An event handler that shows its failure below the form. */
export function reporting(handler) {
  return async (...args) => {
    showError(null);
    try {
      await handler(...args);
    } catch (error) {
      showError(error);
    }
  };
}
