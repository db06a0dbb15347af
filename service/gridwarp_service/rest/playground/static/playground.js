// Turns the controls into a call whenever they change, and shows what comes back.

import { maskFile, runCall, viewResult } from "./calls.js";
import { readControls, showControls } from "./controls.js";
import { copyOnClick } from "./copying.js";
import { $, element, prose } from "./dom.js";
import { showNotes } from "./notes.js";
import { partsDropped, showPanel, showParts } from "./panels.js";
import { BLANK, SAMPLES, fileOf } from "./samples.js";
import { readOps } from "./schema.js";
import { SERVER, fetchSchema, poster, timingsOf, warningsOf } from "./server.js";
import { curl, python } from "./snippets.js";
import { viewPart } from "./views.js";
import { draw, makeZoomable, resetZoom, zoomBy } from "./zoom.js";

const TYPING_PAUSE_MS = 300;
const MAX_SAMPLE_VECTORS = 2 ** 18;

const ops = await fetchSchema().then(readOps, (error) => {
  showNotes({ error });
  throw error;
});
let op, sample;
let chosen = {}; // The user's own files by part, which take the sample's place. Null is no file.
let touched; // The name of the part or option that was changed last.
let running = new AbortController();
let latest; // The promise of the newest run.

function openJob(route, sampleName) {
  [op, sample, touched] = [ops.get(route), SAMPLES[sampleName] ?? BLANK, undefined];
  chosen = Object.fromEntries(Object.entries(chosen).filter(([, file]) => file));
  $("#op").value = route;
  $("#sample").value = sampleName ?? "";
  $("#summary").replaceChildren(element("b", {}, `${op.summary}. `), ...prose(op.description));
  $("#point").replaceChildren(...prose(sample.point));
  showControls(op, sample.options);
  showParts(op, choose);
  resetZoom();
  choose({});
}

function choose(files) {
  chosen = { ...chosen, ...files };
  touched = Object.keys(files)[0];
  // No sample is named while it is not as it came, so that it can be picked again.
  if (op.parts.some(({ name }) => name in chosen)) $("#sample").value = "";
  $("#point").hidden = op.parts.some(({ name }) => chosen[name]);
  start();
}

function start(delay = 0) {
  running.abort();
  const { signal } = (running = new AbortController());
  $("main").ariaBusy = true;
  latest = new Promise((resolve) => setTimeout(resolve, delay)).then(() => run(signal));
}

async function settled() {
  for (let awaited; awaited !== latest; ) await (awaited = latest);
}

async function run(signal) {
  if (signal.aborted) return;
  const post = poster($("#key").value.trim(), signal);
  const call = { op, files: {}, options: readControls(op) };
  const outcome = {};
  try {
    outcome.input = await gatherFiles(post, call, signal);
    Object.assign(outcome, await runCall(post, call));
    // What cannot be drawn, such as a volume's flow, can still be saved.
    const undrawn = (error) => ({ result: { text: `Not drawn. ${error.message}` } });
    const views = await viewResult(post, call, outcome.output, outcome.input).catch(undrawn);
    Object.assign(outcome, views, { maskFile: views.mask && (await maskFile(views.mask)) });
  } catch (error) {
    outcome.error = error.status === 401 ? askForKey() : error;
  }
  if (signal.aborted) return;
  showOutcome(call, outcome);
  $("main").ariaBusy = false;
}

/** Fill in the call's files and show them. Gives the subject's view. */
async function gatherFiles(post, { op, files, options }, signal) {
  let subject;
  for (const [index, { name }] of op.parts.entries()) {
    const file = await fileFor(name, options, subject?.tensor ?? subject?.picture);
    const isImage = index === 0 && op.gives === "image";
    const view = file && (await viewPart(post, file, options, isImage));
    signal.throwIfAborted();
    if (file) files[name] = withOwnName(file, name, Object.values(files));
    if (index === 0) subject = view;
    showPanel($(`#part-${name}`), view, files[name]);
  }
  return subject;
}

