// Images and fields to try, made here so that the server ships no data.

// Each takes a point and gives the point that it samples. The centre is (0, 0), the top edge y = -1.
const SAMPLES = {
  swirl(x, y) {
    const angle = 0.2 + 1.7 * Math.exp(-2.6 * (x * x + y * y));
    return [x * Math.cos(angle) - y * Math.sin(angle), x * Math.sin(angle) + y * Math.cos(angle)];
  },
  ripples: (x, y) => [x + 0.09 * Math.sin(7 * y), y + 0.09 * Math.sin(6 * x)],
  lens(x, y) {
    const gain = 0.7 + 0.35 * (x * x + y * y);
    return [x * gain, y * gain];
  },
  horizon: (x, y) => [(1.6 * x) / (y + 1.15), 2.1 - 2.4 / (y + 1.15)],
};

/** A test card: colour, straight lines, and stripes fine enough to alias. */
export async function sampleImage() {
  const [width, height, cell] = [512, 384, 32];
  const canvas = new OffscreenCanvas(width, height);
  const pen = canvas.getContext("2d", { alpha: false });
  for (let y = 0; y < height; y += cell) {
    for (let x = 0; x < width; x += cell) {
      const isLight = (x + y) % (2 * cell) === 0;
      pen.fillStyle = `hsl(${190 + 0.3 * x + 0.17 * y} 78% ${isLight ? 70 : 48}%)`;
      pen.fillRect(x, y, cell, cell);
    }
  }
  pen.fillStyle = "#181b26";
  pen.fillRect(2 * cell, 4 * cell, 12 * cell, 4 * cell);
  pen.fillStyle = "#fff";
  for (let x = 2 * cell; x < 14 * cell; x += 4) pen.fillRect(x, 7.25 * cell, 2, 0.75 * cell);
  pen.font = "bold 68px Inter, system-ui, sans-serif";
  pen.textAlign = "center";
  pen.fillText("gridwarp", width / 2, 6.25 * cell);
  return new File([await canvas.convertToBlob()], "sample.png");
}

/** A sample as a `flow`, a `map` or a `grid` for an image of this size. */
export function sampleField(name, part, { width, height }) {
  const [centreX, centreY, radius] = [(width - 1) / 2, (height - 1) / 2, height / 2];
  const express = {
    flow: (to, from) => to - from,
    map: (to) => to,
    grid: (to, from, size) => (2 * to + 1) / size - 1,
  }[part];
  const vectors = new Float32Array(2 * width * height);
  for (let y = 0, i = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [toX, toY] = SAMPLES[name]((x - centreX) / radius, (y - centreY) / radius);
      vectors[i++] = express(centreX + radius * toX, x, width);
      vectors[i++] = express(centreY + radius * toY, y, height);
    }
  }
  const fileName = part === "flow" ? `${name}.flo` : `${name}-${part}.flo`;
  return new File(["PIEH", new Int32Array([width, height]), vectors], fileName);
}
