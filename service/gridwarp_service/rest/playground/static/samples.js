// Jobs to try. `parts` holds a maker for each file, and `options` their text. A blank option is not
// sent, but is shown among the first.

import * as scenes from "./scenes.js";
import { outlineOf, stepsAsText } from "./values.js";

const { CROP, CROPPED_FACE, FACES, LANDMARKS, ballFrame, card, field } = scenes;
const placed = ([x, y, radius, tilt]) =>
  LANDMARKS.map(([u, v]) => [
    Math.round(x + radius * (u * Math.cos(tilt) - v * Math.sin(tilt))),
    Math.round(y + radius * (u * Math.sin(tilt) + v * Math.cos(tilt))),
  ]);
const around = ([x, y, radius]) => [x - radius, y - radius, x + radius, y + radius];

export const SAMPLES = {
  Swirl: {
    route: "warp",
    point: "Each pixel is fetched from where the flow points. `padding` is what lies beyond.",
    parts: { image: card, flow: field("swirl") },
    options: { flow_scale: "", mode: "", padding: "", fill: "" },
  },
  Occlusion: {
    route: "warp",
    point:
      "Frame 2 is pulled back onto frame 1. Green is what the ball hides in frame 2. " +
      "Remove `backward_flow`, and a ghost of the ball appears there.",
    parts: { image: ballFrame(2), flow: field("forward"), backward_flow: field("backward") },
    options: { fill: "#00ff00", padding: "" },
  },
  Ripples: {
    route: "remap",
    point: "A map holds positions in pixels, as for OpenCV's remap.",
    parts: { image: card, map: field("ripples", "map") },
    options: { mode: "bicubic", padding: "reflection" },
  },
  Magnifier: {
    route: "grid-sample",
    point: "A grid holds positions from -1 to 1, as in PyTorch. Zoom in, and compare each `mode`.",
    parts: { image: card, grid: field("bulge", "grid") },
    options: { mode: "", align_corners: "" },
  },
  Rotation: {
    route: "transform",
    point: "The matrix leads from the image to the result, unless `inverse` is on.",
    parts: { image: card },
    options: { matrix: "0.8,0.3,-10,-0.3,0.8,110", inverse: "", mode: "", padding: "" },
  },
  Antialiasing: {
    route: "transform",
    point: "A floor recedes to the horizon. Turn `antialias` off, and the distance breaks up.",
    parts: { image: scenes.checkerboard },
    options: {
      antialias: "true",
      matrix: "130,0,-33215,0,0,40000,0,1,8",
      inverse: "true",
      padding: "wrap",
    },
  },
  "Aligned crops": {
    route: "transform",
    point: "Each face's eyes and mouth are fitted to one template, so all four come out upright.",
    parts: { image: scenes.faces },
    options: {
      points: JSON.stringify(FACES.map(placed)),
      to_points: JSON.stringify(placed(CROPPED_FACE)),
      width: "112",
      height: "112",
      estimate: "",
    },
  },
  Page: {
    route: "transform",
    point: "Drag the four corners on the image. What they enclose is made a rectangle.",
    parts: { image: scenes.photoOfPage },
    options: {
      points: JSON.stringify(scenes.PAGE_CORNERS),
      to_points: JSON.stringify(outlineOf(scenes.PAGE.width, scenes.PAGE.height)),
      width: `${scenes.PAGE.width}`,
      height: `${scenes.PAGE.height}`,
      mode: "bicubic",
    },
  },
  Letterbox: {
    route: "resize",
    point: "`fit` settles what happens when the result has another shape than the image.",
    parts: { image: card },
    options: { width: "320", height: "320", fit: "pad", fill: "114", mode: "" },
  },
  Crops: {
    route: "resize",
    point: "Four boxes give four crops of one upload. `out_layout` makes them one tensor.",
    parts: { image: scenes.faces },
    options: {
      boxes: JSON.stringify(FACES.map(around)),
      width: "96",
      height: "96",
      out_layout: "",
    },
  },
  Holes: {
    route: "resize",
    point: "This depth map has 0 for no reading. Clear `nodata`, and the holes smear into it.",
    parts: { image: scenes.depthWithHoles },
    options: { nodata: "0", scale: "6", mode: "" },
  },
  "Forward warp": {
    route: "splat",
    point: "Pixels are pushed, and leave a gap. With `reduce=max` the nearer ball hides the rest.",
    parts: { image: ballFrame(1), flow: field("forward"), weight: scenes.nearness },
    options: { reduce: "max", flow_scale: "", fill: "" },
  },
  Lens: {
    route: "reproject",
    point: "The calibration straightens what the lens bent. Turn on Compare to see by how much.",
    parts: { image: scenes.throughLens, camera: scenes.lensCamera },
    options: { fov: "", yaw: "", mode: "" },
  },
  Panorama: {
    route: "reproject",
    point: "A flat view of a whole sphere. A `yaw` of 180 looks across the edge, with no seam.",
    parts: { image: scenes.panorama },
    options: {
      camera: "equirect",
      yaw: "45",
      pitch: "10",
      fov: "110",
      width: "512",
      height: "384",
    },
  },
  "Labels and points": {
    route: "chain",
    point:
      "A flow, a turn and a resize are sampled once. The labels, points and boxes move with the " +
      "image, and are drawn over the result.",
    parts: { image: scenes.faces, labels: scenes.faceLabels, flow: field("ripples") },
    options: {
      steps: stepsAsText([
        { op: "warp", flow_scale: 0.4 },
        { op: "transform", rotate: 12 },
        { op: "resize", width: 448 },
      ]),
      points: JSON.stringify(FACES.flatMap(placed)),
      boxes: JSON.stringify(FACES.map(around)),
      mode: "",
      fill: "",
    },
  },
  "Pasting back": {
    route: "chain",
    point:
      "This step cut an upright face out of the photo. With `reverse`, it pastes the edited face " +
      "back `onto` it. Turn on Compare.",
    parts: { image: scenes.editedFace, onto: scenes.faces },
    options: {
      steps: stepsAsText([
        { op: "transform", points: placed(FACES[0]), to_points: placed(CROPPED_FACE), ...CROP },
      ]),
      reverse: "true",
      feather: "4",
      mode: "",
    },
  },
  "Chained flows": {
    route: "flow-compose",
    point: "Hue is direction, and black is unknown: there the first flow leaves the frame.",
    parts: { flow: field("swirl"), then: field("ripples") },
    options: { flow_scale: "", format: "" },
  },
  "Reversed flow": {
    route: "flow-invert",
    point: "The ball goes back. Black is the background that it uncovered, to which nothing leads.",
    parts: { flow: field("forward") },
    options: { flow_scale: "", format: "" },
  },
  "Smaller flow": {
    route: "flow-resize",
    point: "Point at a pixel: the vectors shrink with the frame.",
    parts: { flow: field("swirl") },
    options: { scale: "0.25", format: "" },
  },
};

/** For an op that has no sample. */
export const BLANK = { point: "", parts: { image: card, flow: field("swirl") }, options: {} };

const made = new WeakMap();

/** A maker's file. It is kept, so that it is not made and decoded again for each request. */
export function fileOf(maker, { width, height } = scenes.SIZE) {
  const size = `${width}×${height}`;
  if (made.get(maker)?.size !== size) made.set(maker, { size, file: maker({ width, height }) });
  return made.get(maker).file;
}
