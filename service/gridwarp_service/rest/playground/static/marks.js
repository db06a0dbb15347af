// What is drawn over a picture: labels, points and boxes, and four corners that can be dragged.
//
// It all lies in the stage's `.marks`, which zoom.js keeps exactly over the picture.

import { $, element, svg } from "./dom.js";
import { isRow } from "./values.js";
import { ARROWS, clamp, paint, placeOn } from "./zoom.js";

const CORNERS = ["top left", "top right", "bottom right", "bottom left"];
const PIXELS_WITH_SHIFT = 10;

/** `labels` is a view. `points` and `boxes` are rows for all of the view's tiles, or for each. */
export function showMarks(panel, view, { labels, points, boxes, corners } = {}) {
  const marks = $(".marks", panel);
  marks.hidden = !view?.tiles;
  if (marks.hidden) return;
  paint($("canvas", marks), labels?.picture);
  const { width, height } = view.tensor;
  const drawTile = ({ plane, left, top }) => {
    const rows = (all, length) => {
      const own = Array.isArray(all?.[0]?.[0]) ? all[plane] : all;
      return Array.isArray(own) ? own.filter((row) => isRow(row, length)) : [];
    };
    const dots = rows(points, 2).map(([x, y]) => `M${x + 0.5},${y + 0.5}h0`);
    const frames = rows(boxes, 4).map(([x0, y0, x1, y1]) => `M${x0},${y0}H${x1}V${y1}H${x0}Z`);
    if (corners) frames.push(`M${corners.map(([x, y]) => [x + 0.5, y + 0.5]).join("L")}Z`);
    const paths = Object.entries({ frames, dots }).flatMap(([kind, pieces]) =>
      [`${kind} rim`, kind].map((name) => svg("path", { class: name, d: pieces.join("") })),
    );
    return svg("svg", { x: left, y: top, width, height }, ...paths);
  };
  const drawing = $("svg", marks);
  drawing.setAttribute("viewBox", `0 0 ${view.picture.width} ${view.picture.height}`);
  drawing.replaceChildren(...view.tiles.map(drawTile));
}

/** Put a handle on each corner, or with null on none. `onMove` is given all four after a move. */
export function showCorners(panel, view, corners, onMove) {
  const marks = $(".marks", panel);
  const isShown = Boolean(corners) && view?.tiles?.length === 1;
  panel.classList.toggle("with-corners", isShown);
  if (!isShown) return;
  showMarks(panel, view, { corners });
  // The handles outlast the calls that they start, or a drag would end with the first.
  if (!$(".corner", marks)) marks.append(...CORNERS.map(newHandle));
  const sides = [view.picture.width, view.picture.height];
  marks.querySelectorAll(".corner").forEach((handle, index) => {
    const [left, top] = corners[index].map((at, axis) => `${(100 * (at + 0.5)) / sides[axis]}%`);
    Object.assign(handle.style, { left, top });
    const moveTo = (place) => {
      const inside = place.map((at, axis) => clamp(at, -0.5, sides[axis] - 0.5));
      const moved = corners.with(index, inside.map((at) => Math.round(10 * at) / 10));
      showCorners(panel, view, moved, onMove);
      onMove(moved);
    };
    handle.onpointermove = (event) => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      moveTo(placeOn(marks, event).map((share, axis) => share * sides[axis] - 0.5));
    };
    handle.onkeydown = (event) => {
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      const pixels = event.shiftKey ? PIXELS_WITH_SHIFT : 1;
      moveTo(corners[index].map((at, axis) => at + pixels * ARROWS[event.key][axis]));
    };
  });
}

function newHandle(name) {
  const ariaLabel = `The ${name} corner. Drag it, or use the arrow keys.`;
  const handle = element("button", { className: "corner", ariaLabel });
  handle.addEventListener("pointerdown", ({ pointerId }) => handle.setPointerCapture(pointerId));
  // The stage would pan, or move its probe.
  for (const type of ["pointerdown", "keydown"]) {
    handle.addEventListener(type, (event) => event.stopPropagation());
  }
  return handle;
}
