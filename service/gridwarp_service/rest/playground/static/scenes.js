// The samples' images and fields, made here so that the server ships no data.

import { floFile, jsonFile, npyFile, pngFile } from "./files.js";

export const SIZE = { width: 512, height: 384 };
const INK = "#181b26";
const BARREL = [-0.6, 0.5, 0, 0, 0];
const BALL = { radius: 0.42, from: -0.3, to: 0.3 };
// Each is a centre, a radius and a tilt.
export const FACES = [
  [96, 110, 58, -0.5],
  [356, 96, 44, 0.6],
  [190, 290, 40, 2.6],
  [392, 268, 76, 0],
];
export const LANDMARKS = [[-0.36, -0.22], [0.36, -0.22], [0, 0.5]]; // The eyes and the mouth.
export const CROP = { width: 112, height: 112 };
export const CROPPED_FACE = [56, 56, 50, 0];
export const PAGE = { width: 280, height: 396 };
const PAGE_TURN = 0.22;

const penFor = ({ width, height }) =>
  Object.assign(new OffscreenCanvas(width, height).getContext("2d"), { textAlign: "center" });

function painted(name, paint, { width, height } = SIZE) {
  const pen = penFor({ width, height });
  paint(pen);
  const { data } = pen.getImageData(0, 0, width, height);
  const values = new Uint8Array(3 * width * height);
  for (let i = 0; i < values.length; i++) values[i] = data[i + Math.floor(i / 3)]; // No alpha.
  return pngFile(name, { values, width, height, channels: 3 });
}

function box(pen, colour, ...rectangle) {
  pen.fillStyle = colour;
  pen.fillRect(...rectangle);
}

function disc(pen, colour, x, y, radius) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function write(pen, size, ...textAndPlace) {
  Object.assign(pen, { fillStyle: "#fff", font: `bold ${size}px Inter, system-ui, sans-serif` });
  pen.fillText(...textAndPlace);
}

const colourful = (x, y, isLight) => `hsl(${190 + 0.3 * x + 0.17 * y} 78% ${isLight ? 70 : 48}%)`;

function tiles(pen, colourOf = colourful, cell = 32, { width, height } = pen.canvas) {
  for (let y = 0; y < height; y += cell) {
    for (let x = 0; x < width; x += cell) {
      box(pen, colourOf(x, y, (x + y) % (2 * cell) === 0), x, y, cell, cell);
    }
  }
}

function paintCard(pen) {
  tiles(pen);
  box(pen, INK, 64, 128, 384, 128);
  write(pen, 68, "gridwarp", 256, 208);
}

/** Colour, straight lines, and stripes fine enough to alias. */
export const card = () =>
  painted("sample.png", (pen) => {
    paintCard(pen);
    for (let x = 64; x < 448; x += 4) box(pen, "#fff", x, 236, 2, 20);
  });

export const checkerboard = () =>
  painted("checkerboard.png", (pen) => tiles(pen, (x, y, isLight) => (isLight ? "#fff" : INK), 16));

/** From a face of radius 1 that is upright at the origin, to the picture. */
const poseOf = ([x, y, radius, tilt]) =>
  new DOMMatrix().translate(x, y).scale(radius).rotate((180 * tilt) / Math.PI);

function paintFaces(pen) {
  const view = pen.getTransform();
  tiles(pen, colourful, 32, SIZE);
  FACES.forEach((face, index) => {
    pen.setTransform(view.multiply(poseOf(face)));
    disc(pen, INK, 0, 0, 1.06);
    disc(pen, `hsl(${25 + 32 * index} 95% 68%)`, 0, 0, 1);
    for (const eye of LANDMARKS.slice(0, 2)) disc(pen, INK, ...eye, 0.13);
    pen.beginPath();
    pen.arc(0, 0.25, 0.42, 0, Math.PI);
    pen.fill();
  });
}

export const faces = () => painted("faces.png", paintFaces);

/** Each face's number, and 0 for the background. */
export function faceLabels() {
  const labelAt = (x, y) => FACES.findIndex(([u, v, r]) => Math.hypot(x - u, y - v) < r) + 1;
  const values = sampled(SIZE, Uint8Array, labelAt);
  return pngFile("labels.png", { ...SIZE, channels: 1, values });
}

