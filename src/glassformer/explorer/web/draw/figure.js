// A titled picture that can be saved as SVG or PNG.

import { button, html, svg } from "../dom.js";
import { WIDTH } from "./shapes.js";

const PAINT = ["fill", "stroke", "stroke-linecap", "image-rendering"];
const TYPE = ["font-family", "font-size", "font-weight"];
const MARGIN = 20;

/**
 * @param {{title: string, height: number, note?: string | false}} frame
 * @param {import("../dom.js").Child[]} marks
 */
export function figure({ title, height, note }, ...marks) {
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, "aria-label": title }, ...marks);
  const name = title.toLowerCase().replace(/[^a-z0-9]+/g, "-");
  /** @type {(kind: string, make: (source: Blob) => Promise<Blob>) => HTMLElement} */
  const saver = (kind, make) =>
    button(
      {
        "aria-label": `Save as ${kind}`,
        click: async () =>
          save(await make(standalone(picture, height)), `${name}.${kind.toLowerCase()}`),
      },
      kind,
    );
  return html(
    "figure",
    {},
    html(
      "figcaption",
      {},
      html("strong", {}, title),
      saver("SVG", async (file) => file),
      saver("PNG", rasterize),
    ),
    picture,
    note && html("p", {}, note),
  );
}

/**
 * A copy with the stylesheet's effects written into it, on the page's background.
 * @param {SVGSVGElement} picture
 * @param {number} height
 */
function standalone(picture, height) {
  const copy = /** @type {SVGSVGElement} */ (picture.cloneNode(true));
  const copies = copy.querySelectorAll("*");
  picture.querySelectorAll("*").forEach((mark, index) => {
    const style = getComputedStyle(mark);
    for (const name of mark.tagName === "text" ? [...PAINT, ...TYPE] : PAINT) {
      copies[index].setAttribute(name, style.getPropertyValue(name));
    }
  });
  const frame = { x: -MARGIN, y: -MARGIN, width: WIDTH + 2 * MARGIN, height: height + 2 * MARGIN };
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
function save(file, name) {
  const href = URL.createObjectURL(file);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
