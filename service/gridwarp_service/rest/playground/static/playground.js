// Turns the form into a request whenever it changes, and shows what comes back.

import { sampleField, sampleImage } from "./samples.js";
import { curl, python } from "./snippets.js";
import { rangeOf, readReply, toPicture } from "./tensors.js";

const MODES = ["bilinear", "nearest", "bicubic", "lanczos"];
const SAMPLING = { modes: MODES, controls: ["padding", "antialias"] };
const OPS = {
  warp: { ...SAMPLING, part: "flow", formula: "out[y, x] = image[y + v, x + u]" },
  remap: { ...SAMPLING, part: "map", formula: "out[y, x] = image at map[y, x], in pixels" },
  "grid-sample": { ...SAMPLING, part: "grid", formula: "out[y, x] = image at grid[y, x], -1 to 1" },
  transform: {
    modes: MODES,
    controls: ["padding", "antialias", "matrix"],
    formula: "The matrix leads from input to result",
  },
  resize: {
    modes: [...MODES, "area"],
    controls: ["antialias", "scale"],
    formula: "Each side is multiplied by the scale",
  },
  splat: {
    part: "flow",
    modes: ["bilinear", "nearest"],
    controls: ["padding"],
    formula: "out[y + v, x + u] receives image[y, x]",
  },
};
const IMAGE_OPTIONS = ["layout", "image_key", "exif_orientation"];
const FIELD_OPTIONS = ["disparity", "field_key", "vector_axis"];
const AS_TENSORS = { format: "safetensors", mask: "true" };
const SERVER = new URL(".", location).href.replace(/\/$/, "");

const $ = (selector) => document.querySelector(selector);
const controls = $("form").elements;
const sample = sampleImage();
let chosen = {}; // The user's own `image` and `field`, which take the samples' place.
let running = new AbortController();

async function run() {
  running.abort();
  const { signal } = (running = new AbortController());
  const stale = new Set(["input", "flow", "result", "mask"]);
  const show = (panel, picture, caption) => {
    signal.throwIfAborted();
    stale.delete(panel);
    draw(panel, picture, caption);
  };
  fitControls();
  $("#panels").ariaBusy = true;
  let message = "";
  try {
    await request(show, signal);
  } catch (error) {
    if (signal.aborted) return;
    message = error.message;
    $("#timings").replaceChildren();
    $("#warnings").replaceChildren();
    for (const panel of stale) draw(panel, null, "");
  }
  $("#error").textContent = message;
  $("#panels").ariaBusy = false;
}

async function request(show, signal) {
  const [name, op, options] = [controls.op.value, OPS[controls.op.value], readOptions()];
  const files = { image: chosen.image ?? (await sample) };
  offer("input", files.image);

  // The server reads more formats than a browser does, so it decodes the input for us as well.
  const unchanged = { ...pick(options, IMAGE_OPTIONS), scale: "1", ...AS_TENSORS };
  const input = readReply((await post("resize", { ...files, ...unchanged }, signal)).body).image;
  const range = rangeOf(input);
  show("input", toPicture(input, range), `${files.image.name} · ${describe(input)}`);

  if (op.part) {
    const field = chosen.field ?? sampleField(controls.sample.value, op.part, input);
    const flow = chosen.field ?? sampleField(controls.sample.value, "flow", input);
    files[op.part] = field;
    offer("flow", field);
    const { body } = await post("flow-view", { flow, ...pick(options, FIELD_OPTIONS) }, signal);
    show("flow", await createImageBitmap(new Blob([body])), field.name);
  } else {
    show("flow", null, `${name} takes none`);
  }

  const isPicture = input.dtype === "uint8" && input.channels <= 4 && !options.precision;
  const format = options.format ?? (isPicture ? "png" : options.mask ? "npz" : "npy");
  const server = { url: SERVER, needsKey: Boolean(controls.key.value) };
  $("#curl").textContent = curl(server, name, files, options, format);
  $("#python").textContent = python(server, name, files, options, format);

  const reply = await post(name, { ...files, ...options, ...AS_TENSORS }, signal);
  const { image, mask } = readReply(reply.body);
  // Under `nearest` a palette picture comes back as its indices, which have a range of their own.
  const isLabels = image.channels !== input.channels;
  const shown = isLabels ? rangeOf({ values: image.values }) : range;
  const inside = mask.values.reduce((sum, value) => sum + value, 0) / mask.values.length;
  show("result", toPicture(image, shown), describe(image));
  show("mask", toPicture(mask, [0, 1]), `${(100 * inside).toFixed(1)}% inside`);
  showTimings(reply);
  showWarnings(reply);
}

