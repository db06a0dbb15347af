// Turns files and tensors into views: a `picture`, a `caption`, and `describe(x, y)` for a pixel.
// The server reads more formats than a browser does, so it decodes files for the page as well.

import { readFlo, readSafetensors } from "./tensors.js";

export const AS_TENSORS = { format: "safetensors", mask: "true" };
const READING_OPTIONS = {
  image: ["layout", "image_key", "exif_orientation"],
  field: ["disparity", "field_key", "vector_axis", "vector_order", "field_nodata"],
};
const MAX_PLANES = 12;
const MAX_TEXT_BYTES = 4096;
const GAP = 4;
// Class n has colour n, round and round. Class 0 is left clear.
const CLASS_COLOURS = [
  [0, 200, 190], [255, 60, 60], [40, 220, 70], [60, 110, 255], [255, 225, 0], [235, 70, 235],
  [255, 140, 0], [140, 80, 255], [170, 240, 110], [255, 170, 200], [150, 100, 50],
];

const remembered = new WeakMap();

export const notDrawn = (error) => ({ error, text: `Not drawn. ${error.message}` });

/** A view of a part's file, if it has one. Where that cannot be drawn, it has the `error`. */
export async function viewPart(post, { name, kind }, file, options) {
  if (!file) return undefined;
  const isRead = ([option]) =>
    READING_OPTIONS[kind]?.includes(option) && (option !== "image_key" || name === "image");
  const reading = Object.fromEntries(Object.entries(options).filter(isRead));
  const key = JSON.stringify([name, reading]);
  if (remembered.get(file)?.key === key) return remembered.get(file).view;
  const viewer = { image: name === "labels" ? viewLabelsFile : viewImage, field: viewField }[kind];
  try {
    const view = await (viewer ? viewer(post, file, reading) : viewText(file));
    remembered.set(file, { key, view });
    return view;
  } catch (error) {
    return notDrawn(error);
  }
}

/** An image's values, unchanged. A picture's also come with its `white` and `hasAlpha`. */
export async function decode(post, image, options = {}) {
  const unchanged = { image, ...options, scale: "1", premultiply: "false", ...AS_TENSORS };
  const { content } = await post("resize", unchanged, { Prefer: "picture-note" });
  return readSafetensors(content, options.layout).image;
}

const viewImage = async (...request) => viewTensor(await decode(...request));

const viewLabelsFile = async (post, file, options) =>
  viewLabels(await decode(post, file, { ...options, mode: "nearest" }));

export async function viewField(post, flow, options = {}) {
  const [drawn, converted] = await Promise.all([
    post("flow-view", { flow, ...options }),
    post("flow-resize", { flow, ...options, format: "flo" }).catch(() => null),
  ]);
  const picture = await createImageBitmap(new Blob([drawn.content]));
  const { width, height } = picture;
  const { flow: tensor, mask } = converted ? readFlo(converted.content) : {};
  const describe = (x, y) => (tensor ? pixelText(tensor, 0, x, y) : "");
  return { picture, mask, describe, caption: `${width}×${height} vectors` };
}

async function viewText(file) {
  const text = await file.slice(0, MAX_TEXT_BYTES).text();
  return { text: text.includes("\0") ? "This file is not text." : text };
}

export function viewMask(mask) {
  const share = mask.values.reduce((sum, value) => sum + value, 0) / mask.values.length;
  return { ...viewTensor(mask, [0, 1]), caption: `${(100 * share).toFixed(1)}% true` };
}

/** Classes in false colour. Floats, such as depth, are no classes. */
export function viewLabels(tensor) {
  const { dtype, channels, at } = tensor;
  if (/^(fp|bf)/.test(dtype)) return viewTensor(tensor);
  const view = viewTiles(tensor, (data, to, pixel) => {
    let label = 0;
    for (let i = 0; i < channels; i++) label += (i + 1) * Math.abs(at(pixel, i));
    if (!label) return;
    data.set(CLASS_COLOURS[label % CLASS_COLOURS.length], to);
    data[to + 3] = 255;
  });
  return { ...view, caption: `${view.caption}, in false colour` };
}

/** A picture is drawn on its own scale, as in a viewer. Other values are stretched to `range`. */
export function viewTensor(tensor, range) {
  const { channels, at, white: ownWhite, hasAlpha = channels === 2 || channels === 4 } = tensor;
  const [black, white] = ownWhite ? [0, ownWhite] : (range ?? rangeOf(tensor));
  const colours = channels < 3 ? [0, 0, 0] : [0, 1, 2];
  const sources = hasAlpha ? [...colours, channels - 1] : colours;
  const gain = 255 / (white - black);
  const view = viewTiles(tensor, (data, to, pixel) => {
    data[to + 3] = 255;
    for (let i = 0; i < sources.length; i++) data[to + i] = (at(pixel, sources[i]) - black) * gain;
  });
  const isStretched = !ownWhite && tensor.dtype !== "uint8";
  const scale = isStretched ? `, drawn from ${short(black, 3)} to ${short(white, 3)}` : "";
  return { ...view, range: [black, white], caption: view.caption + scale };
}

/** Of many planes, some are picked at even steps. */
export function planesDrawn(planes) {
  const count = Math.min(planes, MAX_PLANES);
  return Array.from({ length: count }, (_, i) => Math.floor((i * planes) / count));
}

/** Several planes lie side by side. `colour` writes one pixel's RGBA at an offset. */
function viewTiles(tensor, colour) {
  const { width, height, channels, planes, dtype } = tensor;
  const drawn = planesDrawn(planes);
  const columns = Math.ceil(Math.sqrt(drawn.length));
  const [across, down] = [width + GAP, height + GAP];
  const tiles = drawn.map((plane, i) => ({
    plane,
    left: (i % columns) * across,
    top: Math.floor(i / columns) * down,
  }));
  const picture = new ImageData(columns * across - GAP, tiles.at(-1).top + height);
  const { data, width: pitch } = picture;
  for (const { plane, left, top } of tiles) {
    for (let y = 0, pixel = plane * width * height; y < height; y++) {
      for (let x = 0; x < width; x++) colour(data, 4 * ((top + y) * pitch + left + x), pixel++);
    }
  }

  const describe = (x, y) => {
    const tile = tiles[Math.floor(y / down) * columns + Math.floor(x / across)];
    const isOnTile = tile && x % across < width && y % down < height;
    return isOnTile ? pixelText(tensor, tile.plane, x % across, y % down) : "";
  };
  const many = `${planes > drawn.length ? `${drawn.length} of ` : ""}${planes} planes, `;
  const caption = `${planes > 1 ? many : ""}${width}×${height}×${channels} ${dtype}`;
  return { picture, tensor, tiles, describe, caption };
}

/** The values to draw as black and white. */
export function rangeOf({ dtype, values }) {
  if (dtype === "uint8") return [0, 255];
  let [low, high] = [0, 0];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high > low ? high : low + 1];
}

const short = (value, digits) => (Number.isInteger(value) ? value : +value.toPrecision(digits));

function pixelText({ width, height, channels, planes, at }, plane, x, y) {
  const pixel = (plane * height + y) * width + x;
  const values = Array.from({ length: channels }, (_, channel) => short(at(pixel, channel), 6));
  return `${planes > 1 ? `plane ${plane}, ` : ""}x ${x}, y ${y}: ${values.join(", ")}`;
}
