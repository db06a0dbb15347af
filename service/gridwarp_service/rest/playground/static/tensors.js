// Read a safetensors reply and draw it. Unlike a PNG, it shows what `precision` does.

const asHalf = (bits) => {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - 15);
};

const DTYPES = {
  BOOL: ["bool", (data) => new Uint8Array(data)],
  U8: ["uint8", (data) => new Uint8Array(data)],
  I8: ["int8", (data) => new Int8Array(data)],
  U16: ["uint16", (data) => new Uint16Array(data)],
  I16: ["int16", (data) => new Int16Array(data)],
  I32: ["int32", (data) => new Int32Array(data)],
  I64: ["int64", (data) => Float64Array.from(new BigInt64Array(data), Number)],
  F16: ["fp16", (data) => Float32Array.from(new Uint16Array(data), asHalf)],
  BF16: ["bf16", (data) => new Float32Array(Uint32Array.from(new Uint16Array(data), (bits) => bits << 16).buffer)],
  F32: ["fp32", (data) => new Float32Array(data)],
  F64: ["fp64", (data) => new Float64Array(data)],
};

/** The entries `image` and `mask`, each with its size and the strides of its first plane. */
export function readReply(buffer) {
  const start = 8 + Number(new DataView(buffer).getBigUint64(0, true));
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const [height, width] = header.mask.shape.slice(-2);
  const read = ({ dtype, shape, data_offsets: [from, to] }) => {
    const [name, decode] = DTYPES[dtype];
    const values = decode(buffer.slice(start + from, start + to));
    const channels = values.length / header.mask.shape.reduce((a, b) => a * b);
    const isPlanar = shape.at(-1) !== channels || shape.at(-2) !== width;
    const planes = header.mask.shape.length === 4 ? header.mask.shape[1] : 1;
    const [pixelStride, channelStride] = isPlanar ? [1, planes * width * height] : [channels, 1];
    return { dtype: name, values, width, height, channels, pixelStride, channelStride };
  };
  return { image: read(header.image), mask: read(header.mask) };
}

/** The values to draw as black and white. */
export function rangeOf({ dtype, values }) {
  if (dtype === "uint8") return [0, 255];
  let [low, high] = [0, 0];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high > low ? high : 1];
}

export function toPicture(tensor, [black, white]) {
  const { values, width, height, channels, pixelStride, channelStride } = tensor;
  const picture = new ImageData(width, height);
  const sources = [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2], [0, 1, 2, 3]][channels - 1] ?? [0, 1, 2];
  picture.data.fill(255);
  sources.forEach((source, target) => {
    for (let pixel = 0; pixel < width * height; pixel++) {
      const value = values[pixel * pixelStride + source * channelStride];
      picture.data[4 * pixel + target] = ((value - black) * 255) / (white - black);
    }
  });
  return picture;
}
