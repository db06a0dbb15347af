// Reads the ops, with their parts and options, out of the server's OpenAPI schema.

const GIVES_BY_TAG = { ops: "image", flows: "flow" };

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
  const parts = fields
    .filter(({ format }) => format === "binary")
    .map((part) => ({ ...part, isRequired: [...required, storable].includes(part.name) }));
  const options = fields.filter(({ format }) => format !== "binary");
  options.sort((a, b) => (a.name === "field_id") - (b.name === "field_id")); // The least used.
  return { route, summary, description, gives: GIVES_BY_TAG[tags[0]], parts, options, storable };
}