async function post(route, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const sent = { method: "POST", headers: authorization(), body, signal };
  const began = performance.now();
  const response = await fetch(`v1/${route}`, sent).catch(() => {
    throw new Error(`Cannot reach ${SERVER}. Check that the server is running, then press Run.`);
  });
  if (response.status === 401) throw askForKey();
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The server answered ${response.status}.`);
  }
  const content = await response.arrayBuffer();
  return { body: content, headers: response.headers, elapsed: performance.now() - began };
}

/** The key lives in its field alone: it is not stored, and the snippets do not show it. */
function authorization() {
  const key = controls.key.value.trim();
  if (/[^!-~]/.test(key)) throw new Error("An API key has no spaces, and only ASCII characters.");
  return key ? { Authorization: `Bearer ${key}` } : {};
}

function askForKey() {
  controls.key.parentElement.hidden = false;
  controls.key.focus();
  $("#info").hidden = true; // A link cannot carry the key.
  const isWrong = Boolean(controls.key.value);
  return new Error(isWrong ? "The server refused this API key." : "Enter the server's API key.");
}

/** The options that differ from the op's defaults, as form fields. */
function readOptions() {
  const options = { mode: controls.mode.value };
  for (const name of ["padding", "precision"]) {
    const { disabled, selectedIndex, value } = controls[name];
    if (!disabled && selectedIndex > 0) options[name] = value;
  }
  for (const name of ["matrix", "scale"]) {
    if (!controls[name].disabled && controls[name].value) options[name] = controls[name].value;
  }
  const { disabled, checked } = controls.antialias;
  if (!disabled && checked !== (controls.op.value === "resize")) options.antialias = `${checked}`;
  for (const word of controls.more.value.match(/\S+/g) ?? []) {
    const [, name, value] = word.match(/^(\w+)=(.+)$/) ?? [];
    if (!name) throw new Error(`More options: write "${word}" as name=value, with no spaces.`);
    options[name] = value;
  }
  return options;
}

/** Leave only the controls that the chosen op has. */
function fitControls() {
  const op = OPS[controls.op.value];
  for (const name of ["padding", "antialias", "matrix", "scale"]) {
    controls[name].disabled = !op.controls.includes(name);
  }
  for (const { parentElement, disabled } of [controls.matrix, controls.scale]) {
    parentElement.hidden = disabled;
  }
  for (const option of controls.mode.options) option.disabled = !op.modes.includes(option.value);
  if (!op.modes.includes(controls.mode.value)) controls.mode.selectedIndex = 0;
  $("#flow footer").hidden = !op.part;
  $("#formula").textContent = op.formula;
}

function draw(panel, picture, caption) {
  const canvas = $(`#${panel} canvas`);
  $(`#${panel} figcaption span`).textContent = caption;
  canvas.hidden = !picture;
  if (!picture) return;
  [canvas.width, canvas.height] = [picture.width, picture.height];
  const pen = canvas.getContext("2d");
  if (picture instanceof ImageData) pen.putImageData(picture, 0, 0);
  else pen.drawImage(picture, 0, 0);
}

/** The snippets name these files, so a sample can be saved. */
function offer(panel, file) {
  const link = $(`#${panel} a`);
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(file);
  link.download = file.name;
  link.ariaLabel = `Save ${file.name}`;
}

function showWarnings({ headers }) {
  const details = (headers.get("X-Warning") ?? "").matchAll(/detail=("(?:[^"\\]|\\.)*")/g);
  $("#warnings").textContent = Array.from(details, ([, text]) => JSON.parse(text)).join("\n");
}

function showTimings({ headers, elapsed }) {
  const stages = (headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.-]+)/g);
  const figures = [
    ...Array.from(stages, ([, stage, duration]) => [stage, `${duration} ms`]),
    ["round trip", `${elapsed.toFixed(0)} ms`],
    ["backend", headers.get("X-Backend")],
  ];
  const element = (tag, ...children) => {
    const created = document.createElement(tag);
    created.append(...children);
    return created;
  };
  $("#timings").replaceChildren(
    ...figures.map(([term, value]) => element("div", element("dt", term), element("dd", value))),
  );
}

const describe = ({ width, height, dtype }) => `${width}×${height} ${dtype}`;
const pick = (options, names) =>
  Object.fromEntries(Object.entries(options).filter(([name]) => names.includes(name)));

function choose(files) {
  chosen = { ...chosen, ...files };
  // No sample is named while it is not in use, so that any of them can be picked again.
  if (chosen.field) controls.sample.selectedIndex = -1;
  run();
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
$("form").addEventListener("change", ({ target }) => {
  if (target === controls.sample) delete chosen.field;
  if (target === controls.op) controls.antialias.checked = target.value === "resize";
  run();
});

for (const panel of document.querySelectorAll("[data-part]")) {
  const picker = panel.querySelector("input");
  picker.addEventListener("change", () => {
    if (picker.files.length) choose({ [panel.dataset.part]: picker.files[0] });
    picker.value = "";
  });
  panel.addEventListener("dragover", () => panel.classList.add("dropping"));
  for (const type of ["dragleave", "drop"]) {
    panel.addEventListener(type, () => panel.classList.remove("dropping"));
  }
}

// One file dropped on a panel is that panel's. Otherwise its name tells what it is likely to be.
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  const files = [...event.dataTransfer.files];
  if (!files.length) return;
  event.preventDefault();
  const aimedAt = files.length === 1 && event.target.closest("[data-part]")?.dataset.part;
  const guess = ({ name }) => (/\.(flo5?|pfm)$|flow|map|grid\b/i.test(name) ? "field" : "image");
  choose(Object.fromEntries(files.map((file) => [aimedAt || guess(file), file])));
});

for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", async () => {
    const snippet = $(`#${button.dataset.copies}`);
    // The clipboard is closed to plain HTTP beyond localhost; the text is then left selected.
    getSelection().selectAllChildren(snippet);
    await navigator.clipboard?.writeText(snippet.textContent);
  });
}

run();
