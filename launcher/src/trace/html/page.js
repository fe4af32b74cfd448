"use strict";
// Every panel has a fixed greatest height and shares one time axis, however many rows it holds.

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);

const COLORS = {
  "daemon launch": "#54278f", "queued": "#d9d9d9", "name lookup": "#b2182b", "ssh or srun": "#8c6bb1",
  "topology": "#1b7837", "connect": "#f768a1", "tunnel": "#ae017e", "report": "#cbc0e0", "mapping": "#8c510a",
  "launch": "#4a86c5", "spawn": "#0b5394", "before init": "#e69f00", "init": "#d55e00",
  "fence": "#a6d4f2", "run": "#4daf8d", "finalize": "#cc79a7", "stopping": "#444444", "teardown": "#8d96a5",
};
const FAILURE = "#e0001a";
const GUTTER = 170;
const ROW_HEIGHT = 18;
const LABEL_HEIGHT = 13;
const COLUMN_WIDTH = 2;
const color = (phase) => COLORS[data.phases[phase]];

const view = { from: 0, to: Math.max(data.end, 1) };
const panels = [];

function duration(microseconds) {
  const [divisor, unit] = microseconds >= 1e6 ? [1e6, "s"] : [1e3, "ms"];
  return `${+(microseconds / divisor).toPrecision(4)} ${unit}`;
}

function* slicesOf(row) {
  for (let i = 0; i < row.slices.length; i += 3) yield row.slices.slice(i, i + 3);
}

function size(bytes) {
  return bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** `offset` is its place in a level, and `top` the most that any rank has used. */
const MEASURES = [
  { name: "CPU use", offset: 1, top: 100, show: (percent) => `${percent}%` },
  { name: "Memory", offset: 2, top: 1, show: size },
];

/** The start, end and value of each of a row's levels. */
function* levelsOf({ levels }, { offset }) {
  for (let i = 0; i + 3 < levels.length; i += 3) yield [levels[i], levels[i + 3], levels[i + offset]];
}

function valueAt(row, measure, time) {
  for (const [start, end, value] of levelsOf(row, measure)) if (start <= time && time < end) return value;
}

class Panel {
  constructor(title) {
    this.note = document.createElement("small");
    this.canvas = document.createElement("canvas");
    const heading = document.createElement("h2");
    heading.append(title, " ", this.note);
    element("panels").append(heading, this.canvas);
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", title || "Time axis");
    this.listen();
    panels.push(this);
  }

  x(time) { return GUTTER + ((time - view.from) / (view.to - view.from)) * (this.width - GUTTER); }
  time(x) { return view.from + (Math.max(x - GUTTER, 0) / (this.width - GUTTER)) * (view.to - view.from); }
  describe() { return ""; }
  zoomRows() {}
  select() {}

  draw() {
    const height = this.height();
    this.canvas.style.height = `${height}px`;
    this.width = this.canvas.clientWidth;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.pen = this.canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "11px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
    this.paint(height);
  }

  label(text, x, y, room, fill = "#1c2330") {
    this.pen.fillStyle = fill;
    this.pen.fillText(text, x, y, room);
  }

  /** Fills a stretch of time, and returns its visible ends. */
  bar(fill, start, end, y, height) {
    if (end < view.from || start > view.to) return [0, 0];
    const [left, right] = [Math.max(this.x(start), GUTTER), Math.min(this.x(end), this.width)];
    this.pen.fillStyle = fill;
    this.pen.fillRect(left, y, Math.max(right - left, 0.7), height);
    return [left, right];
  }

  listen() {
    const { canvas } = this;
    let anchor = null;
    canvas.onpointerdown = (event) => {
      anchor = { x: event.offsetX, y: event.offsetY };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const { offsetX: x, offsetY: y } = event;
      showTip(anchor ? "" : this.describe(this.time(x), y), event);
      if (!anchor) return;
      this.draw();
      this.pen.fillStyle = "#1c233033";
      this.pen.fillRect(anchor.x, anchor.y, x - anchor.x, y - anchor.y);
    };
    canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
      if (!anchor) return;
      const [from, to] = [this.time(Math.min(x, anchor.x)), this.time(Math.max(x, anchor.x))];
      if (Math.abs(x - anchor.x) > 8 && to - from >= 10) Object.assign(view, { from, to });
      if (Math.abs(y - anchor.y) > 8) this.zoomRows(Math.min(y, anchor.y), Math.max(y, anchor.y));
      anchor = null;
      drawAll();
    };
    canvas.onpointercancel = () => { anchor = null; };
    canvas.onpointerleave = (event) => showTip("", event);
    canvas.ondblclick = reset;
  }
}

