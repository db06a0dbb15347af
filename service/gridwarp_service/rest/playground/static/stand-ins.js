// What an op borrows so that it can run on the user's image, until they give it their own.
//
// A stand-in is withdrawn whole once the user gives any of the names in `until`. `make` is handed
// the image's size and all that the user gave. No camera stands in: it would pass for their lens.

import { STEP_OF_PART } from "./schema.js";
import { field } from "./scenes.js";
import { cornersIn, outlineOf, stepsAsText } from "./values.js";

const MAX_VECTORS = 2 ** 18;
const NOTHING = { parts: {}, options: {} };

/** At a photo's size, a field would be 100 MB in every request. Then it is made smaller. */
function fieldStandIn(part, motion, ifSmaller, ...others) {
  const shrinkOf = ({ width, height }) => Math.min(1, Math.sqrt(MAX_VECTORS / (width * height)));
  const parts = { [part]: (size) => field(motion, part)(size, shrinkOf(size)) };
  return {
    until: [part, "field_id", ...others],
    shows: Object.keys(ifSmaller),
    make: (size) => ({ parts, options: shrinkOf(size) < 1 ? ifSmaller : {} }),
  };
}

/** Four corners to drag. The result is the rectangle that they enclose, seen from the front. */
function page(size, given) {
  const inset = [[0.15, 0.1], [0.85, 0.15], [0.9, 0.9], [0.1, 0.85]];
  const first = inset.map(([x, y]) => [Math.round(x * size.width), Math.round(y * size.height)]);
  const corners = given.points ? cornersIn(given.points) : first;
  if (!corners) return NOTHING;
  const side = (i, j) => Math.hypot(...corners[i].map((value, axis) => value - corners[j][axis]));
  const [across, down] = [side(0, 1) + side(3, 2), side(0, 3) + side(1, 2)];
  const [ownWidth, ownHeight] = [given.width, given.height].map(Number);
  const scale = ownWidth / across || ownHeight / down || 0.5;
  const [width, height] = [ownWidth || scale * across, ownHeight || scale * down].map(Math.ceil);
  const options = { points: corners, to_points: outlineOf(width, height), width, height };
  const asText = Object.entries(options).map(([name, value]) => [name, JSON.stringify(value)]);
  return { options: Object.fromEntries(asText) };
}

/** A step for each of the user's files that needs one, or else a rotation and a resize. */
function steps(size, given) {
  const needed = ["camera", "flow", "map", "grid"].filter((part) => given[part]);
  const own = needed.map((part) => ({ op: STEP_OF_PART[part] }));
  const others = [{ op: "transform", rotate: 12 }, { op: "resize", width: 512 }];
  return { options: { steps: stepsAsText(own.length ? own : others) } };
}

const STAND_INS = {
  warp: fieldStandIn("flow", "swirl", { flow_resize: "scale" }, "backward_flow", "disparity"),
  splat: fieldStandIn("flow", "ripples", { flow_resize: "scale" }, "disparity"),
  remap: fieldStandIn("map", "ripples", { antialias: "true" }, "map_units"),
  "grid-sample": fieldStandIn("grid", "bulge", { antialias: "true" }),
  transform: {
    until: ["matrix", "to_points", "rotate", "flip", "onto"],
    shows: ["points", "to_points", "width", "height", "rotate", "matrix"],
    make: page,
  },
  resize: {
    until: ["scale", "width", "height", "depth", "spacing", "boxes"],
    shows: ["scale"],
    make: () => ({ options: { scale: "0.5" } }),
  },
  chain: { until: ["steps"], shows: ["steps"], make: steps },
};

/** The `parts`, as makers of files, and the `options` that an op borrows. */
export function standInFor(route, size, given) {
  const standIn = STAND_INS[route];
  const isWanted = standIn && size && !standIn.until.some((name) => given[name]);
  return { ...NOTHING, ...(isWanted && standIn.make(size, given)) };
}

/** The names of the options that an op may borrow, or that replace those. */
export const standInOptions = (route) => STAND_INS[route]?.shows ?? [];
