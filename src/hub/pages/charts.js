import { card, figure, html, isAccuracy, isLatency, metricKeys, pill, svg, table, titleOf, tone } from "./parts.js";

// Round steps that cover the values.
function ticks(values, fromZero) {
  let low = values.reduce((a, b) => Math.min(a, b), fromZero ? 0 : Infinity);
  let high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const margin = (high - low || Math.abs(high) || 1) * 0.06;
  [low, high] = [low >= 0 ? Math.max(low - margin, 0) : low - margin, high + margin];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => (high - low) / size <= 6);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(10)));
}

function frame({ xs, ys, width = 1100, height = 300, xTitle, yTitle, fromZero }) {
  const box = { left: 64, right: width - 24, top: 30, bottom: height - (xs ? 46 : 26) };
  const scale = (marks, from, to) => (value) => from + ((to - from) * (value - marks[0])) / (marks.at(-1) - marks[0]);
  const [across, up] = [xs ? ticks(xs) : [], ticks(ys, fromZero)];
  const [x, y] = [scale(across, box.left, box.right), scale(up, box.bottom, box.top)];
  const root = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yTitle} by ${xTitle}` },
    up.map((mark) => [
      svg("line", { class: "grid", x1: box.left, x2: box.right, y1: y(mark), y2: y(mark) }),
      svg("text", { x: box.left - 8, y: y(mark) + 4, "text-anchor": "end" }, figure(mark)),
    ]),
    across.map((mark) => svg("text", { x: x(mark), y: box.bottom + 18, "text-anchor": "middle" }, figure(mark))),
    svg("text", { x: box.left, y: 14 }, yTitle),
    svg("text", { x: (box.left + box.right) / 2, y: height - 4, "text-anchor": "middle" }, xTitle));
  return { root, box, x, y };
}

function scatter(runs, xKey, yKey) {
  const points = runs.map((run) => ({ run, a: run.metrics.get(xKey), b: run.metrics.get(yKey) }))
    .filter(({ a, b }) => Number.isFinite(a) && Number.isFinite(b)).sort((p, q) => p.a - q.a);
  if (points.length === 0) return html("p", { class: "empty" }, "No run has both of these.");
  const { root, box, x, y } = frame({ xs: points.map(({ a }) => a), ys: points.map(({ b }) => b), xTitle: titleOf(xKey), yTitle: titleOf(yKey) });
  const sign = isAccuracy(yKey) ? 1 : /drop/.test(yKey) ? -1 : 0;
  if (isLatency(xKey) && sign) {
    // The runs that no faster one beats.
    let best = -Infinity;
    const frontier = points.filter(({ b }) => sign * b > best && (best = sign * b, true));
    root.append(svg("polyline", { class: "frontier", points: frontier.map(({ a, b }) => `${x(a)},${y(b)}`).join(" ") }));
  }
  const labels = [];
  for (const { run, a, b } of points) {
    const isLeft = x(a) > (box.left + 3 * box.right) / 4;
    const name = run.name.slice(0, 36);
    const left = isLeft ? x(a) - 11 - 7 * name.length : x(a) + 11;
    const isFree = (at) => labels.every((other) => Math.abs(other.at - at) > 13 || other.right < left || other.left > left + 7 * name.length);
    const at = points.length <= 15 && [y(b) - 7, y(b) - 22, y(b) + 17].find(isFree);
    if (at) labels.push({ at, left, right: left + 7 * name.length });
    root.append(svg("a", { href: `/runs/${run.id}` },
      svg("circle", { class: `mark ${tone(run.tags.get("planish.role") ?? "experiment")}`, cx: x(a), cy: y(b), r: 6 }),
      svg("title", {}, `${run.name}: ${figure(a)}, ${figure(b)}`),
      Boolean(at) && svg("text", { class: "label", x: x(a) + (isLeft ? -11 : 11), y: at, "text-anchor": isLeft ? "end" : "start" }, name)));
  }
  return root;
}

/** Latency against accuracy, or any two metrics. Nothing if the runs have no such pair. */
export function tradeoffChart(runs) {
  const xKey = metricKeys(runs).find(isLatency);
  const timed = runs.filter((run) => run.metrics.has(xKey));
  const keys = metricKeys(timed);
  const count = (key) => timed.filter((run) => run.metrics.has(key)).length;
  const [yKey] = keys.filter((key) => isAccuracy(key) || /drop/.test(key)).sort((a, b) => count(b) - count(a));
  if (!yKey) return null;
  const plot = html("div", {});
  const draw = () => plot.replaceChildren(scatter(runs, across.value, up.value));
  const choice = (label, chosen) => html("select", { "aria-label": label, change: draw }, keys.map((key) => html("option", { value: key, selected: key === chosen }, titleOf(key))));
  const [up, across] = [choice("Vertical axis", yKey), choice("Horizontal axis", xKey)];
  draw();
  return card(html("div", { class: "row" }, up, html("span", { class: "muted" }, "against"), across), plot);
}

export function historyChart(key, history) {
  const points = history.map(({ step, value }) => [step, Number(value)]).filter(([, value]) => Number.isFinite(value));
  if (points.length === 0) return false;
  const { root, x, y } = frame({ xs: points.map(([step]) => step), ys: points.map(([, value]) => value), width: 520, height: 230, xTitle: "step", yTitle: key });
  root.append(svg("polyline", { class: "curve", points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }));
  return card(root);
}

/** A layer has a name, an op, a precision, its ms and perhaps a note. A bar and its row select each other. */
export function layerBars(layers) {
  const total = layers.reduce((sum, { ms }) => sum + ms, 0);
  const rows = table([
    ["Layer", ({ name }) => name], ["Operator", ({ op }) => op], ["Precision", ({ precision }) => pill(precision)],
    ["ms", ({ ms }) => figure(ms), "number"], ["Share", ({ ms }) => `${((100 * ms) / (total || 1)).toFixed(1)}%`, "number"],
    ["", ({ note }) => note, "muted"],
  ], layers, "scroll");
  const { root, box, y } = frame({ ys: layers.map(({ ms }) => ms), height: 220, xTitle: "first layer to last", yTitle: "ms", fromZero: true });
  const width = Math.min((box.right - box.left) / layers.length, 70);
  const lines = [...rows.querySelector("tbody").rows];
  const select = (index) => [lines, columns].forEach((parts) => parts.forEach((part, at) => part.classList.toggle("selected", at === index)));
  const columns = layers.map(({ name, ms, precision }, index) => {
    const left = box.left + index * width;
    const click = () => {
      select(index);
      lines[index].scrollIntoView({ block: "nearest" });
    };
    lines[index].addEventListener("click", () => select(index));
    root.append(svg("rect", { class: `mark ${tone(precision)}`, x: left + 0.1 * width, width: 0.8 * width, y: y(ms), height: box.bottom - y(ms), rx: 1.5 }));
    return root.appendChild(svg("rect", { class: "column", x: left, width, y: box.top, height: box.bottom - box.top, click }, svg("title", {}, `${name}: ${figure(ms)} ms`)));
  });
  return [card(root), rows];
}
