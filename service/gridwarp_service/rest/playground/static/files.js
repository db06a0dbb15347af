// Writes samples and masks as files, and takes the server's ZIPs apart.

const ZIP_ENTRY = 0x04034b50;

/** The server stores its entries uncompressed, and gives each one's size before it. */
export function readZip(buffer) {
  const [bytes, entries] = [new DataView(buffer), []];
  for (let at = 0; bytes.getUint32(at, true) === ZIP_ENTRY; ) {
    const nameEnd = at + 30 + bytes.getUint16(at + 26, true);
    const start = nameEnd + bytes.getUint16(at + 28, true);
    const name = new TextDecoder().decode(buffer.slice(at + 30, nameEnd));
    at = start + bytes.getUint32(at + 18, true);
    entries.push(new File([buffer.slice(start, at)], name));
  }
  return entries;
}

/** A canvas would always add alpha, and a `fill` would then need four values. */
export async function pngFile(name, { values, width, height, channels }) {
  const length = width * channels;
  const rows = new Uint8Array(height * (1 + length)); // Each begins with its filter, 0.
  for (let y = 0; y < height; y++) {
    rows.set(values.subarray(y * length, (y + 1) * length), y * (1 + length) + 1);
  }
  const deflated = new Blob([rows]).stream().pipeThrough(new CompressionStream("deflate"));
  const colourType = { 1: 0, 3: 2 }[channels];
  const pieces = [
    Uint8Array.of(0x89),
    "PNG\r\n\x1a\n",
    ...chunk("IHDR", [...bigEndian(width), ...bigEndian(height), 8, colourType, 0, 0, 0]),
    ...chunk("IDAT", new Uint8Array(await new Response(deflated).arrayBuffer())),
    ...chunk("IEND", []),
  ];
  return new File(pieces, name, { type: "image/png" });
}

/** `descr` is NumPy's name for the type of `values`, such as `<f4`. */
export function npyFile(name, values, descr, shape) {
  const entries = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape},)}`;
  const header = `${entries.padEnd(117)}\n`; // So that the values begin at byte 128.
  const version = Uint8Array.of(1, 0);
  const start = [Uint8Array.of(0x93), "NUMPY", version, Uint16Array.of(header.length)];
  return new File([...start, header, values], name);
}

export const floFile = (name, vectors, { width, height }) =>
  new File(["PIEH", Int32Array.of(width, height), vectors], name);

export const jsonFile = (name, entries) => {
  const line = ([key, value]) => `  "${key}": ${JSON.stringify(value).replaceAll(",", ", ")}`;
  return new File([`{\n${Object.entries(entries).map(line).join(",\n")}\n}\n`], name);
};

function chunk(type, data) {
  const body = new Uint8Array(4 + data.length);
  body.set(new TextEncoder().encode(type));
  body.set(data, 4);
  return [bigEndian(data.length), body, bigEndian(crc32(body))];
}

const bigEndian = (number) => Uint8Array.of(number >>> 24, number >>> 16, number >>> 8, number);

function crc32(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return ~crc;
}
