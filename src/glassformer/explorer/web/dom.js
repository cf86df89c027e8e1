// Builds elements, and brings the page up to date with them.
// Strings become text nodes, so nothing that a user types is ever markup.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes
 * @typedef {Node | string | false | null | undefined} Leaf
 * @typedef {Leaf | Children} Child
 * @typedef {Child[]} Children
 */

/** @type {WeakMap<EventTarget, Record<string, (event: any) => void>>} */
const listeners = new WeakMap();

/** @param {Event} event */
const dispatch = (event) =>
  event.currentTarget && listeners.get(event.currentTarget)?.[event.type]?.(event);

/**
 * `show` may hand these to an element already on the page, so they find theirs by `currentTarget`.
 * @type {(element: Element, handlers: Record<string, (event: any) => void>) => void}
 */
export function listen(element, handlers) {
  listeners.set(element, { ...listeners.get(element), ...handlers });
  for (const name of Object.keys(handlers)) element.addEventListener(name, dispatch);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of that name.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") listen(element, { [name]: value });
    else if (value != null && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else if (child) element.append(child);
  }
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
 * Gives an element this content, keeping the nodes it can, so that a drag or an open list survives.
 * The keyboard's focus stays on whatever has the same `data-key`, or else goes to the stage.
 * @param {string} id
 * @param {Child[]} children
 */
export function show(id, ...children) {
  const [element, active] = [byId(id), document.activeElement];
  const key = element.contains(active) && active?.getAttribute("data-key");
  updateChildren(element, html("div", {}, ...children));
  if (!key) return;
  const heir = element.querySelector(`[data-key="${CSS.escape(key)}"]:not(:disabled)`);
  /** @type {HTMLElement} */ (heir ?? byId("stage")).focus({ preventScroll: true });
}

/** @type {(old: Element, fresh: Element) => void} */
function updateChildren(old, fresh) {
  const [present, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  for (const node of present.slice(wanted.length)) node.remove();
  wanted.forEach((node, i) => {
    const twin = present[i];
    if (!twin) old.append(node);
    else if (twin.nodeName !== node.nodeName) twin.replaceWith(node);
    else if (twin instanceof Element) update(twin, /** @type {Element} */ (node));
    else if (twin.nodeValue !== node.nodeValue) twin.nodeValue = node.nodeValue;
  });
}

/** @type {(old: Element, fresh: Element) => void} */
function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's security policy allows no style attribute to be set as such.
    if (name === "style") /** @type {HTMLElement} */ (old).style.cssText = value;
    else old.setAttribute(name, value);
    if (name === "value" && old instanceof HTMLInputElement) old.value = value;
  }
  if (old instanceof HTMLInputElement) old.checked = fresh.hasAttribute("checked");
  listeners.delete(old);
  listen(old, listeners.get(fresh) ?? {});
  const chosen = fresh instanceof HTMLSelectElement && fresh.value;
  updateChildren(old, fresh);
  if (old instanceof HTMLSelectElement && old.value !== chosen) old.value = String(chosen);
}

let pressing = Promise.resolve();

document.addEventListener("pointerdown", ({ target, button }) => {
  if (button || !(target instanceof Element) || !target.closest("button, [role=button]")) return;
  pressing = new Promise((release) => {
    // A click follows its pointerup in the same task. The limit is for a release that never comes.
    document.addEventListener("pointerup", () => setTimeout(release), { once: true });
    setTimeout(release, 1000);
  });
});

/** Waits out a click, so that it lands on what it began on. */
export const whileNotPressing = () => pressing;

/** @param {number} count */
export const range = (count) => [...Array(count).keys()];
