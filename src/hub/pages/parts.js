// What the pages are made of. Logged text only ever enters a page as a text node or an attribute's value.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false && child !== undefined && child !== null));
  return node;
}
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const tone = (word) => `tone-${String(word).replace(/\W/g, "")}`;
export const pill = (word) => Boolean(word) && html("span", { class: `pill ${tone(word)}` }, word);
export const card = (...children) => html("div", { class: "card" }, children);
export const empty = (...children) => html("div", { class: "card empty" }, children);
export const section = (title, ...children) => html("section", {}, html("h2", {}, title), children);
export const runLink = (run) => html("a", { href: `/runs/${run.id}` }, run.name);

/** `trail` has a [text, address] for each page above this one. */
export function heading(trail, title, ...beside) {
  document.title = `${title} · Planish`;
  return [
    html("div", { class: "trail" }, trail.map(([text, href]) => html("a", { href }, text))),
    html("div", { class: "row heading" }, html("h1", {}, title), beside),
  ];
}

/** A column is [title, row => contents, class]. */
export const tableRow = (columns, row) => html("tr", {}, columns.map(([, show, kind]) => html("td", { class: kind }, show(row))));

export function table(columns, rows, kind = "") {
  const titles = columns.map(([title, , align]) => html("th", { class: align }, title));
  const head = columns.some(([title]) => title) && html("thead", {}, html("tr", {}, titles));
  return html("div", { class: `card flush ${kind}` }, html("table", {}, head, html("tbody", {}, rows.map((row) => tableRow(columns, row)))));
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function figure(value, key = "") {
  if (value === undefined || value === null) return "";
  if (key.endsWith("_bytes") && Number.isFinite(value)) return bytes(value);
  if (key.endsWith("drop")) return value.toFixed(2);
  if (key === "speedup") return `${value.toFixed(2)}×`;
  if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(2);
  return value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

export function duration(milliseconds) {
  const units = [[86400e3, "d"], [3600e3, "h"], [60e3, "min"], [1e3, "s"]];
  const [size, unit] = units.find(([size]) => milliseconds >= 2 * size) ?? units.at(-1);
  return `${(Math.max(milliseconds, 0) / size).toFixed(milliseconds < 10e3 ? 1 : 0)} ${unit}`;
}

export function ago(time) {
  const passed = Date.now() - time;
  return html("time", { title: new Date(time).toLocaleString() }, passed < 10e3 ? "just now" : `${duration(passed)} ago`);
}

const titles = new Map(Object.entries({
  latency_ms: "Latency (ms)", latency_p99_ms: "99th percentile (ms)", throughput_qps: "Runs a second", speedup: "Speed-up",
  accuracy: "Accuracy", top1: "Top-1", top5: "Top-5", drop: "Drop", estimated_drop: "Estimated drop", agreement: "Agreement",
  size_bytes: "Size", peak_memory_bytes: "Peak memory", gpu_memory_bytes: "GPU memory",
}));
export const titleOf = (key) => titles.get(key) ?? key;

export const isLatency = (key) => /latency/i.test(key);
export const isAccuracy = (key) => /accuracy|top.?1$|^map|miou/i.test(key);

/** The keys of the runs' metrics, the most telling first. */
export function metricKeys(runs) {
  const counts = new Map();
  for (const key of runs.flatMap((run) => [...run.metrics.keys()])) counts.set(key, (counts.get(key) ?? 0) + 1);
  const favourites = [/^(mean_)?latency(_ms)?$/, /^(accuracy|top1)$/, /^speedup/, /^estimated_drop$/, /size/, /./];
  const rank = (key) => favourites.findIndex((pattern) => pattern.test(key));
  return [...counts.keys()].sort((a, b) => rank(a) - rank(b) || counts.get(b) - counts.get(a) || a.localeCompare(b));
}
