// One zoom, and one probed pixel, for all the pictures on the page.
//
// Places are fractions of a picture's sides, so pictures of different sizes stay in step.

import { $ } from "./dom.js";

const MAX_ZOOM = 256;
const WHEEL_PER_DOUBLING = 120;
export const ARROWS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

const views = new WeakMap();
let [zoom, centre, probe] = [1, [0.5, 0.5], null];

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sizeOf = ({ width, height }) => [width, height];
const stageOf = (canvas) => canvas.closest(".stage").getBoundingClientRect();
const pixelOf = (canvas, place) => sizeOf(canvas).map((side, i) => Math.floor(place[i] * side));

/** Where the pointer is, as fractions of an element's sides. */
export function placeOn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

export function draw(canvas, view) {
  views.set(canvas, view);
  paint(canvas, view?.picture);
  refresh();
}

export function paint(canvas, picture) {
  canvas.hidden = !picture;
  if (!picture) return;
  [canvas.width, canvas.height] = sizeOf(picture);
  const pen = canvas.getContext("2d");
  if (picture instanceof ImageData) pen.putImageData(picture, 0, 0);
  else pen.drawImage(picture, 0, 0);
}

export function resetZoom() {
  [zoom, centre, probe] = [1, [0.5, 0.5], null];
  refresh();
}

/** The place `around` stays where it is on the screen. */
export function zoomBy(factor, around = centre) {
  const next = clamp(zoom * factor, 1, MAX_ZOOM);
  centre = centre.map((middle, i) => around[i] + ((middle - around[i]) * zoom) / next);
  zoom = next;
  refresh();
}

/** Let the pointer and the keyboard zoom, pan and probe on this stage. */
export function makeZoomable(stage) {
  const canvas = $("canvas", stage);
  const placeOf = (event) => placeOn(canvas, event);
  const on = (type, handle) =>
    stage.addEventListener(type, (event) => canvas.hidden || handle(event), { passive: false });
  let grabbed = null;
  const point = (event) => {
    const place = placeOf(event);
    if (grabbed) centre = centre.map((middle, i) => middle + grabbed[i] - place[i]);
    else if (place.every((share) => share >= 0 && share < 1)) probe = place;
    refresh();
  };
  on("pointermove", point);
  on("pointerdown", (event) => {
    point(event);
    if (zoom > 1) grabbed = placeOf(event);
    stage.setPointerCapture(event.pointerId);
  });
  stage.addEventListener("lostpointercapture", () => (grabbed = null));
  on("dblclick", (event) => zoomBy(2, placeOf(event)));
  on("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // A bare wheel scrolls the page.
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / WHEEL_PER_DOUBLING), placeOf(event));
  });
  on("keydown", (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    step(canvas, ARROWS[event.key]);
  });
  new ResizeObserver(refresh).observe(stage);
}

function step(canvas, direction) {
  const pixel = pixelOf(canvas, probe ?? centre);
  probe = sizeOf(canvas).map((n, i) => (clamp(pixel[i] + direction[i], 0, n - 1) + 0.5) / n);
  centre = probe;
  refresh();
}

function refresh() {
  centre = centre.map((middle) => clamp(middle, 0.5 / zoom, 1 - 0.5 / zoom));
  document.body.classList.toggle("zoomed", zoom > 1);
  $("#zoom-reset").textContent = `${Number(zoom.toFixed(1))}×`;
  for (const canvas of document.querySelectorAll(".stage > canvas, #before canvas")) place(canvas);
  for (const figure of document.querySelectorAll("figure")) showProbe(figure);
}

function place(canvas) {
  const room = sizeOf(stageOf(canvas));
  const scale = zoom * Math.min(...sizeOf(canvas).map((side, i) => room[i] / side));
  const [x, y] = sizeOf(canvas).map((side, i) => room[i] / 2 - centre[i] * side * scale);
  canvas.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  canvas.style.imageRendering = scale >= 2 ? "pixelated" : "auto";
  const marks = $(":scope > .marks", canvas.parentElement);
  const box = { left: x, top: y, width: canvas.width * scale, height: canvas.height * scale };
  for (const [side, pixels] of Object.entries(box)) marks?.style.setProperty(side, `${pixels}px`);
}

function showProbe(figure) {
  const [canvas, marker] = [$("canvas", figure), $(".marker", figure)];
  marker.hidden = canvas.hidden || !probe;
  const pixel = marker.hidden ? null : pixelOf(canvas, probe);
  $("output", figure).textContent = pixel ? views.get(canvas).describe(...pixel) : "";
  if (!pixel) return;
  const [picture, stage] = [canvas.getBoundingClientRect(), stageOf(canvas)];
  const side = picture.width / canvas.width;
  marker.style.left = `${picture.left - stage.left + pixel[0] * side}px`;
  marker.style.top = `${picture.top - stage.top + pixel[1] * side}px`;
  marker.style.width = marker.style.height = `${side}px`;
}