class Axis extends Panel {
  height() { return 18; }

  paint() {
    const rough = (view.to - view.from) / Math.max((this.width - GUTTER) / 110, 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const time = tick * step;
      const text = step >= 1e5 ? `${+(time / 1e6).toFixed(1)} s` : `${+(time / 1e3).toFixed(3)} ms`;
      this.bar("#596273", time, time, 0, 18);
      this.label(text, this.x(time) + 4, 9);
    }
  }
}

class Path extends Panel {
  height() { return 22; }

  paint() {
    for (const [phase, start, end, where] of data.path) {
      const [left, right] = this.bar(color(phase), start, end, 0, 22);
      const text = [data.phases[phase], where].filter(Boolean).join(": ");
      if (this.pen.measureText(text).width < right - left - 8) this.label(text, left + 4, 11, right - left, inkOn(color(phase)));
    }
  }

  describe(time) {
    const found = data.path.find(([, start, end]) => start <= time && time <= end);
    return found ? `${found[3]}\n${data.phases[found[0]]}: ${duration(found[2] - found[1])}`.trim() : "";
  }
}

/** How many of the chosen ranks are in each state, over time. */
class Census extends Panel {
  height() { return 64; }
  select() { this.rows = data.ranks.filter(matches); }

  paint(height) {
    const columns = Math.max(Math.floor(this.width - GUTTER), 0);
    const column = (time) => Math.min(Math.max(Math.round(this.x(time) - GUTTER), 0), columns);
    this.counts = data.phases.map(() => new Int32Array(columns + 1));
    for (const row of this.rows) {
      for (const [phase, start, end] of slicesOf(row)) {
        this.counts[phase][column(start)]++;
        this.counts[phase][column(end)]--;
      }
    }
    for (let x = 0; x < columns; x++) {
      let y = height;
      this.counts.forEach((counts, phase) => {
        if (x > 0) counts[x] += counts[x - 1];
        const part = (counts[x] / this.rows.length) * height;
        this.pen.fillStyle = color(phase);
        this.pen.fillRect(GUTTER + x, (y -= part), 1, part);
      });
    }
    this.label(`of ${this.rows.length}`, 0, height / 2, GUTTER);
  }

  describe(time) {
    const x = Math.floor(this.x(time) - GUTTER);
    const lines = this.counts.map((counts, phase) => counts[x] > 0 && `${data.phases[phase]}: ${counts[x]}`);
    return lines.filter(Boolean).join("\n");
  }
}

/** The least, the median and the most of what the chosen ranks use, over time. */
class Spread extends Panel {
  constructor(measure) {
    super(measure.name);
    this.measure = measure;
    this.note.textContent = "of a rank: the median, between the least and the most";
  }

  height() { return 64; }
  select() { [this.rows, this.computedFor] = [data.ranks.filter(matches), null]; }

  /** Kept, since a drag paints at every move. */
  columns() {
    const key = [view.from, view.to, this.width].join();
    if (this.computedFor === key) return this.spreads;
    const count = Math.max(Math.ceil((this.width - GUTTER) / COLUMN_WIDTH), 0);
    const column = (time) => Math.min(Math.max(Math.round((this.x(time) - GUTTER) / COLUMN_WIDTH), 0), count);
    const values = Array.from({ length: count }, () => []);
    for (const row of this.rows) {
      for (const [start, end, value] of levelsOf(row, this.measure)) {
        for (let i = column(start), last = column(end); i < last; i++) values[i].push(value);
      }
    }
    this.computedFor = key;
    const sorted = values.map((column) => Float64Array.from(column).sort());
    return (this.spreads = sorted.map((all) => all.length && [all[0], middleOf(all), all.at(-1)]));
  }

