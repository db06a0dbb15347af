// What is the user's and what is a sample's. Every call is made from here, and from nowhere else.
//
// The user's are the files that they gave and the options that they set. Those are always sent.
// The rest is borrowed, and is worked out anew for each call:
//
//   - While the user has given no file, it is the sample's files and options.
//   - From their first file on, nothing of the sample's is left. If the op then lacks something
//     that it cannot run without, a stand-in is borrowed, and the page marks it as one.

import { BLANK, SAMPLES, fileOf } from "./samples.js";
import { standInFor, standInOptions } from "./stand-ins.js";

const without = (entries, isDropped) =>
  Object.fromEntries(Object.entries(entries).filter((entry) => !isDropped(...entry)));

export class Job {
  #removed = new Set(); // The sample's parts that the user took out.
  #dragged = {}; // The borrowed `points`, once their corners have been dragged.

  /** `files` are the user's, by part. They may include parts that only other ops have. */
  constructor(op, sampleName, files = {}) {
    Object.assign(this, { op, sampleName, sample: SAMPLES[sampleName] ?? BLANK });
    this.own = { files, options: {} };
  }

  get isOwn() {
    return this.op.parts.some(({ name }) => this.own.files[name]);
  }

  get isEdited() {
    return this.#removed.size + Object.keys({ ...this.#dragged, ...this.own.options }).length > 0;
  }

  /** The names of the options to show first, which include all that may be borrowed. */
  get featured() {
    const first = this.isOwn ? standInOptions(this.op.route) : [];
    const others = Object.keys({ ...this.sample.options, ...this.own.options });
    return [...new Set([...first, ...others])];
  }

  /** The user's options that differ from the op's defaults. */
  get ownOptions() {
    return this.#sent(this.own.options);
  }

  /** Give a part one of the user's files, or with null no file. */
  setFile(part, file) {
    if (!file && !this.isOwn) return this.#removed.add(part);
    // Dragged corners belong to the image that they were dragged on.
    if (!this.isOwn || part === this.op.parts[0].name) this.#dragged = {};
    delete this.own.options[part]; // A camera that was typed.
    this.own.files[part] = file;
  }

  setOption(name, text) {
    this.own.options[name] = text;
  }

  dragCorners(corners) {
    const options = "points" in this.own.options ? this.own.options : this.#dragged;
    options.points = JSON.stringify(corners);
  }

  /** The file of the op's first part, for whose size the stand-ins are made. */
  async subject() {
    const [{ name }] = this.op.parts;
    return (await this.call()).files[name];
  }

  /**
   * The `op`, `files` and `options` to send; the `shown` text of each control; and the names of
   * the `standIns`. Without the subject's `size`, there are none of those.
   */
  async call(size) {
    const { op, own } = this;
    const borrowed = this.#borrowed(size);
    const shown = { ...borrowed.options, ...own.options };
    const options = this.#sent(shown);
    const madeFor = this.isOwn ? size : undefined; // A sample's files have sizes of their own.
    const files = {};
    for (const { name } of op.parts) {
      const isReplaced = options[name] || (options.field_id && name === op.storable);
      const maker = borrowed.parts[name];
      const file = !isReplaced && (own.files[name] ?? (maker && (await fileOf(maker, madeFor))));
      if (file) files[name] = withOwnName(file, name, Object.values(files));
    }
    const names = this.isOwn ? Object.keys({ ...borrowed.parts, ...borrowed.options }) : [];
    const standIns = names.filter((name) => !(name in own.options || name in this.#dragged));
    return { op, files, options, shown, standIns };
  }

  #borrowed(size) {
    const given = { ...this.#dragged, ...this.own.files, ...this.ownOptions };
    if (this.isOwn) return standInFor(this.op.route, size, given);
    const parts = without(this.sample.parts, (name) => this.#removed.has(name));
    return { parts, options: { ...this.sample.options, ...this.#dragged } };
  }

  #sent(options) {
    return without(options, (name, text) => {
      const option = this.op.options.find((each) => each.name === name);
      // A typed default still counts: a `quality` of 95 makes WebP lossy.
      return !text || (option?.choices && text === `${option.default}`);
    });
  }
}

/** The snippets look for all files in one folder, where two cannot share a name. */
function withOwnName(file, part, others) {
  const isTaken = others.some(({ name }) => name === file.name);
  return isTaken ? new File([file], `${part}-${file.name}`) : file;
}
