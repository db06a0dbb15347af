// Turns files and tensors into views: a `picture`, a `caption`, and `describe(x, y)` for a pixel.
// The server reads more formats than a browser does, so it decodes files for the page as well.

import { readFlo, readSafetensors } from "./tensors.js";

export const AS_TENSORS = { format: "safetensors", mask: "true" };
const IMAGE_OPTIONS = ["layout", "image_key", "exif_orientation"];
const FIELD_OPTIONS = ["disparity", "field_key", "vector_axis", "vector_order", "field_nodata"];
const RGBA_SOURCES = [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2], [0, 1, 2, 3]];
const MAX_PLANES = 12;
const MAX_TEXT_BYTES = 4096;
const GAP = 4;

const remembered = new WeakMap();

/** A part's view, or null. Only the op says what a part is, so each reading is tried in turn. */
export async function viewPart(post, file, options, isImage) {
  const [asImage, asField] = [pick(options, IMAGE_OPTIONS), pick(options, FIELD_OPTIONS)];
  const reading = JSON.stringify([isImage, isImage ? asImage : asField]);
  if (remembered.get(file)?.reading === reading) return remembered.get(file).view;
  const attempt = isImage
    ? viewImage(post, file, asImage)
    : viewText(file)
        .catch(() => viewField(post, file, asField))
        .catch(() => viewImage(post, file));
  // What is wrong with a file is better said by the op itself, which runs next.
  const view = await attempt.catch(() => null);
  if (view) remembered.set(file, { reading, view });
  return view;
}

export async function viewImage(post, image, options = {}) {
  const unchanged = { ...options, scale: "1", premultiply: "false", ...AS_TENSORS };
  const { content } = await post("resize", { image, ...unchanged });
  return viewTensor(readSafetensors(content, options.layout).image);
}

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
  const start = await file.slice(0, MAX_TEXT_BYTES).arrayBuffer();
  return { text: new TextDecoder("utf-8", { fatal: true }).decode(start) };
}

export function viewMask(mask) {
  const share = mask.values.reduce((sum, value) => sum + value, 0) / mask.values.length;
  return { ...viewTensor(mask, [0, 1]), caption: `${(100 * share).toFixed(1)}% true` };
}

/** Several planes lie side by side. Of many, some are picked at even steps. */
export function viewTensor(tensor, range = rangeOf(tensor)) {
  const { width, height, channels, planes, dtype } = tensor;
  const count = Math.min(planes, MAX_PLANES);
  const columns = Math.ceil(Math.sqrt(count));
  const [across, down] = [width + GAP, height + GAP];
  const tiles = Array.from({ length: count }, (_, i) => ({
    plane: Math.floor((i * planes) / count),
    left: (i % columns) * across,
    top: Math.floor(i / columns) * down,
  }));
  const picture = new ImageData(columns * across - GAP, tiles.at(-1).top + height);
  for (const tile of tiles) paint(picture, tile, tensor, range);

  const describe = (x, y) => {
    const tile = tiles[Math.floor(y / down) * columns + Math.floor(x / across)];
    const isOnTile = tile && x % across < width && y % down < height;
    return isOnTile ? pixelText(tensor, tile.plane, x % across, y % down) : "";
  };
  const many = planes > count ? `${count} of ${planes} planes, ` : `${planes} planes, `;
  const caption = `${planes > 1 ? many : ""}${width}×${height}×${channels} ${dtype}`;
  return { picture, tensor, range, describe, caption };
}

function paint({ data, width: pitch }, { plane, left, top }, tensor, [black, white]) {
  const { width, height, channels, at } = tensor;
  const sources = RGBA_SOURCES[channels - 1] ?? [0, 1, 2];
  const gain = 255 / (white - black);
  for (let y = 0, pixel = plane * width * height; y < height; y++) {
    for (let x = 0, to = 4 * ((top + y) * pitch + left); x < width; x++, pixel++, to += 4) {
      data[to + 3] = 255;
      for (let i = 0; i < sources.length; i++) {
        data[to + i] = (at(pixel, sources[i]) - black) * gain;
      }
    }
  }
}

/** The values to draw as black and white. */
function rangeOf({ dtype, values }) {
  if (dtype === "uint8") return [0, 255];
  let [low, high] = [0, 0];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high > low ? high : low + 1];
}

function pixelText({ width, height, channels, planes, at }, plane, x, y) {
  const pixel = (plane * height + y) * width + x;
  const short = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const values = Array.from({ length: channels }, (_, channel) => short(at(pixel, channel)));
  return `${planes > 1 ? `plane ${plane}, ` : ""}x ${x}, y ${y}: ${values.join(", ")}`;
}

const pick = (options, names) =>
  Object.fromEntries(Object.entries(options).filter(([name]) => names.includes(name)));
