// Reads the arrays that the server sends. Unlike a picture, they show what `precision` does.
//
// A tensor is `planes` of `height` by `width` pixels; its planes are a batch's or a volume's.
// `at(pixel, channel)` is one value, with pixels counted through all planes.

const asHalf = (bits) => {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
};
const widened = (data) => Uint32Array.from(new Uint16Array(data), (bits) => bits << 16).buffer;

const DTYPES = {
  BOOL: ["bool", (data) => new Uint8Array(data)],
  U8: ["uint8", (data) => new Uint8Array(data)],
  I8: ["int8", (data) => new Int8Array(data)],
  U16: ["uint16", (data) => new Uint16Array(data)],
  I16: ["int16", (data) => new Int16Array(data)],
  U32: ["uint32", (data) => new Uint32Array(data)],
  I32: ["int32", (data) => new Int32Array(data)],
  U64: ["uint64", (data) => Float64Array.from(new BigUint64Array(data), Number)],
  I64: ["int64", (data) => Float64Array.from(new BigInt64Array(data), Number)],
  F16: ["fp16", (data) => Float32Array.from(new Uint16Array(data), asHalf)],
  BF16: ["bf16", (data) => new Float32Array(widened(data))],
  F32: ["fp32", (data) => new Float32Array(data)],
  F64: ["fp64", (data) => new Float64Array(data)],
};
const ROWS = ["points", "boxes", "matrix"];
const FLO_HEADER_BYTES = 12;
const FLO_UNKNOWN = 1e9;

const product = (sides) => sides.reduce((a, b) => a * b, 1);

/**
 * The entries of a safetensors reply: `image`, `mask` and `labels` as tensors, and `points` and
 * `boxes` as nested lists. `layout` is the call's, if it had one.
 */
export function readSafetensors(buffer, layout) {
  const start = 8 + Number(new DataView(buffer).getBigUint64(0, true));
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const sides = header.mask?.shape ?? withoutColours(header.labels?.shape);
  const entries = {};
  let end = 0;
  for (const [entry, { dtype, shape, data_offsets: [from, to] }] of Object.entries(header)) {
    const [name, decode] = DTYPES[dtype];
    const values = decode(buffer.slice(start + from, start + to));
    entries[entry] = ROWS.includes(entry)
      ? nested(values, shape)
      : tensor(name, values, sides, channelStride(shape, sides, layout));
    end = Math.max(end, start + to);
  }
  if (entries.image) Object.assign(entries.image, readNote(buffer.slice(end)));
  return entries;
}

/** On request, a picture's note follows its values. It may hold NaN, which JSON.parse refuses. */
function readNote(buffer) {
  const note = new TextDecoder().decode(buffer);
  const white = Number(note.match(/"white":(\d+)/)?.[1]);
  return note ? { white, hasAlpha: note.includes('"alpha":true') } : {};
}

/** One tensor of so many planes, given a map from some of those to a tensor of each. */
export function stacked(tensors, planes) {
  const [first] = tensors.values();
  const area = first.width * first.height;
  const at = (pixel, channel) => tensors.get(Math.floor(pixel / area)).at(pixel % area, channel);
  return { ...first, planes, at };
}

const withoutColours = (shape) => (shape?.at(-1) <= 4 ? shape.slice(0, -1) : shape);

function nested(values, [length, ...rest]) {
  const size = product(rest);
  const item = (_, i) => nested(values.subarray(i * size, (i + 1) * size), rest);
  return rest.length ? Array.from({ length }, item) : [...values];
}

/** A `.flo` file's vectors, with NaN where they are unknown, and a mask of the known ones. */
export function readFlo(buffer) {
  const [, width, height] = new Int32Array(buffer, 0, 3);
  const stored = new Float32Array(buffer, FLO_HEADER_BYTES);
  const vectors = stored.map((value) => (Math.abs(value) > FLO_UNKNOWN ? NaN : value));
  const known = new Uint8Array(width * height).map((_, i) => !Number.isNaN(vectors[2 * i]));
  const sides = [height, width];
  return { flow: tensor("fp32", vectors, sides), mask: tensor("bool", known, sides) };
}

function tensor(dtype, values, sides, stride = 1) {
  const [height, width] = sides.slice(-2);
  const channels = values.length / product(sides);
  const at = (pixel, channel) =>
    values[(Math.floor(pixel / stride) * channels + channel) * stride + (pixel % stride)];
  return { dtype, values, sides, width, height, channels, planes: product(sides.slice(0, -2)), at };
}

/** The channels' axis is the one that the mask lacks. Of several that could be, `layout` tells. */
function channelStride(shape, sides, layout = "") {
  const fits = (axis) => `${shape.toSpliced(axis, 1)}` === `${sides}`;
  const named = layout.includes("C") ? [shape.length - layout.length + layout.indexOf("C")] : [];
  const axis = [...named, ...[...shape.keys()].reverse()].find(fits);
  return axis === undefined ? 1 : product(shape.slice(axis + 1));
}