function fileFor(part, options, size) {
  if (options.field_id && part === op.storable) return null;
  if (part in chosen) return chosen[part];
  if (!sample.parts[part]) return null;
  // At a photo's size a sample flow would be 100 MB in every request, so the server enlarges it.
  const enlarger = part.endsWith("flow") && $("#option-flow_resize");
  if (!enlarger || !size || size.width * size.height <= MAX_SAMPLE_VECTORS) {
    return fileOf(sample.parts[part], size);
  }
  enlarger.value = options.flow_resize ??= "scale";
  const shrink = Math.sqrt(MAX_SAMPLE_VECTORS / (size.width * size.height));
  const [width, height] = [size.width, size.height].map((side) => Math.ceil(side * shrink));
  return fileOf(sample.parts[part], { width, height });
}

/** The snippets look for all files in one folder, where two cannot share a name. */
function withOwnName(file, part, others) {
  const isTaken = others.some(({ name }) => name === file.name);
  return isTaken ? new File([file], `${part}-${file.name}`) : file;
}

function showOutcome(call, { input, reply, output = {}, result, isList, mask, maskFile, error }) {
  const stored = output.id && { caption: `Stored as ${output.id}` };
  showPanel($("#result"), result && { ...result, ...stored }, output.file);
  showPanel($("#mask"), mask, maskFile);
  draw($("#before canvas"), result?.picture && input);

  const given = Object.keys({ ...call.files, ...call.options });
  showNotes({ error, warnings: reply && warningsOf(reply) }, given, touched);
  const figure = ([term, value]) =>
    element("div", {}, element("dt", {}, term), element("dd", {}, value));
  $("#timings").replaceChildren(...(reply ? timingsOf(reply) : []).map(figure));

  const server = { url: SERVER, needsKey: !$("#key-label").hidden };
  $("#curl").textContent = curl(server, call, output);
  $("#python").textContent = python(server, call, { ...output, isList });
}

/** The key lives in its field alone: it is not stored, and the snippets do not show it. */
function askForKey() {
  if ($("#key-label").hidden) {
    $("#key-label").hidden = false;
    $("#key").focus();
  }
  $("#info").hidden = true; // A link cannot carry the key.
  const isWrong = Boolean($("#key").value);
  return new Error(isWrong ? "The server refused this API key." : "Enter the server's API key.");
}

function showComparison() {
  $("#before").hidden = $("#wipe").hidden = !$("#compare").checked;
  $(".stage", $("#result")).style.setProperty("--wipe", `${$("#wipe").value}%`);
}

const samplesOf = (route) => Object.keys(SAMPLES).filter((name) => SAMPLES[name].route === route);

for (const route of ops.keys()) {
  const choices = samplesOf(route).map((name) => new Option(name));
  $("#op").append(new Option(route));
  if (choices.length) $("#sample").append(element("optgroup", { label: route }, ...choices));
}
$("#op").addEventListener("change", ({ target }) => {
  openJob(target.value, samplesOf(target.value)[0]);
});
$("#sample").addEventListener("change", ({ target }) => {
  chosen = {};
  openJob(SAMPLES[target.value].route, target.value);
});
$("#options").addEventListener("input", ({ target }) => {
  touched = target.name;
  start(target.type === "text" ? TYPING_PAUSE_MS : 0);
});
$("#key").addEventListener("change", () => start());
for (const form of document.forms) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    start();
  });
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  choose(partsDropped(event, op));
});

for (const stage of document.querySelectorAll(".stage")) makeZoomable(stage);
$("#zoom-in").addEventListener("click", () => zoomBy(2));
$("#zoom-out").addEventListener("click", () => zoomBy(0.5));
$("#zoom-reset").addEventListener("click", resetZoom);
for (const id of ["#compare", "#wipe"]) $(id).addEventListener("input", showComparison);
for (const id of ["curl", "python"]) copyOnClick($(`#copy-${id}`), $(`#${id}`), settled);

const [firstName, { route: firstRoute }] = Object.entries(SAMPLES)[0];
openJob(firstRoute, firstName);
