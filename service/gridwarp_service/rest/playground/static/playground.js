// Runs the job whenever the user changes it, and shows what comes back.

import { maskFile, runCall, viewResult } from "./calls.js";
import { onEdit, showControls, showValues } from "./controls.js";
import { copyOnClick } from "./copying.js";
import { $, element, prose } from "./dom.js";
import { sortFiles } from "./drops.js";
import { Job } from "./job.js";
import { showCorners, showMarks } from "./marks.js";
import { showNotes } from "./notes.js";
import { save, showInputs, showPanel, showParts } from "./panels.js";
import { SAMPLES } from "./samples.js";
import { readOps } from "./schema.js";
import { SERVER, fetchSchema, poster, timingsOf, warningsOf } from "./server.js";
import { curl, python } from "./snippets.js";
import { cornersIn, fromJson } from "./values.js";
import { notDrawn, viewPart } from "./views.js";
import { draw, makeZoomable, resetZoom, zoomBy } from "./zoom.js";

const [TYPING_PAUSE_MS, DRAGGING_PAUSE_MS] = [300, 60];
const UNREADABLE = [415, 422];

const ops = await fetchSchema().then(readOps, (error) => {
  showNotes({ error });
  throw error;
});
let job;
let touched; // The name of the part or option that was changed last.
let running = new AbortController();
let latest; // The promise of the newest run.

function openJob(route, sampleName, ownFiles) {
  const op = ops.get(route);
  job = new Job(op, sampleName, ownFiles);
  $("#op").value = route;
  $("#summary").replaceChildren(element("b", {}, `${op.summary}. `), ...prose(op.description));
  showParts(op, setFiles);
  showControls(job);
  resetZoom();
  changed();
}

function setFiles(files) {
  const wasOwn = job.isOwn;
  for (const [part, file] of Object.entries(files)) job.setFile(part, file);
  if (job.isOwn !== wasOwn) showControls(job);
  changed(Object.keys(files)[0]);
}

function dragCorners(corners) {
  job.dragCorners(corners);
  changed("points", DRAGGING_PAUSE_MS);
}

/** Run the job after a pause, in place of any run that is under way. */
function changed(name, pause = 0) {
  touched = name;
  running.abort();
  const { signal } = (running = new AbortController());
  $("main").ariaBusy = true;
  $("#unsorted").replaceChildren();
  // No sample is selected unless it is as it came, so that it can be picked again.
  $("#sample option").text = job.isOwn ? "Your own" : `${job.sampleName}, edited`;
  $("#sample").value = job.isOwn || job.isEdited ? "" : job.sampleName;
  latest = new Promise((resolve) => setTimeout(resolve, pause)).then(() => run(signal));
}

/** Resolves once the page shows the job as it now stands. */
async function settled() {
  for (let awaited; awaited !== latest; ) await (awaited = latest);
}

async function run(signal) {
  if (signal.aborted) return;
  const post = poster($("#key").value.trim(), signal);
  const { call, inputs } = await readInputs(post, job);
  if (signal.aborted) return;
  showCall(call, inputs);
  const outcome = await outcomeOf(post, call, inputs);
  if (signal.aborted) return;
  showOutcome(call, inputs, outcome);
  $("main").ariaBusy = false;
}

/** The job's call, and a view of each of its files by part. */
async function readInputs(post, job) {
  const [first, ...others] = job.op.parts;
  const subject = await viewPart(post, first, await job.subject(), job.ownOptions);
  const call = await job.call(subject?.tensor);
  const inputs = { [first.name]: subject };
  for (const part of others) {
    inputs[part.name] = await viewPart(post, part, call.files[part.name], call.options);
  }
  return { call, inputs };
}

async function outcomeOf(post, call, inputs) {
  try {
    const { reply, output } = await runCall(post, call);
    // What cannot be drawn, such as a volume's flow, can still be saved.
    const undrawn = (error) => ({ result: notDrawn(error) });
    const views = await viewResult(post, call, output, inputs.image).catch(undrawn);
    return { reply, output, ...views, maskFile: views.mask && (await maskFile(views.mask)) };
  } catch (error) {
    if (error.status === 401) return { error: askForKey() };
    // An image that cannot be read is the cause, whatever else the op found wrong first.
    const fault = inputs.image?.error;
    return { error: UNREADABLE.includes(fault?.status) ? fault : error };
  }
}

function showCall(call, inputs) {
  const { op, options, standIns } = call;
  const names = new Intl.ListFormat("en").format(standIns.map((name) => `\`${name}\``));
  const borrowed = names && `Standing in until you give your own: ${names}.`;
  $("#point").replaceChildren(...prose(job.isOwn ? borrowed : job.sample.point));
  showValues(call);
  showInputs(call, inputs);
  if (op.gives !== "image") return;
  const [points, boxes] = [options.points, options.boxes].map(fromJson);
  const corners = op.route === "transform" ? cornersIn(options.points) : null;
  showMarks($("#part-image"), inputs.image, op.route === "chain" ? { points, boxes } : {});
  showCorners($("#part-image"), inputs.image, corners, dragCorners);
}

function showOutcome(call, inputs, outcome) {
  const { reply, output = {}, result, marks, isList, mask, maskFile, error } = outcome;
  const stored = output.id && { caption: `Stored as ${output.id}` };
  showPanel($("#result"), result && { ...result, ...stored }, output.file);
  showMarks($("#result"), result, marks);
  $("#overlay-label").hidden = !marks;
  showPanel($("#mask"), mask, maskFile);
  draw($("#before canvas"), result?.picture && (inputs.onto ?? inputs[call.op.parts[0].name]));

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

/** One file dropped on a panel is that panel's. Other drops are sorted, or else refused whole. */
async function drop(files, panel) {
  if (panel && files.length === 1) return setFiles({ [panel.dataset.part]: files[0] });
  $("main").ariaBusy = true;
  try {
    setFiles(await sortFiles(files, job));
  } catch ({ message }) {
    changed(touched);
    $("#unsorted").replaceChildren(...prose(`No file was taken. ${message}`));
  }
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
$("#op").addEventListener("change", ({ target: { value } }) => {
  openJob(value, samplesOf(value)[0], job.own.files);
});
$("#sample").addEventListener("change", ({ target: { value } }) => {
  openJob(SAMPLES[value].route, value);
});
onEdit((name, text, isTyped) => {
  job.setOption(name, text);
  changed(name, isTyped ? TYPING_PAUSE_MS : 0);
});
$("#key").addEventListener("change", () => changed(touched));
addEventListener("submit", (event) => {
  event.preventDefault();
  changed(touched);
});

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  drop([...event.dataTransfer.files], event.target.closest("[data-part]"));
});

addEventListener("click", ({ target }) => {
  if (target.matches(".save")) settled().then(() => save(target.closest("figure")));
});
for (const id of ["curl", "python"]) copyOnClick($(`#copy-${id}`), $(`#${id}`), settled);

for (const stage of document.querySelectorAll(".stage")) makeZoomable(stage);
$("#zoom-in").addEventListener("click", () => zoomBy(2));
$("#zoom-out").addEventListener("click", () => zoomBy(0.5));
$("#zoom-reset").addEventListener("click", resetZoom);
for (const id of ["#compare", "#wipe"]) $(id).addEventListener("input", showComparison);

const [firstName, { route: firstRoute }] = Object.entries(SAMPLES)[0];
openJob(firstRoute, firstName);
