// What the browser keeps between visits. Where it forbids that, as in some frames, it lasts for one.

/** @type {Map<string, string>} */
const unsaved = new Map();

/** @param {string} name */
export function stored(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`glassformer-${name}`);
  } catch {
    return null;
  }
}

/** @type {(name: string, value: string) => void} */
export function store(name, value) {
  try {
    localStorage.setItem(`glassformer-${name}`, value);
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}
