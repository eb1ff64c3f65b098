import { card, html, pill, svg, tone } from "./parts.js";

const [nodeWidth, nodeHeight, stepAcross, stepDown, width] = [80, 24, 98, 32, 1120];
const perLine = Math.floor(width / stepAcross);
const mostNodes = 3000;

// Each node stands right before its first reader. The columns wrap like text.
function layOut(nodes) {
  const ranks = [];
  for (const node of nodes) ranks.push(Math.max(-1, ...node.inputs.map((input) => ranks[input])) + 1);
  const latest = nodes.map(() => Infinity);
  for (let index = nodes.length - 1; index >= 0; --index) {
    if (latest[index] !== Infinity) ranks[index] = latest[index];
    for (const input of nodes[index].inputs) latest[input] = Math.min(latest[input], ranks[index] - 1);
  }
  const filled = [];
  const places = ranks.map((rank) => ({ rank, line: Math.floor(rank / perLine), lane: (filled[rank] = (filled[rank] ?? 0) + 1) - 1 }));
  const tops = [26];
  for (let first = 0; first < filled.length; first += perLine) {
    const lanes = Math.max(1, ...filled.slice(first, first + perLine).filter(Boolean));
    tops.push(tops.at(-1) + lanes * stepDown + 32);
  }
  for (const place of places) Object.assign(place, { x: 24 + (place.rank % perLine) * stepAcross, y: tops[place.line] + place.lane * stepDown });
  return { places, height: tops.at(-1) - 20 };
}

function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + nodeWidth, from.y + nodeHeight / 2, to.x, to.y + nodeHeight / 2];
  if (to.rank === from.rank + 1) {
    return from.line === to.line ? `M${x1},${y1}C${x1 + 12},${y1} ${x2 - 12},${y2} ${x2},${y2}` : `M${x1},${y1}h16M${x2 - 16},${y2}h16`;
  }
  // A skip goes over the nodes in between. Across lines, it leaves by the right edge and comes back on the left.
  const leave = `M${x1 - 14},${from.y}q0,-16 16,-16`;
  const arrive = `H${x2 - 2}q16,0 16,${from.line === to.line ? to.y - from.y + 16 : 16}`;
  return from.line === to.line ? leave + arrive : `${leave}H${width + 12}M4,${to.y - 16}${arrive}`;
}

/** `nodes` are in the order that they run in, and name their inputs by position. */
export function modelGraph(all) {
  const nodes = all.slice(0, mostNodes);
  const { places, height } = layOut(nodes);
  const detail = html("span", { class: "muted" }, all.length > nodes.length ? `The first ${mostNodes} of ${all.length} nodes` : "Point at a node for its name");
  const counts = Map.groupBy(all.filter(({ op }) => op !== "Input"), ({ precision }) => precision);
  const picture = svg("svg", { class: "chart", viewBox: `0 0 ${width + 16} ${height}`, role: "img", "aria-label": "The model's graph" },
    nodes.map((node, index) => node.inputs.map((input) => svg("path", { class: "edge", d: edge(places[input], places[index]) }))),
    nodes.map(({ name, op, precision }, index) => svg("g", {
      class: `node ${op === "Input" ? "" : tone(precision)}`, transform: `translate(${places[index].x},${places[index].y})`,
      pointerenter: () => detail.replaceChildren(`${name}: ${op}, ${precision}`),
    }, svg("rect", { width: nodeWidth, height: nodeHeight, rx: 6 }),
    svg("text", { x: nodeWidth / 2, y: 16, "text-anchor": "middle" }, op.replace("Normalization", "Norm").replace("GlobalAverage", "Global").slice(0, 12)))));
  return card(
    html("div", { class: "row" }, [...counts].map(([precision, group]) => html("span", {}, pill(precision), ` ${group.length}`)), detail),
    html("div", { class: "scroll" }, picture));
}
