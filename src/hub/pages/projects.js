import { getProject, hub, quoted, searchRuns } from "./api.js";
import { tradeoffChart } from "./charts.js";
import { ago, empty, figure, heading, html, metricKeys, pill, runLink, section, table, tableRow, titleOf } from "./parts.js";

export async function projectsPage() {
  const { projects } = await hub("projects/list");
  const tile = ({ id, name, runs, updated }) => html("a", { class: "card", href: `/projects/${id}` },
    html("h3", {}, name), html("p", { class: "muted" }, `${figure(runs)} ${runs === 1 ? "run" : "runs"} · `, ago(updated)));
  return [heading([], "Projects"), projects.length
    ? html("div", { class: "cards" }, projects.map(tile))
    : empty(html("p", {}, "Nothing is recorded yet. Start with"), html("pre", {}, `planish login ${location.origin}\nplanish deploy model.onnx --calib photos -o out`))];
}

// Plain words look in names. Anything else is one of MLflow's filters.
const filterOf = (text) => (/^(metrics|params|tags|attributes)\./.test(text) ? text : text && `run_name ILIKE ${quoted(`%${text}%`)}`);

/** The runs below `parent`, or a project's trees. With a search or an order, it is one list of all runs. */
export async function runTree(project, { parent = "", search = "", order = "", onSort, onSelect }) {
  const isFlat = Boolean(search || order);
  const below = (id, token) => searchRuns(project, `attributes.parent = ${quoted(id)}`, { token, order: id ? ["start_time ASC"] : [] });
  const fetchTop = (token) => (isFlat ? searchRuns(project, filterOf(search), { token, order: order ? [order] : [] }) : below(parent, token));
  const first = await fetchTop();
  if (first.runs.length === 0) return empty(search ? "No run matches that." : "This project has no runs yet.");

  // The first tree is open, as far as a screenful goes.
  const opened = new Map();
  let shown = 0;
  for (let level = isFlat ? [] : first.runs.slice(0, parent ? 8 : 1); level.length > 0 && shown < 20;) {
    const parents = level.filter((run) => run.children);
    const pages = await Promise.all(parents.map((run) => below(run.id)));
    parents.forEach((run, index) => opened.set(run.id, pages[index]));
    level = pages.flatMap((page) => page.runs);
    shown += level.length;
  }
  const sortedMetric = order.match(/^metrics\.`(.*)` \w+$/)?.[1].replaceAll("``", "`");
  const keys = metricKeys([first, ...opened.values()].flatMap((page) => page.runs)).slice(0, 4);
  if (sortedMetric && !keys.includes(sortedMetric)) keys.unshift(sortedMetric);

  const title = (text, key) => {
    const sign = order === `${key} ASC` ? " ↑" : order === `${key} DESC` ? " ↓" : "";
    const next = sign === " ↑" ? `${key} DESC` : sign ? "" : `${key} ASC`;
    return onSort ? html("button", { class: "quiet", click: () => onSort(next) }, text + sign) : text;
  };
  const name = ({ run, depth, toggle }) => {
    const cell = html("div", { class: "name" }, run.children && !isFlat
      ? html("button", { class: "quiet toggle", "aria-label": `Runs below ${run.name}`, "aria-expanded": "false", click: toggle }, "▸")
      : html("span", { class: "toggle" }), runLink(run));
    cell.style.paddingLeft = `${20 * depth}px`;
    return cell;
  };
  const columns = [
    ...(onSelect ? [["", ({ run }) => html("input", { type: "checkbox", "aria-label": `Select ${run.name}`, change: (event) => onSelect(run, event.target.checked) }), "tight"]] : []),
    [title("Run", "run_name"), name], [title("Type", "type"), ({ run }) => run.type, "tight muted"],
    [title("Status", "status"), ({ run }) => pill(run.status), "tight"],
    ...keys.map((key) => [title(titleOf(key), `metrics.${quoted(key, "`")}`), ({ run }) => figure(run.metrics.get(key), key), "number"]),
    [title("By", "user_id"), ({ run }) => run.user, "tight muted"], [title("Started", "start_time"), ({ run }) => ago(run.started), "number muted"],
  ];

  function rowsOf(page, depth, fetchMore) {
    const rows = page.runs.flatMap((run) => {
      const open = (children) => {
        Object.assign(row.querySelector(".toggle"), { textContent: children ? "▾" : "▸", ariaExpanded: String(Boolean(children)) });
        return children ? rowsOf(children, depth + 1, (token) => below(run.id, token)) : [];
      };
      const toggle = async (event) => {
        const children = event.target.ariaExpanded === "true" ? null : await below(run.id);
        while (row.nextSibling?.depth > depth) row.nextSibling.remove();
        row.after(...open(children));
      };
      const row = Object.assign(tableRow(columns, { run, depth, toggle }), { depth });
      return [row, ...(opened.has(run.id) ? open(opened.get(run.id)) : [])];
    });
    if (!page.token) return rows;
    const click = async () => more.replaceWith(...rowsOf(await fetchMore(page.token), depth, fetchMore));
    const more = Object.assign(html("tr", {}, html("td", { colspan: columns.length }, html("button", { click }, "Show more"))), { depth });
    return [...rows, more];
  }
  const whole = table(columns, []);
  whole.querySelector("tbody").append(...rowsOf(first, 0, fetchTop));
  return whole;
}

export async function projectPage([idOrName], query, go) {
  const project = await getProject(idOrName);
  const state = { search: query.get("search") ?? "", order: query.get("order") ?? "" };
  const chosen = new Set();
  const compare = html("button", { class: "primary", disabled: true, click: () => go(`/compare?runs=${[...chosen]}`) }, "Compare");
  const csv = html("a", { class: "button", download: "" }, "Export CSV");
  const list = html("div", {});
  const onSelect = (run, isOn) => {
    chosen[isOn ? "add" : "delete"](run.id);
    compare.disabled = chosen.size < 2;
  };
  let latest;
  async function show(changes) {
    Object.assign(state, changes);
    const asked = (latest = runTree(project.id, { ...state, onSelect, onSort: (order) => show({ order }) })
      .catch((error) => html("div", { class: "card error" }, error.message)));
    const tree = await asked;
    if (asked !== latest) return;
    chosen.clear();
    compare.disabled = true;
    csv.href = `/api/planish/runs.csv?${new URLSearchParams({ experiment_id: project.id, filter: filterOf(state.search) })}`;
    if (changes) history.replaceState(null, "", `?${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`);
    list.replaceChildren(tree);
  }
  let typing;
  const input = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && show({ search: target.value.trim() }), 200);
  };
  const [recent] = await Promise.all([searchRuns(project.id, "", { size: 200 }), show()]);
  // A deployment and its measurements repeat the figures of its builds.
  const builds = recent.runs.filter((run) => run.tags.has("planish.role") || run.tags.has("planish.baseline"));
  const chart = tradeoffChart(builds) ?? tradeoffChart(recent.runs);
  return [
    heading([["Projects", "/"]], project.name),
    html("div", { class: "row heading" },
      html("input", { class: "grow", type: "search", value: state.search, "aria-label": "Search runs", placeholder: "Search names, or filter: metrics.latency_ms < 5", input }), compare, csv),
    list, chart && section(recent.token ? "Latency against accuracy, of the latest 200 runs" : "Latency against accuracy", chart),
  ];
}
