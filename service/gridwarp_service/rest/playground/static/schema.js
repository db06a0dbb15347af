// Reads the ops, with their parts and options, out of the server's OpenAPI schema.

const GIVES_BY_TAG = { ops: "image", chains: "image", flows: "flow" };
// The schema calls every part a file. Those that are not listed here hold an image.
const KINDS = { field: /flow$|^(then|map|grid)$/, camera: /camera$/ };
// In a chain, these parts belong to the next step of such an op.
export const STEP_OF_PART = {
  flow: "warp",
  backward_flow: "warp",
  map: "remap",
  grid: "grid-sample",
  camera: "reproject",
  to_camera: "reproject",
};

/** A map from each op's route to the op. Its first part is its subject, which it works on. */
export function readOps({ paths }) {
  const ops = Object.entries(paths)
    .filter(([, { post }]) => post?.tags[0] in GIVES_BY_TAG)
    .map(([path, { post }]) => readOp(path.replace("/v1/", ""), post));
  for (const op of ops) {
    const peers = ops.filter(({ gives }) => gives === op.gives);
    for (const option of op.options) {
      option.isCommon = peers.every((peer) => peer.options.some((o) => o.name === option.name));
    }
  }
  return new Map(ops.map((op) => [op.route, op]));
}

function readOp(route, { tags, summary, description, requestBody }) {
  const { properties, required = [] } = requestBody.content["multipart/form-data"].schema;
  const fields = Object.entries(properties).map(([name, field]) => ({ ...field, name }));
  // The part for which `field_id` can stand is needed too, though the schema cannot require it.
  const storable = properties.field_id?.description.match(/`(\w+)`/)[1];
  const readPart = ({ name, description }) => ({
    name,
    description,
    kind: Object.keys(KINDS).find((kind) => KINDS[kind].test(name)) ?? "image",
    isRequired: [...required, storable].includes(name),
    step: "steps" in properties ? STEP_OF_PART[name] : undefined,
  });
  const parts = fields.filter(({ format }) => format === "binary").map(readPart);
  const options = fields.filter(({ format }) => format !== "binary").map(readOption);
  options.sort((a, b) => (a.name === "field_id") - (b.name === "field_id")); // The least used.
  return { route, summary, description, gives: GIVES_BY_TAG[tags[0]], parts, options, storable };
}

/** An option takes one of its `choices`. A list, such as `padding`, is text made of `words`. */
function readOption(field) {
  const listed = field.const ? [field.const] : field.enum;
  const choices = field.type === "boolean" ? ["true", "false"] : listed;
  return { ...field, choices, words: field.description.match(/ Values: (.+)\.$/)?.[1].split(", ") };
}
