// Builds elements. Strings become text nodes, so nothing that a user types is ever markup.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes
 * @typedef {Node | string | false | null | undefined} Leaf
 * @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child
 */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of that name.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children.flat(3)) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(attributes: Attributes, ...children: Child[]) => HTMLButtonElement} */
export const button = (attributes, ...children) =>
  html("button", { type: "button", ...attributes }, ...children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Replaces an element's content. The keyboard's focus stays on whatever has the same `data-key`.
 * @param {string} id
 * @param {Child[]} children
 */
export function show(id, ...children) {
  const element = byId(id);
  const active = document.activeElement;
  const key = element.contains(active) && active?.getAttribute("data-key");
  element.replaceChildren();
  fill(element, {}, children);
  const heir = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement || heir instanceof SVGElement)
    heir.focus({ preventScroll: true });
}

/** @param {number} count */
export const range = (count) => [...Array(count).keys()];
