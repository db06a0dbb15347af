// Runs a call, which is an `op` with its `files` and `options`, and prepares what the page shows.
//
// The call goes once exactly as the snippets spell it: that reply is the download, and its errors,
// warnings and timings are those shown. It goes again for its values and its mask.

import { npyFile, pngFile, readZip } from "./files.js";
import { readSafetensors, stacked } from "./tensors.js";
import * as views from "./views.js";

const SUFFIXES = { jpeg: "jpg", nifti: "nii", kitti: "png" };
const FORMATS = { jpg: "jpeg", nii: "nifti", "nii.gz": "nifti" };
const TENSOR_FORMATS = ["npy", "npz", "safetensors"];
const WRITING_OPTIONS = ["format", "quality", "subsampling", "range", "out_layout", "store"];
const WRONG_FORMAT = ["unwritable_result", "range_required"];
const HOLDS_FLOATS = /\.(tiff?|exr|nii|nii\.gz)$/i;
const OTHER_TARGETS = /^(labels|points|boxes)/;

/** The `reply`, and its `output`: what the snippets must know to give the same file. */
export async function runCall(post, call) {
  let firstRefusal;
  for (const format of formatsFor(call)) {
    try {
      const fields = { ...call.files, ...call.options, ...(format && { format }) };
      const reply = await post(call.op.route, fields);
      return { reply, output: outputOf(call, reply, format) };
    } catch (error) {
      if (!WRONG_FORMAT.includes(error.code)) throw firstRefusal ?? error;
      firstRefusal ??= error;
    }
  }
  throw firstRefusal;
}

/** The formats to try, best first. Null leaves it to the server, which keeps the image's own. */
function formatsFor({ op, files, options }) {
  if (options.format || options.store) return [options.format];
  if (op.gives === "flow") return options.precision ? ["npy"] : ["flo", "npy"];
  if (options.return_matrix) return [null];
  if (options.range) return ["png", "tiff"];
  const tensor = options.mask || otherTargets({ op, files, options }).length ? "npz" : "npy";
  // Other pictures would round away what these options ask for.
  const needsFloats = options.precision || options.reduce === "sum";
  return needsFloats && !HOLDS_FLOATS.test(files.image?.name) ? [tensor] : [null, "png", tensor];
}

/** The names of what a chain moves beside its image. */
export const otherTargets = ({ op, files, options }) =>
  Object.keys(op.route === "chain" ? { ...files, ...options } : {}).filter((name) =>
    OTHER_TARGETS.test(name),
  );

function outputOf({ files, options }, { content, headers }, asked) {
  if (options.store) return { id: JSON.parse(new TextDecoder().decode(content)).id };
  const type = headers.get("Content-Type").replace(/^\w+\/(x-)?/, "");
  const isZip = type === "zip";
  const entries = isZip ? readZip(content) : [];
  const isGzipped = new Uint8Array(content, 0, 2).join() === "31,139";
  const ownSuffix = `${SUFFIXES[asked ?? type] ?? asked ?? type}${isGzipped ? ".gz" : ""}`;
  const suffix = isZip ? (suffixOf(entries[0]) ?? "png") : ownSuffix;
  const format = asked ?? (isZip ? (FORMATS[suffix] ?? suffix) : type);
  // A snippet must not write over its own input.
  const names = Object.values(files).map(({ name }) => name.toLowerCase());
  let stem = "out";
  while (names.some((name) => new RegExp(`^${stem}[-.]`).test(name))) stem += "_new";
  const file = new File([content], `${stem}.${isZip ? "zip" : suffix}`);
  return { format, stem, suffix, file, isZip, entries };
}

export const suffixOf = (file) => file?.name.replace(/^[^.]*\./, "");

/** Views of the `result` and its `mask`, and a chain's `marks`. `input` is the image's view. */
export async function viewResult(post, { op, files, options }, output, input) {
  const kept = Object.entries(options).filter(([name]) => !WRITING_OPTIONS.includes(name));
  const again = (how) => post(op.route, { ...files, ...Object.fromEntries(kept), ...how });
  if (op.gives === "flow") {
    const file = output.file ?? new Blob([(await again({ format: "flo" })).content]);
    const result = await views.viewField(post, file);
    return { result, mask: result.mask && views.viewMask(result.mask) };
  }
  const { content } = await again(views.AS_TENSORS);
  const { image, mask, labels, points, boxes } = readSafetensors(content, options.layout);
  if (!(image ?? labels)) return { result: { text: JSON.stringify({ points, boxes }) } };
  const isPicture = !TENSOR_FORMATS.includes(output.format);
  // For N matrices or boxes the SDK gives a list of pictures, even if N is 1.
  const hasNewAxis = image?.sides.length > input?.tensor?.sides.length;
  const isSplit = output.entries.some(({ name }) => /(^|\/)\d+\./.test(name));
  const isList = isSplit || (isPicture && hasNewAxis && !op.storable);
  if (!(image ?? labels).planes) return { result: { text: "There are no results." }, isList };

  const classes = labels && views.viewLabels(labels);
  if (!image) return { result: classes, marks: { points, boxes }, isList };
  const marks = (labels ?? points ?? boxes) && { labels: classes, points, boxes };
  const shown = isPicture ? await asSaved(post, output, image, options.layout) : image;
  const range = shown.white ? undefined : (rangeFor(options, input) ?? views.rangeOf(image));
  return { result: views.viewTensor(shown, range), mask: views.viewMask(mask), marks, isList };
}

/** A picture is shown as it was written, with what its format and `range` did to the values. */
async function asSaved(post, { file, isZip, entries }, image, layout) {
  const pictures = isZip ? entries.filter(({ name }) => !OTHER_TARGETS.test(name)) : [file];
  if (pictures.length === 1) {
    return views.decode(post, pictures[0], image.planes > 1 && layout ? { layout } : {});
  }
  if (pictures.length !== image.planes) return image; // Volumes, whose formats lose nothing.
  const decoded = new Map();
  for (const plane of views.planesDrawn(image.planes)) {
    decoded.set(plane, await views.decode(post, pictures[plane]));
  }
  return stacked(decoded, image.planes);
}

/** The input's black and white, so that the two compare, unless an option has rescaled them. */
function rangeFor({ range, mean, std }, input) {
  if (range) return range.match(/[^\s,;[\]()]+/g).map(Number);
  return mean || std ? undefined : input?.range;
}

export async function maskFile({ tensor }) {
  if (tensor.planes > 1) return npyFile("mask.npy", tensor.values, "|b1", tensor.sides);
  return pngFile("mask.png", { ...tensor, values: tensor.values.map((value) => 255 * value) });
}
