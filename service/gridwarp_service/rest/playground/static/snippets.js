// Spells a call for curl and for Python. `output` tells what the call gave; it is empty for a
// refused call, whose snippets then print the refusal.

const PLAIN_WORD = /^[\w@=.,:/+-]+$/;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const LINE_LENGTH = 64;

const quoted = (word) => (PLAIN_WORD.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const string = JSON.stringify; // Python reads a JSON string as the same text.
const withFormat = (options, { format }) =>
  Object.entries(format ? { ...options, format } : options);

/** To curl `-` is its standard input, and the SDK takes `equirect` and `{…` for a camera. */
const pathOf = ({ name }) => (/^(-|equirect\w*|\{.*)$/is.test(name.trim()) ? `./${name}` : name);

export function curl(server, { op, files, options }, output) {
  // Inside -F, curl has a syntax of its own, with meanings for , ; " and a leading @ or <.
  const upload = ([part, file]) => {
    const path = pathOf(file);
    const name = /[,;"\\]|^\s|\s$/.test(path) ? `"${path.replace(/["\\]/g, "\\$&")}"` : path;
    return `-F ${quoted(`${part}=@${name}`)}`;
  };
  const field = ([name, value]) =>
    `${/^[\w.,+-]+$/.test(value) ? "-F" : "--form-string"} ${quoted(`${name}=${value}`)}`;
  return [
    `curl --fail-with-body ${quoted(`${server.url}/v1/${op.route}`)}`,
    ...(server.needsKey ? ['-H "Authorization: Bearer $GRIDWARP_API_KEY"'] : []),
    ...wrapped(Object.entries(files).map(upload)),
    ...wrapped(withFormat(options, output).map(field)),
    ...(output.file ? [`-o ${output.file.name}`] : []),
  ].join(" \\\n  ");
}

export function python(server, call, output) {
  const { op, files, options } = call;
  if (options.field_id) return pythonWithoutSdk(server, call, output);
  const sources = op.parts
    .filter(({ name, isRequired }) => isRequired || files[name])
    .map(({ name, isRequired }) => {
      const source = files[name] ? string(pathOf(files[name])) : "None";
      return isRequired ? source : `${name}=${source}`;
    });
  const keywords = withFormat(options, output).map(([name, value]) => {
    const option = op.options.find((each) => each.name === name);
    return `${name}=${literal(value, option)}`;
  });
  const key = server.needsKey ? ', api_key=os.environ["GRIDWARP_API_KEY"]' : "";
  const isList = output.isZip || output.isList;
  return [
    ...(server.needsKey ? ["import os"] : []),
    "import gridwarp",
    "",
    `client = gridwarp.Client(${string(server.url)}${key})`,
    `${isList ? "results" : "result"} = client.${op.route.replaceAll("-", "_")}(`,
    ...wrapped([...sources, ...keywords].map((each) => `${each},`)).map((line) => `    ${line}`),
    ")",
    ...ending(output, isList),
  ].join("\n");
}

function ending({ id, file, stem, suffix }, isList) {
  if (id) return ["print(result.id)"];
  if (!file) return [];
  if (!isList) return [`result.save(${string(file.name)})`];
  return ["for n, result in enumerate(results):", `    result.save(f"${stem}-{n:04}.${suffix}")`];
}

/** The SDK names a stored field by a handle, and has no way to take a bare id. */
function pythonWithoutSdk(server, { op, files, options }, output) {
  const uploads = Object.entries(files).map(
    ([part, file]) => `${string(part)}: Path(${string(file.name)}).read_bytes()`,
  );
  const fields = withFormat(options, output).map(
    ([name, value]) => `${string(name)}: (None, ${string(value)})`,
  );
  const key = '    headers={"Authorization": "Bearer " + os.environ["GRIDWARP_API_KEY"]},';
  return [
    ...(server.needsKey ? ["import os"] : []),
    "from pathlib import Path",
    "import httpx",
    "",
    "reply = httpx.post(",
    `    ${string(`${server.url}/v1/${op.route}`)},`,
    ...(server.needsKey ? [key] : []),
    "    files={",
    ...[...uploads, ...fields].map((entry) => `        ${entry},`),
    "    },",
    "    timeout=120,",
    ").raise_for_status()",
    output.file ? `Path("${output.file.name}").write_bytes(reply.content)` : "print(reply.text)",
  ].join("\n");
}

/** A value as Python would have it. In doubt it stays text, which the SDK reads as a form's. */
function literal(text, option) {
  if (option.type === "boolean") return text === "true" ? "True" : "False";
  if (option.enum || option.name.endsWith("_key")) return string(text);
  if (NUMBER.test(text)) return text;
  const items = text.split(/ *, */);
  if (items.every((item) => NUMBER.test(item))) return `(${items.join(", ")})`;
  return isArray(text) ? text : string(text);
}

function isArray(text) {
  if (!/^\[[\d\s.,[\]-]+$/.test(text)) return false;
  try {
    // Brackets around a lone matrix mean nothing in text, but would make a list a batch.
    return JSON.parse(text).length > 1;
  } catch {
    return false;
  }
}

function wrapped(words) {
  const lines = [];
  for (const word of words) {
    const fits = lines.length && lines.at(-1).length + word.length < LINE_LENGTH;
    lines.push(fits ? `${lines.pop()} ${word}` : word);
  }
  return lines;
}