/** The first face, cut out upright and given sunglasses. */
export function editedFace() {
  const paint = (pen) => {
    pen.setTransform(poseOf(CROPPED_FACE).multiply(poseOf(FACES[0]).inverse()));
    paintFaces(pen);
    pen.setTransform(poseOf(CROPPED_FACE));
    box(pen, INK, -0.95, -0.38, 1.9, 0.1);
    for (const [x] of LANDMARKS.slice(0, 2)) disc(pen, INK, 1.1 * x, -0.22, 0.31);
  };
  return painted("edited.png", paint, CROP);
}

// The page lies back, so each of its rows is narrower than the next. These count from its middle.
const PAGE_ROWS = 280;
const pageWidthAt = (row) => 250 + (90 * row) / PAGE_ROWS;
const pageShareAt = (row) =>
  ((row / PAGE_ROWS + 0.5) * pageWidthAt(PAGE_ROWS / 2)) / pageWidthAt(row);
const pagePose = () => poseOf([SIZE.width / 2, SIZE.height / 2 - 4, 1, PAGE_TURN]);

export const PAGE_CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([across, down]) => {
  const row = (down * PAGE_ROWS) / 2;
  const { x, y } = pagePose().transformPoint({ x: (across * pageWidthAt(row)) / 2, y: row });
  return [x, y].map((at) => Math.round(10 * at - 5) / 10);
});

export function photoOfPage() {
  const page = penFor(PAGE);
  box(page, "#fff", 0, 0, PAGE.width, PAGE.height);
  box(page, "#4f46e5", 24, 24, 232, 72);
  write(page, 38, "gridwarp", 140, 72);
  for (let y = 124; y < 370; y += 22) box(page, "#8a90a5", 24, y, 232 - ((7 * y) % 5) * 18, 8);
  const tilted = penFor(SIZE);
  tilted.translate(SIZE.width / 2, SIZE.height / 2);
  for (let row = -PAGE_ROWS / 2; row < PAGE_ROWS / 2; row++) {
    const [top, bottom] = [row, row + 1].map((edge) => PAGE.height * pageShareAt(edge));
    const width = pageWidthAt(row + 0.5);
    tilted.drawImage(page.canvas, 0, top, PAGE.width, bottom - top, -width / 2, row, width, 1);
  }
  return painted("page.png", (pen) => {
    tiles(pen, (x, y, isLight) => `hsl(28 35% ${isLight ? 30 : 26}%)`);
    pen.setTransform(pagePose());
    pen.drawImage(tilted.canvas, -SIZE.width / 2, -SIZE.height / 2);
  });
}

/** A ball before a still background. It moves right between frames 1 and 2. */
export const ballFrame = (frame) => () =>
  painted(`frame${frame}.png`, (pen) => {
    const unit = SIZE.height / 2;
    const x = SIZE.width / 2 + unit * (frame === 1 ? BALL.from : BALL.to);
    tiles(pen);
    disc(pen, INK, x, unit, unit * BALL.radius - 1);
    write(pen, 48, "ball", x, unit + 16);
  });

export const panorama = () => {
  const colourOf = (x, y, isLight) =>
    y < 256 ? `hsl(210 80% ${45 + 5 * isLight + y / 8}%)` : `hsl(120 35% ${36 + 10 * isLight}%)`;
  const paint = (pen) => {
    tiles(pen, colourOf);
    [..."SWNES"].forEach((letter, i) => {
      box(pen, `hsl(${(i % 4) * 90 + 340} 70% 45%)`, 256 * i - 48, 168, 96, 120);
      write(pen, 72, letter, 256 * i, 252);
    });
    disc(pen, "#ffe680", 640, 150, 22);
  };
  return painted("panorama.png", paint, { width: 1024, height: 512 });
};

export function lensCamera({ width, height }) {
  const focal = Math.round(0.8 * Math.hypot(width, height));
  const matrix = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]];
  return jsonFile("lens.json", { model: "pinhole", width, height, matrix, distortion: BARREL });
}

