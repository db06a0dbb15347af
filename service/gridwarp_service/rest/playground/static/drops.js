// Tells which part each dropped file is: by its content first, and then by the words in its name.

const START_BYTES = 256;
// .flo, PFM, HDF5, or an npy file whose shape is […,] H, W, 2 or [N,] 2, H, W.
const STARTS_A_FIELD = /^(PIEH|P[Ff]\s|.HDF|.NUMPY.*'shape': \((.*, 2|(\d+, )?2, \d+, \d\d+)\))/s;
const STARTS_A_16_BIT_PNG = /^.PNG.{20}\x10/s;
const ARRAY_SUFFIX = /\.(np[yz]|safetensors|tiff?|exr|nii|nii\.gz)$/i;
const CAMERA_SUFFIX = /\.(json|ya?ml|xml|ini|txt)$/i;
const FIELD_WORDS = ["flow", "disp", "disparity"];
const WORDS_FOR_PART = {
  backward_flow: ["backward", "backwards", "back", "bwd", "bw", "reverse"],
  labels: ["labels", "label", "mask", "seg", "segmentation", "classes"],
  weight: ["weight", "weights", "depth", "nearness"],
  onto: ["onto", "background"],
  to_camera: ["to", "target"],
};

/** A map from parts to files. It throws if that would take a guess. */
export async function sortFiles(files, { op, own }) {
  const kinds = await Promise.all(files.map((file) => kindOf(file, op)));
  const sorted = {};
  for (const kind of new Set(kinds)) {
    const alike = files.filter((_, index) => kinds[index] === kind);
    const parts = op.parts.filter((part) => part.kind === kind).map(({ name }) => name);
    // The op says best what is wrong with a file that it has no part for.
    if (!parts.length && files.length === 1) return { [op.parts[0].name]: files[0] };
    if (!parts.length) throw new Error(`${op.route} has no use for ${alike[0].name}.`);
    Object.assign(sorted, sortAlike(alike, parts, own.files));
  }
  return sorted;
}

/** A file is the first part, unless it has a rival for that and its name points to another. */
function sortAlike(files, [first, ...others], ownFiles) {
  const hasRival = files.length > 1 || ownFiles[first];
  const sorted = {};
  for (const file of files) {
    const named = others.find((part) => hasWord(file, WORDS_FOR_PART[part] ?? [part]));
    const part = (hasRival && named) || first;
    if (sorted[part]) {
      const both = `${sorted[part].name} or ${file.name}`;
      throw new Error(`Either ${both} could be \`${part}\`. Drop each file on its own panel.`);
    }
    sorted[part] = file;
  }
  return sorted;
}

async function kindOf(file, op) {
  const start = new TextDecoder("latin1").decode(await file.slice(0, START_BYTES).arrayBuffer());
  if (STARTS_A_FIELD.test(start)) return "field";
  if (CAMERA_SUFFIX.test(file.name)) return "camera";
  const mayBeField = ARRAY_SUFFIX.test(file.name) || STARTS_A_16_BIT_PNG.test(start);
  const isNamedAsOne = op.gives === "flow" || hasWord(file, [...FIELD_WORDS, op.storable]);
  return mayBeField && isNamedAsOne ? "field" : "image";
}

/** Whole words count, so `flowBwd_01.flo` has "flow" and "bwd", and `flowers.jpg` has neither. */
const hasWord = ({ name }, words) =>
  (name.match(/[A-Z]?[a-z]+|[A-Z]+(?![a-z])/g) ?? []).some((w) => words.includes(w.toLowerCase()));
