// Run in the explorer's page: what is wrong with its layout, as a list of sentences.
() => {
  const LEAST_FONT = innerWidth < 1280 ? 8 : 9; // pixels
  const SLACK = 1;
  const problems = [];
  const root = document.querySelector("dialog[open]") ?? document.body;

  // A line's box is taller than its letters, so only its middle counts.
  const corners = ({ x, y, width, height }) =>
    [[0, 0.17], [1, 0.17], [1, 0.83], [0, 0.83]].map(
      ([across, down]) => new DOMPoint(x + across * width, y + down * height),
    );
  const bounds = (points) => {
    const [xs, ys] = [points.map((p) => p.x), points.map((p) => p.y)];
    const [left, right] = [Math.min(...xs), Math.max(...xs)];
    return { left, right, top: Math.min(...ys), bottom: Math.max(...ys) };
  };
  const fitsAcross = (a, b) => a.left >= b.left - SLACK && a.right <= b.right + SLACK;
  const fitsDown = (a, b) => a.top >= b.top - SLACK && a.bottom <= b.bottom + SLACK;

  const pieces = [];
  for (const element of root.querySelectorAll("svg text")) {
    const content = element.firstChild?.nodeValue;
    if (!content?.trim() || !element.checkVisibility()) continue;
    const matrix = element.getScreenCTM();
    const points = corners(element.getBBox()).map((point) => point.matrixTransform(matrix));
    pieces.push({ element, content, points });
    const size = parseFloat(getComputedStyle(element).fontSize) * Math.hypot(matrix.a, matrix.b);
    if (size < LEAST_FONT) problems.push(`Text in a picture is ${size.toFixed(1)} px high.`);
  }
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const element = node.parentElement;
    if (!node.nodeValue.trim() || element.closest("svg, select, .unseen") || !element.checkVisibility()) continue;
    const range = new Range();
    range.selectNodeContents(node);
    for (const rect of range.getClientRects()) {
      pieces.push({ element, content: node.nodeValue.slice(0, 40), points: corners(rect) });
    }
  }

  // Text may be scrolled out of sight, but only up or down. Nothing else may cut or spill it.
  for (const piece of pieces) {
    piece.box = bounds(piece.points);
    for (let frame = piece.element; frame; frame = frame.parentElement) {
      const { overflowY } = getComputedStyle(frame);
      if (overflowY === "visible" && !frame.matches("button, main, html, #card, #pipeline")) continue;
      const rect = frame.getBoundingClientRect();
      const scrolls = overflowY === "auto";
      const isWhole = fitsAcross(piece.box, rect) && (scrolls || fitsDown(piece.box, rect));
      if (!isWhole) {
        problems.push(`“${piece.content}” is cut by ${frame.id || frame.tagName}.`);
      }
      if (!scrolls) continue;
      Object.assign(piece, { scroller: frame, isAway: !fitsDown(piece.box, rect) });
      break;
    }
  }

  // Two rectangles, at any angle, are apart if the direction of some side separates them.
  const isApart = (a, b) =>
    [a, b].some(([p, q, , s]) =>
      [q, s].some((end) => {
        const [dx, dy] = [end.x - p.x, end.y - p.y];
        const [u, v] = [a, b].map((points) => points.map(({ x, y }) => (x * dx + y * dy) / Math.hypot(dx, dy)));
        return !(Math.max(...u) > Math.min(...v) + 0.5 && Math.max(...v) > Math.min(...u) + 0.5);
      }),
    );
  pieces.sort((a, b) => a.box.top - b.box.top);
  pieces.forEach((a, i) => {
    for (const b of pieces.slice(i + 1)) {
      if (b.box.top > a.box.bottom) break;
      if (a.scroller !== b.scroller && (a.isAway || b.isAway)) continue;
      if (!isApart(a.points, b.points)) problems.push(`“${a.content}” overlaps “${b.content}”.`);
    }
  });

  const [stage, picture] = ["#stage", ".screen svg"].map((name) => document.querySelector(name));
  if (picture && !stage.querySelector(".tall") && !fitsDown(picture.getBoundingClientRect(), stage.getBoundingClientRect())) {
    problems.push("The main picture is not whole without scrolling.");
  }
  return [...new Set(problems)];
};
