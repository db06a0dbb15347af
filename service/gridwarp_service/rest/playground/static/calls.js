// Runs a call, which is an `op` with its `files` and `options`, and prepares what the page shows.
//
// The call goes once exactly as the snippets spell it: that reply is the download, and its errors,
// warnings and timings are those shown. It goes again for its values and its mask.

import { npyFile, pngFile } from "./files.js";
import { readSafetensors } from "./tensors.js";
import { AS_TENSORS, viewField, viewImage, viewMask, viewTensor } from "./views.js";

const SUFFIXES = { jpeg: "jpg", nifti: "nii", kitti: "png" };
const TENSOR_FORMATS = ["npy", "npz", "safetensors"];
const WRITING_OPTIONS = ["format", "quality", "subsampling", "range", "out_layout", "store"];
const WRONG_FORMAT = ["unwritable_result", "range_required"];
const HOLDS_FLOATS = /\.(tiff?|exr|nii|nii\.gz)$/i;
const ZIP_FIRST_NAME = [30, 46]; // Where a ZIP has the name of its first entry.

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
  const tensor = options.mask ? "npz" : "npy";
  // Other pictures would round away what these options ask for.
  const needsFloats = options.precision || options.reduce === "sum";
  return needsFloats && !HOLDS_FLOATS.test(files.image?.name) ? [tensor] : [null, "png", tensor];
}

function outputOf({ files, options }, { content, headers }, asked) {
  if (options.store) return { id: JSON.parse(new TextDecoder().decode(content)).id };
  const type = headers.get("Content-Type").replace(/^\w+\/(x-)?/, "");
  const isZip = type === "zip";
  const format = asked ?? (isZip ? formatInZip(content) : type);
  const isGzipped = new Uint8Array(content, 0, 2).join() === "31,139";
  const suffix = `${SUFFIXES[format] ?? format}${isGzipped ? ".gz" : ""}`;
  // A snippet must not write over its own input.
  const names = Object.values(files).map(({ name }) => name.toLowerCase());
  let stem = "out";
  while (names.some((name) => new RegExp(`^${stem}(-\\d{4})?\\.`).test(name))) stem += "_new";
  const file = new File([content], `${stem}.${isZip ? "zip" : suffix}`);
  return { format, stem, suffix, file, isZip };
}

function formatInZip(content) {
  const name = new TextDecoder().decode(content.slice(...ZIP_FIRST_NAME));
  const [suffix] = name.match(/png|jpg|webp|avif|gif|tiff|exr|nii/) ?? name.match(/[a-z]+/);
  return { jpg: "jpeg", nii: "nifti" }[suffix] ?? suffix;
}

/** Views of the `result` and its `mask`. `input` is the subject's view, if it has one. */
export async function viewResult(post, { op, files, options }, output, input) {
  const kept = Object.entries(options).filter(([name]) => !WRITING_OPTIONS.includes(name));
  const fields = { ...files, ...Object.fromEntries(kept) };
  if (op.gives === "flow") {
    const { content } = await post(op.route, { ...fields, format: "flo" });
    const result = await viewField(post, new Blob([content]));
    return { result, mask: result.mask && viewMask(result.mask) };
  }
  const { content } = await post(op.route, { ...fields, ...AS_TENSORS });
  const { image, mask } = readSafetensors(content, options.layout);
  // A picture is shown as it was written, with what its format and `range` did to the values.
  const isPicture = !TENSOR_FORMATS.includes(output.format);
  const result =
    isPicture && image.planes === 1 && output.format !== "nifti"
      ? await viewImage(post, output.file)
      : viewTensor(image, rangeFor(options, input));
  // For N matrices or boxes the SDK gives a list of pictures, even if N is 1.
  const hasNewAxis = image.sides.length > input?.tensor?.sides.length;
  return { result, mask: viewMask(mask), isList: isPicture && hasNewAxis && !op.storable };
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