/** The test card, bent as `lensCamera` would see it. */
export async function throughLens() {
  const { matrix, distortion } = JSON.parse(await lensCamera(SIZE).text());
  const [[focal, , centreX], [, , centreY]] = matrix;
  const gain = (r2) => 1 + distortion[0] * r2 + distortion[1] * r2 * r2;
  return painted("lens.png", (pen) => {
    paintCard(pen);
    const straight = new Uint32Array(pen.getImageData(0, 0, SIZE.width, SIZE.height).data.buffer);
    const bent = sampled(SIZE, Uint32Array, (column, row) => {
      const [x, y] = [column - centreX, row - centreY];
      let shrink = 1; // The model has no closed inverse, but this converges.
      for (let i = 0; i < 8; i++) shrink = gain((x * x + y * y) / (focal * shrink) ** 2);
      const [u, v] = [Math.round(centreX + x / shrink), Math.round(centreY + y / shrink)];
      return u >= 0 && u < SIZE.width ? (straight[v * SIZE.width + u] ?? 0) : 0;
    });
    pen.putImageData(new ImageData(new Uint8ClampedArray(bent.buffer), SIZE.width), 0, 0);
  });
}

/** Metres to a dome on a slope, with 0 where the sensor saw nothing. */
export function depthWithHoles() {
  const size = { width: 64, height: 48 };
  const metres = sampled(size, Float32Array, (x, y) => {
    const isSpeckle = (7 * x * x + 13 * y * y + 5 * x * y) % 23 === 1;
    if (isSpeckle || Math.hypot(x - 50, y - 12) < 5) return 0;
    return 4 - y / 40 - Math.sqrt(Math.max(0, 1 - Math.hypot(x - 26, y - 26) / 15));
  });
  return npyFile("depth.npy", metres, "<f4", [size.height, size.width]);
}

/** 255 on the ball of frame 1, which is nearer than its background. */
export function nearness(size) {
  const weightAt = (x, y) => (isOnBall(...centred(size, x, y), BALL.from) ? 255 : 0);
  const weights = sampled(size, Uint8Array, weightAt);
  return npyFile("nearness.npy", weights, "|u1", [size.height, size.width]);
}

function sampled({ width, height }, Values, valueAt) {
  return new Values(width * height).map((_, i) => valueAt(i % width, Math.floor(i / width)));
}

const centred = ({ width, height }, x, y) =>
  [(2 * x + 1 - width) / height, (2 * y + 1 - height) / height];
const isOnBall = (x, y, centre) => Math.hypot(x - centre, y) < BALL.radius;

// Each takes a point and gives where it leads. The centre is (0, 0), and the top edge y = -1.
const MOTIONS = {
  swirl(x, y) {
    const angle = 0.2 + 1.7 * Math.exp(-2.6 * (x * x + y * y));
    return [x * Math.cos(angle) - y * Math.sin(angle), x * Math.sin(angle) + y * Math.cos(angle)];
  },
  ripples: (x, y) => [x + 0.09 * Math.sin(7 * y), y + 0.09 * Math.sin(6 * x)],
  bulge(x, y) {
    const gain = 1 - 0.55 * Math.exp(-2 * (x * x + y * y));
    return [x * gain, y * gain];
  },
  forward: (x, y) => [isOnBall(x, y, BALL.from) ? x + BALL.to - BALL.from : x, y],
  backward: (x, y) => [isOnBall(x, y, BALL.to) ? x + BALL.from - BALL.to : x, y],
};
const KINDS = {
  flow: (to, from) => to - from,
  map: (to, from, side, imageSide) => ((to + 0.5) * imageSide) / side - 0.5,
  grid: (to, from, side) => (2 * to + 1) / side - 1,
};

/**
 * A maker of one of the `MOTIONS` as a flow, a map or a grid, for an image of any size.
 * With `shrink`, the field is that much smaller than the image.
 */
export const field = (motion, kind = "flow") => (image, shrink = 1) => {
  const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * shrink));
  const size = { width, height };
  const vectors = new Float32Array(2 * width * height);
  for (let y = 0, i = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [toX, toY] = MOTIONS[motion](...centred(size, x, y));
      vectors[i++] = KINDS[kind]((toX * height + width - 1) / 2, x, width, image.width);
      vectors[i++] = KINDS[kind]((toY * height + height - 1) / 2, y, height, image.height);
    }
  }
  return floFile(kind === "flow" ? `${motion}.flo` : `${motion}-${kind}.flo`, vectors, size);
};
