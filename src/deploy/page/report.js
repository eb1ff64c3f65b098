"use strict";

// Names come from the user's model, so they only ever enter the page as text nodes.
const report = JSON.parse(document.getElementById("report").textContent);
const layers = report.layers.each;
const byId = (id) => document.getElementById(id);
const fixed = (number, digits) => (typeof number === "number" ? number.toFixed(digits) : "");
const size = (bytes) => (bytes < 1e6 ? `${fixed(bytes / 1e3, 1)} kB` : `${fixed(bytes / 1e6, 1)} MB`);
const metricNames = { top1: "Top-1", map: "mAP", miou: "mIoU", distance: "Distance" };
const metric = metricNames[report.budget.metric] ?? report.budget.metric;
const codes = report.settings.precision.toUpperCase();

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A column is [title, row => text, class or row => class].
function fillTable(id, columns, rows) {
  const cell = (row) => ([, text, kind = ""]) =>
    html("td", { class: typeof kind === "function" ? kind(row) : kind }, text(row));
  const heads = columns.map(([title, , kind]) => html("th", { class: kind === "number" ? kind : "" }, title));
  const body = html("tbody", {});
  for (const row of rows) body.append(html("tr", {}, ...columns.map(cell(row))));
  byId(id).append(html("thead", {}, html("tr", {}, ...heads)), body);
}

// Round steps from 0 that reach `most`.
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => most / candidate <= 6);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => Number((index * step).toPrecision(6)));
}

function chart(id, height, most, unit, description) {
  const box = { left: 60, right: 1010, top: 14, bottom: height - 40 };
  const marks = ticks(most || 1);
  const y = (value) => box.bottom - ((box.bottom - box.top) * value) / marks.at(-1);
  const root = svg("svg", { viewBox: `0 0 1040 ${height}`, role: "img", "aria-label": description });
  for (const mark of marks) {
    root.append(
      svg("line", { class: "grid", x1: box.left, x2: box.right, y1: y(mark), y2: y(mark) }),
      svg("text", { x: box.left - 8, y: y(mark) + 4, "text-anchor": "end" }, mark + unit),
    );
  }
  const caption = (text) =>
    root.append(svg("text", { x: (box.left + box.right) / 2, y: height - 4, "text-anchor": "middle" }, text));
  byId(id).append(root);
  return { root, box, y, caption };
}

function showSummary() {
  const { device, evaluation, verdict, delivered } = report;
  document.title = `Planish: ${report.model}`;
  byId("model").textContent = report.model;
  const hardware = () => (device.threads ? `${device.processor}, ${device.threads} threads` : device.host);
  byId("context").textContent = device
    ? `${device.runtime} (${device.provider}) on ${device.name}: ${hardware()}` +
      (device.results_from ? `. Accuracy was measured on ${device.results_from}` : "")
    : `For ${report.target} ${report.settings.target_version}, simulated with ONNX Runtime`;
  byId("verdict").textContent = verdict.text;
  byId("verdict").classList.toggle("quantized", verdict.quantized && !verdict.contradicted);

  const interval = ({ points, low, high }) => `${fixed(points, 2)} (95%: ${fixed(low, 2)} to ${fixed(high, 2)})`;
  const samples = `${evaluation.samples} ${evaluation.held_out ? "held-out" : "calibration"} samples`;
  const accuracy = evaluation.drop
    ? [`${metric}, ${samples}`, fixed(evaluation.score, 2),
       `float ${fixed(evaluation.reference.score, 2)}, drop ${interval(evaluation.drop)}`]
    : [`${metric} drop, estimated`, fixed(evaluation.estimated_drop.points, 2), `points, on ${samples}`];
  const tiles = [
    device
      ? ["Speed-up", `${fixed(report.speedup, 2)}x`,
         `${fixed(report.float.latency_ms.median, 3)} ms to ${fixed(delivered.latency_ms.median, 3)} ms`]
      : ["Speed-up", "Not measured", "no engine was built"],
    accuracy,
    ["Size", size(delivered.size_bytes), `from ${size(report.float.size_bytes)}`],
    [`Layers in ${codes}`, `${report.layers.int8} of ${layers.length}`,
     device ? `${layers.filter((layer) => layer.ran_in_integers).length} seen to run in 8 bits` : "as planned"],
  ];
  if (delivered.reformats) {
    const { count, ms, share } = delivered.reformats;
    tiles.push(["Reformats", String(count), `${fixed(ms, 3)} ms, ${fixed(100 * share, 1)}% of the time`]);
  }
  for (const [title, figure, detail] of tiles) {
    byId("headline").append(
      html("div", { class: "tile" }, html("span", {}, title), html("strong", {}, figure), html("span", {}, detail)),
    );
  }
  byId("notes").append(...report.notes.map((note) => html("li", {}, note)));
  byId("command").textContent = [report.command, report.float.command, delivered.command].filter(Boolean).join("\n");
  const settings = Object.entries(report.settings).filter(([, value]) => value);
  byId("settings").textContent =
    `Planish ${report.planish}. Settings in plan.json: ${settings.map((pair) => pair.join(" ")).join("; ")}.`;
}

