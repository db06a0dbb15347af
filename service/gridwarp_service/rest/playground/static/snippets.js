// Spells a call for curl and for Python. `output` tells what the call gave; it is empty for a
// refused call, whose snippets then print the refusal.

import { otherTargets, suffixOf } from "./calls.js";
import { fromJson, stepsIn, takes } from "./values.js";

const PLAIN_WORD = /^[\w@=.,:/+-]+$/;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const PYTHON_WORDS = { true: "True", false: "False", null: "None" };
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
  const isChain = op.route === "chain";
  const steps = isChain && stepsWithFiles(call);
  if (options.field_id || (isChain && !steps)) return pythonWithoutSdk(server, call, output);
  const sources = op.parts
    .filter(({ step }) => !step)
    .flatMap(({ name, isRequired }, index) => {
      const source = sourceOf(call, name);
      if (isRequired || index === 0) return source ? string(source) : "None";
      return source ? `${name}=${string(source)}` : [];
    });
  if (isChain) sources.splice(1, 0, "steps");
  const keywords = withFormat(options, output).flatMap(([name, value]) => {
    const option = op.options.find((each) => each.name === name);
    return option && name !== "steps" ? `${name}=${literal(value, option)}` : [];
  });
  const key = server.needsKey ? ', api_key=os.environ["GRIDWARP_API_KEY"]' : "";
  return [
    ...(server.needsKey ? ["import os"] : []),
    "import gridwarp",
    "",
    `client = gridwarp.Client(${string(server.url)}${key})`,
    ...(isChain ? ["steps = [", ...steps.map((step) => `    ${fromValue(step)},`), "]"] : []),
    `${output.isList ? "results" : "result"} = client.${op.route.replaceAll("-", "_")}(`,
    ...wrapped([...sources, ...keywords].map((each) => `${each},`)).map((line) => `    ${line}`),
    ")",
    ...ending(call, output),
  ].join("\n");
}

/** A part's path, or a camera as it was typed. */
const sourceOf = ({ files, options }, part) => (files[part] ? pathOf(files[part]) : options[part]);

/** The SDK takes a chain's files inside its steps. Null if they cannot all be put there. */
function stepsWithFiles(call) {
  const steps = stepsIn(call.options.steps);
  if (!steps.every((step) => step?.op && !step.field_id)) return null;
  for (const part of call.op.parts.filter(({ name, step }) => step && sourceOf(call, name))) {
    const step = steps.find((each) => takes(each, part) && (each[part.name] ?? true) === true);
    if (!step) return null;
    step[part.name] = sourceOf(call, part.name);
  }
  return steps;
}

function ending(call, { id, file, stem, suffix, isZip, isList, entries }) {
  if (id) return ["print(result.id)"];
  if (!file) return [];
  if (!isZip && !isList) return [`result.save(${string(file.name)})`];
  const name = (target, suffix) =>
    isList ? `f"${stem}${target}-{n:04}.${suffix}"` : `"${stem}${target}.${suffix}"`;
  const lineFor = (target) => {
    if (target !== "labels") return `print(result.${target})`;
    const entry = entries.find((each) => each.name.startsWith("labels"));
    return `result.labels.save(${name("-labels", suffixOf(entry))})`;
  };
  const first = call.files.image ? [`result.save(${name("", suffix)})`] : [];
  const lines = [...first, ...otherTargets(call).map(lineFor)];
  if (!isList) return lines;
  return ["for n, result in enumerate(results):", ...lines.map((line) => `    ${line}`)];
}

/** For what the SDK cannot say, such as a stored field by its bare id. */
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
  if (option.type === "boolean") return PYTHON_WORDS[text];
  if (option.choices || option.name.endsWith("_key")) return string(text);
  if (NUMBER.test(text)) return text;
  const items = text.split(/ *, */);
  if (items.every((item) => NUMBER.test(item))) return `(${items.join(", ")})`;
  return isArray(text) ? text : string(text);
}

// Brackets around a lone matrix mean nothing in text, but would make a list a batch.
const isArray = (text) => /^\[[\d\s.,[\]-]+$/.test(text) && fromJson(text)?.length > 1;

/** What JSON held, as Python's literal. */
function fromValue(value) {
  if (Array.isArray(value)) return `[${value.map(fromValue).join(", ")}]`;
  if (typeof value === "string" || typeof value === "number") return string(value);
  if (value === null || typeof value === "boolean") return PYTHON_WORDS[value];
  const entry = ([key, item]) => `${string(key)}: ${fromValue(item)}`;
  return `{${Object.entries(value).map(entry).join(", ")}}`;
}

function wrapped(words) {
  const lines = [];
  for (const word of words) {
    const fits = lines.length && lines.at(-1).length + word.length < LINE_LENGTH;
    lines.push(fits ? `${lines.pop()} ${word}` : word);
  }
  return lines;
}
