// Spell a request as a curl line and as Python. `files` and `options` map names to their values.

const quoted = (word) =>
  /^[\w@=.,:/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

// Inside -F, curl reads a comma or a semicolon as the end of a file's name unless that is quoted.
const upload = (name) => `@${/[,;"]/.test(name) ? JSON.stringify(name) : name}`;

function literal(text) {
  if (text.includes(",")) return `(${text.split(",").map((item) => literal(item.trim())).join(", ")})`;
  if (text === "true" || text === "false") return text === "true" ? "True" : "False";
  return /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text) ? text : JSON.stringify(text);
}

export function curl(server, op, files, options, format) {
  const form = (fields) => fields.map(([name, value]) => `-F ${quoted(`${name}=${value}`)}`).join(" ");
  return [
    `curl ${quoted(`${server.url}/v1/${op}`)}`,
    ...(server.needsKey ? ['-H "Authorization: Bearer $GRIDWARP_API_KEY"'] : []),
    form(Object.entries(files).map(([part, file]) => [part, upload(file.name)])),
    form(Object.entries({ ...options, format })),
    `-o ${quoted(`out.${format}`)}`,
  ].join(" \\\n  ");
}

export function python(server, op, files, options, format) {
  const names = Object.values(files).map((file) => JSON.stringify(file.name));
  const keywords = Object.entries(options).map(([name, value]) => `${name}=${literal(value)}`);
  const call = `result = client.${op.replace("-", "_")}(`;
  const key = server.needsKey ? ', api_key=os.environ["GRIDWARP_API_KEY"]' : "";
  return [
    ...(server.needsKey ? ["import os"] : []),
    "import gridwarp",
    `client = gridwarp.Client(${JSON.stringify(server.url)}${key})`,
    `${call}${names.join(", ")},`,
    `${" ".repeat(call.length)}${keywords.join(", ")})`,
    `result.save(${JSON.stringify(`out.${format}`)})`,
  ].join("\n");
}