function plotCandidates() {
  const { candidates, budget } = report;
  byId("candidates-caption").textContent =
    `Speed against the estimated drop, with its 95% interval, on the ${report.samples.search} samples that steered ` +
    "the search. A build keeps the budget if its whole interval does.";
  const fastest = Math.max(...candidates.map((build) => build.speedup));
  const { root, box, y, caption } = chart("scatter", 320, fastest * 1.1, "x", "Speed-up against estimated drop");

  // A ruined build would squeeze the others together, so it stands at the edge instead.
  const worst = Math.max(...candidates.map((build) => build.estimated_drop.high));
  const marks = ticks(Math.max(1.2 * budget.max_drop, Math.min(worst, 5 * budget.max_drop)) || worst || 1);
  const x = (drop) => box.left + (box.right - box.left) * Math.min(drop / marks.at(-1), 1);
  const edge = x(budget.max_drop);
  root.prepend(svg("rect", { class: "allowed", x: box.left, y: box.top, width: edge - box.left, height: box.bottom - box.top }));
  root.append(
    svg("line", { class: "budget", x1: edge, x2: edge, y1: box.top, y2: box.bottom }),
    svg("text", { x: edge - 6, y: box.bottom - 8, "text-anchor": "end" }, "budget"),
    ...marks.map((mark) => svg("text", { x: x(mark), y: box.bottom + 16, "text-anchor": "middle" }, String(mark))),
  );
  caption(`${metric}: estimated drop in points`);
  candidates.forEach((build, index) => {
    if (build.speedup === null) return;
    const { points, low, high } = build.estimated_drop;
    const [cx, cy] = [x(points), y(build.speedup)];
    const kind = (build.int8_layers ? "int8" : "float") + (build.delivered ? " delivered" : "");
    const label = points > marks.at(-1) ? `${index + 1} →` : String(index + 1);
    root.append(
      svg("line", { class: "whisker", x1: x(low), x2: x(high), y1: cy, y2: cy }),
      svg("circle", { class: kind, cx, cy, r: build.delivered ? 8 : 6 }, svg("title", {}, build.name)),
      svg("text", { class: "label", x: cx + 9, y: cy + (index % 2 ? -8 : 17) }, label),
    );
  });
}

function showCandidates() {
  const { candidates } = report;
  if (report.device) plotCandidates();
  else byId("scatter").remove();
  const outcome = (build) =>
    build.delivered ? "delivered" : (build.rejected ?? (build.within_budget ? "within budget" : "over budget"));
  fillTable("candidates", [
    ["#", (build) => String(candidates.indexOf(build) + 1)],
    ["Build", (build) => build.name],
    ["Recovery", (build) => build.recovery.replaceAll(",", ", ")],
    [`${codes} layers`, (build) => String(build.int8_layers), "number"],
    ["Speed-up", (build) => (build.speedup === null ? "not timed" : `${fixed(build.speedup, 2)}x`), "number"],
    ["Estimated drop", (build) => fixed(build.estimated_drop.points, 2), "number"],
    ["At most", (build) => fixed(build.estimated_drop.high, 2), "number"],
    ["Outcome", outcome],
  ], candidates);
}

function selectLayer(index) {
  const rows = [...byId("layers").tBodies[0].rows];
  rows.forEach((row, position) => row.classList.toggle("selected", position === index));
  rows[index].scrollIntoView({ block: "center" });
}

// `bars` gives a layer's bars, side by side, as [class, value].
function showBars(id, bars, unit, description) {
  const most = layers.flatMap(bars).reduce((largest, [, value]) => Math.max(largest, value ?? 0), 0);
  if (most === 0) return byId(id).append(html("p", { class: "muted" }, "Not measured."));
  const { root, box, y, caption } = chart(id, 240, most, unit, description);
  const width = Math.min((box.right - box.left) / layers.length, 80);
  layers.forEach((layer, index) => {
    const own = bars(layer);
    const left = box.left + index * width;
    own.forEach(([kind, value = 0], position) => {
      const part = (0.8 * width) / own.length;
      root.append(svg("rect", { class: kind, x: left + 0.1 * width + position * part, width: part, y: y(value), height: box.bottom - y(value) }));
    });
    const figures = own.map(([, value]) => fixed(value, 3) + unit).join(" to ");
    const column = svg("rect", { class: "column", x: left, width, y: box.top, height: box.bottom - box.top },
      svg("title", {}, `${layer.id}: ${figures}`));
    column.addEventListener("click", () => selectLayer(index));
    root.append(column);
  });
  caption("first layer to last");
}

function showLayers() {
  const total = layers.reduce((sum, layer) => sum + (layer.sensitivity ?? 0), 0);
  const share = (layer) => (total > 0 && "sensitivity" in layer ? (100 * layer.sensitivity) / total : undefined);
  const key = (kind, text) => html("span", { class: kind }, text);
  byId("time-legend").append(key("before", "float build"), key("int8", `delivered in ${codes}`), key("float", "delivered in float"));
  byId("error-legend").append(key("int8", `delivered in ${codes}`), key("float", "avoided by staying in float"));
  showBars("times", (layer) => [["before", layer.float_ms], [layer.precision, layer.delivered_ms]], " ms", "Time by layer");
  showBars("errors", (layer) => [[layer.precision, share(layer)]], "%", "Error by layer");

  const ran = (layer) => (layer.precision === "int8" && layer.ran_in_integers === false ? ", but ran in float" : "");
  fillTable("layers", [
    ["Layer", (layer) => layer.id],
    ["Precision", (layer) => layer.precision + ran(layer), (layer) => layer.precision],
    ["Before, ms", (layer) => fixed(layer.float_ms, 3), "number"],
    ["After, ms", (layer) => fixed(layer.delivered_ms, 3), "number"],
    ["Error, %", (layer) => fixed(share(layer), 1), "number"],
    ["SNR, dB", (layer) => fixed(layer.snr_db, 1), "number"],
    ["Steps", (layer) => fixed(layer.steps_from_simulation, 1), "number"],
    ["Reason", (layer) => layer.reason],
  ], layers);
}

showSummary();
showCandidates();
showLayers();