  paint(height) {
    const y = (value) => (height - 2) * (1 - value / this.measure.top);
    const fill = (style, x, top, thickness) => {
      this.pen.fillStyle = style;
      this.pen.fillRect(GUTTER + x * COLUMN_WIDTH, top, COLUMN_WIDTH, thickness);
    };
    this.bar("#f3f5f8", view.from, view.to, 0, height);
    this.columns().forEach((spread, x, all) => {
      if (!spread) return;
      const [least, median, most] = spread.map(y);
      const before = all[x - 1] ? y(all[x - 1][1]) : median;
      fill("#a9c6e8", x, most, least - most + 2);
      fill("#0b5394", x, Math.min(before, median), Math.abs(before - median) + 2);
    });
    this.pen.textAlign = "right";
    this.label(this.measure.show(this.measure.top), GUTTER - 6, 6);
    this.label("0", GUTTER - 6, height - 6);
  }

  describe(time) {
    const all = this.rows.map((row) => [valueAt(row, this.measure, time), row]).filter(([value]) => value >= 0);
    if (!all.length) return "";
    all.sort(([a], [b]) => a - b);
    const named = ([value, row]) => `${this.measure.show(value)}, ${nameOf(row)}`;
    const median = this.measure.show(middleOf(all.map(([value]) => value)));
    return `most: ${named(all.at(-1))}\nmedian: ${median}\nleast: ${named(all[0])}`;
  }
}

class Rows extends Panel {
  constructor(title, all, greatestHeight, filtered) {
    super(title);
    Object.assign(this, { all, greatestHeight, filtered });
  }

  height() { return Math.min(this.rows.length * ROW_HEIGHT, this.greatestHeight); }

  select() {
    this.rows = this.all.filter((row) => !this.filtered || matches(row));
    if (element("order").value) this.rows.sort((a, b) => b.ready - a.ready);
  }

  zoomRows(top, bottom) {
    const index = (y) => (Math.min(Math.max(y, 0), this.height()) / this.height()) * this.rows.length;
    const chosen = this.rows.slice(Math.floor(index(top)), Math.ceil(index(bottom)));
    if (chosen.length) this.rows = chosen;
  }

  /** One row for each band of two pixels or more. Of several, the one that failed or was slowest. */
  bands(height) {
    const count = Math.min(this.rows.length, Math.floor(height / 2));
    const failed = (row) => Boolean(row.failure) && row.failure[1] !== "was killed";
    const worse = (a, b) => ((failed(b) - failed(a) || b.ready - a.ready) > 0 ? b : a);
    const edge = (band) => Math.floor((band * this.rows.length) / count);
    return Array.from({ length: count }, (_, band) => this.rows.slice(edge(band), edge(band + 1)).reduce(worse));
  }

  paint(height) {
    this.shown = this.bands(height);
    const pitch = height / this.shown.length;
    const share = Math.round(this.rows.length / this.shown.length);
    this.note.textContent = `${this.rows.length} of ${this.all.length}` +
      (this.rows.length > this.shown.length ? `; each line is the slowest of about ${Math.max(share, 2)}` : "");
    const labelEvery = Math.ceil((pitch < LABEL_HEIGHT ? 2 * LABEL_HEIGHT : 1) / pitch);
    this.shown.forEach((row, band) => {
      const y = Math.round(band * pitch);
      const thickness = Math.round((band + 1) * pitch) - y - (pitch > 5 ? 1 : 0);
      for (const [phase, start, end] of slicesOf(row)) this.bar(color(phase), start, end, y, thickness);
      this.fade(row, y, thickness);
      if (row.failure) this.bar(FAILURE, row.failure[0] - 3 * (view.to - view.from) / this.width, row.failure[0], y, thickness);
      const middle = y + Math.max(pitch, LABEL_HEIGHT) / 2;
      if (band % labelEvery === 0 && middle + 4 < height) this.label(nameOf(row), 0, middle, GUTTER - 6);
    });
  }

