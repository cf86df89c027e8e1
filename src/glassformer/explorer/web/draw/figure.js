// A titled picture that can be saved as SVG or PNG.

import { button, html, svg } from "../dom.js";
import { wrap } from "../format.js";
import { text, WIDTH } from "./shapes.js";

const PAINT = [
  "fill",
  "stroke",
  "stroke-width",
  "stroke-linecap",
  "stroke-dasharray",
  "image-rendering",
];
const TYPE = ["font-family", "font-size", "font-weight", "paint-order"];
const [MARGIN, LINE] = [20, 20];

/**
 * @typedef {object} Frame
 * @property {string} title
 * @property {number} height
 * @property {number} [width]
 * @property {string | false} [note] What is needed to read it, which is saved with it.
 * @property {string | false} [hint] What can be done with it on the page.
 */

/**
 * @param {Frame} frame
 * @param {import("../dom.js").Child[]} marks
 */
export function figure(frame, ...marks) {
  const { title, height, width = WIDTH, note, hint } = frame;
  const name = title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  /** @type {(kind: string, make: (source: Blob) => Promise<Blob>) => HTMLElement} */
  function saver(kind, make) {
    /** @param {{currentTarget: Element}} event */
    async function click({ currentTarget }) {
      const picture = currentTarget.closest("figure")?.querySelector("svg");
      if (picture) save(await make(standalone(picture, frame)), `${name}.${kind.toLowerCase()}`);
    }
    return button({ "aria-label": `Save as ${kind}`, "data-key": `${name} ${kind}`, click }, kind);
  }
  return html(
    "figure",
    { class: width > WIDTH ? "wide" : width < WIDTH && "narrow" },
    html(
      "figcaption",
      {},
      html("strong", {}, title),
      saver("SVG", async (file) => file),
      saver("PNG", rasterize),
    ),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": title }, ...marks),
    (note || hint) && html("p", {}, [note, hint].filter(Boolean).join(" ")),
  );
}

/**
 * A copy with its title, its note and the stylesheet's effects written in, on the page's background.
 * @param {SVGSVGElement} picture
 * @param {Frame} frame
 */
function standalone(picture, { title, note, height, width = WIDTH }) {
  const titles = wrap(title, Math.floor(width / 10.5));
  const notes = note ? wrap(note, Math.floor(width / 7.4)) : [];
  const [above, below] = [LINE * titles.length + 8, LINE * notes.length];
  const words = [
    ...titles.map((line, i) => text(0, LINE * (i + 0.5) - above, line, "bold")),
    ...notes.map((line, i) => text(0, height + LINE * (i + 0.8), line, "small quiet")),
  ];
  picture.append(...words); // for as long as it takes to read their styles
  const copy = /** @type {SVGSVGElement} */ (picture.cloneNode(true));
  const copies = copy.querySelectorAll("*");
  picture.querySelectorAll("*").forEach((mark, index) => {
    const style = getComputedStyle(mark);
    for (const name of mark.tagName === "text" ? [...PAINT, ...TYPE] : PAINT) {
      copies[index].setAttribute(name, style.getPropertyValue(name));
    }
    if (style.textDecorationLine !== "none") {
      copies[index].setAttribute("text-decoration", style.textDecorationLine);
    }
  });
  for (const mark of words) mark.remove();
  const frame = {
    x: -MARGIN,
    y: -MARGIN - above,
    width: width + 2 * MARGIN,
    height: above + height + below + 2 * MARGIN,
  };
  const fill = getComputedStyle(picture.closest("main") ?? picture).backgroundColor;
  copy.prepend(svg("rect", { ...frame, fill }));
  copy.setAttribute("viewBox", Object.values(frame).join(" "));
  copy.setAttribute("width", String(frame.width));
  copy.setAttribute("height", String(frame.height));
  return new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" });
}

/**
 * @param {Blob} source
 * @returns {Promise<Blob>}
 */
async function rasterize(source) {
  const image = html("img", { src: URL.createObjectURL(source) });
  await image.decode();
  const canvas = new OffscreenCanvas(2.5 * image.width, 2.5 * image.height);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return canvas.convertToBlob();
}

/**
 * @param {Blob} file
 * @param {string} name
 */
export function save(file, name) {
  const href = URL.createObjectURL(file);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