  /** Leaves `run` its full colour only up to the height of what the rank used. */
  fade(row, y, thickness) {
    const measure = MEASURES[element("fill").value];
    if (!measure) return;
    this.pen.fillStyle = "#ffffff99";
    const x = (time) => Math.round(Math.max(this.x(time), GUTTER));
    for (const [phase, from, to] of slicesOf(row)) {
      if (data.phases[phase] !== "run") continue;
      for (const [start, end, value] of levelsOf(row, measure)) {
        const [left, right] = [x(Math.max(start, from)), x(Math.min(end, to))];
        if (left < right) this.pen.fillRect(left, y, right - left, thickness * (1 - value / measure.top));
      }
    }
  }

  describe(time, y) {
    const row = this.shown[Math.floor((y / this.height()) * this.shown.length)];
    if (!row) return "";
    const current = [...slicesOf(row)].filter(([, start, end]) => start <= time && time <= end);
    const lines = current.map(([phase, start, end]) => `${data.phases[phase]}: ${duration(end - start)}, from ${duration(start)}`);
    for (const measure of MEASURES) {
      const value = valueAt(row, measure, time);
      if (value >= 0) lines.push(`${measure.name}: ${measure.show(value)}`);
    }
    if (row.failure) lines.push(`${row.failure[1]} at ${duration(row.failure[0])}`);
    return [nameOf(row), ...lines].join("\n");
  }
}

function nameOf(row) { return row.host ? `${row.name} on ${row.host}` : row.name; }

function middleOf(sorted) { return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2; }

function inkOn(fill) { return parseInt(fill.slice(3, 5), 16) > 140 ? "#1c2330" : "#fff"; }

function matches(row) {
  const wanted = element("filter").value.trim();
  const range = wanted.match(/^(\d+)(?:-(\d+))?$/);
  if (!range) return (row.host || row.name).includes(wanted);
  const rank = Number(row.name.split(" ").pop());
  return !row.host || (Number(range[1]) <= rank && rank <= Number(range[2] ?? range[1]));
}

function showTip(text, { clientX, clientY }) {
  const tip = element("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function drawAll() { panels.forEach((panel) => panel.draw()); }

function selectAll() {
  panels.forEach((panel) => panel.select());
  drawAll();
}

function reset() {
  Object.assign(view, { from: 0, to: Math.max(data.end, 1) });
  selectAll();
}

function addLegend() {
  const rows = [...data.jobs, ...data.nodes, ...data.ranks];
  const used = new Set();
  for (const row of rows) for (const [phase] of slicesOf(row)) used.add(phase);
  const entries = [...used].sort((a, b) => a - b).map((phase) => [data.phases[phase], color(phase)]);
  if (rows.some((row) => row.failure)) entries.push(["failed or killed", FAILURE]);
  for (const [name, fill] of entries) {
    const [item, swatch] = [document.createElement("li"), document.createElement("i")];
    swatch.style.background = fill;
    item.append(swatch, name);
    element("legend").append(item);
  }
}

for (const id of ["title", "cause", "report"]) element(id).textContent = data[id];
document.title = data.title;
addLegend();
new Axis("");
new Path("Critical path");
new Rows("Jobs", data.jobs, 90, false);
if (data.nodes.length) new Rows("Nodes", data.nodes, 120, true);
if (data.ranks.some((row) => row.levels.length)) {
  element("shading").hidden = false;
  for (const measure of MEASURES) {
    for (const row of data.ranks) for (const [, , value] of levelsOf(row, measure)) measure.top = Math.max(measure.top, value);
    new Spread(measure);
  }
}
if (data.ranks.length) {
  new Census("Ranks in each state");
  new Rows("Ranks", data.ranks, 320, true);
}
element("controls").onsubmit = (event) => event.preventDefault();
element("filter").oninput = element("order").onchange = selectAll;
element("fill").onchange = drawAll;
element("reset").onclick = reset;
addEventListener("resize", drawAll);
selectAll();
