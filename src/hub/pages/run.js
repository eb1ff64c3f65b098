import { artifactUrl, deleteRun, getProject, getRun, listArtifacts, lookUp, readArtifact } from "./api.js";
import { historyChart, layerBars } from "./charts.js";
import { modelGraph } from "./graph.js";
import { ago, bytes, duration, figure, heading, html, metricKeys, pill, section, table, titleOf } from "./parts.js";
import { runTree } from "./projects.js";

const largestRead = 30e6;

// Anyone may log a file of that name, so one of another form just shows nothing.
async function fromArtifact(run, files, name, show) {
  const file = files.find(({ path, size }) => path.split("/").at(-1) === name && size < largestRead);
  return file && readArtifact(run, file.path).then(show).catch(() => false);
}

function timeByLayer(layers) {
  return layers.length > 0 && layers.every(({ ms }) => Number.isFinite(ms)) && section("Time by layer", layerBars(layers));
}

const ofProfile = ({ layers }) => timeByLayer(layers.map(({ name, source, op, integer, mean_ms }) => (
  { name: source ?? name, op, precision: integer === null ? "" : integer ? "int8" : "float", ms: mean_ms })));

const ofReport = ({ layers }) => timeByLayer(layers.each.filter((layer) => "delivered_ms" in layer).map(({ id, op, precision, reason, delivered_ms }) => (
  { name: id, op, precision, ms: delivered_ms, note: precision === "float" && reason })));

async function histories(run) {
  const chart = async (key) => historyChart(key, (await lookUp("metrics/get-history", { run_id: run.id, metric_key: key })).metrics);
  const charts = await Promise.all(run.stepped.slice(0, 12).map(chart));
  return charts.length > 0 && section("By step", html("div", { class: "cards wide" }, charts));
}

const pairs = (title, entries, show = String) => entries.length > 0 &&
  section(title, table([["", ([key]) => key, "muted key"], ["", ([key, value]) => show(value, key)]], entries, "scroll"));

export async function runPage([id], query, go) {
  const run = await getRun(id);
  const parentId = run.tags.get("mlflow.parentRunId");
  const [project, parent, files] = await Promise.all([getProject(run.project), parentId && getRun(parentId).catch(() => false), listArtifacts(run)]);
  const [children, profile, report, graph, steps] = await Promise.all([
    run.children > 0 && runTree(run.project, { parent: run.id }),
    fromArtifact(run, files, "profile.json", ofProfile),
    fromArtifact(run, files, "report.json", ofReport),
    fromArtifact(run, files, "graph.json", ({ nodes }) => section("Graph", modelGraph(nodes))),
    histories(run),
  ]);
  const baseline = run.tags.get("planish.role") === "baseline" ? run.id : run.tags.get("planish.baseline");
  const remove = async () => {
    if (!confirm(`Delete "${run.name}" and the runs below it, for good?`)) return;
    await deleteRun(run);
    go(`/projects/${project.id}`);
  };
  const notice = (key, kind) => Boolean(run.tags.get(key)) && html("div", { class: `card notice ${kind}` }, run.tags.get(key));
  const keys = metricKeys([run]);
  const isShownElsewhere = (key) => /^mlflow\.(runName|parentRunId|note\.content|user)$|^planish\.(id|type|process|error|baseline|role|source)$/.test(key);
  return [
    heading([["Projects", "/"], [project.name, `/projects/${project.id}`], ...(parent ? [[parent.name, `/runs/${parent.id}`]] : [])], run.name,
      pill(run.status), run.tags.get("weights") === "random" && pill("timed on random weights"),
      html("span", { class: "muted grow" }, `${run.type} by ${run.user}, `, ago(run.started), run.ended > 0 && `, for ${duration(run.ended - run.started)}`),
      baseline && html("a", { class: "button primary", href: `/compare?${new URLSearchParams({ baseline })}` }, "Compare with experiments"),
      html("button", { click: remove }, "Delete")),
    notice("planish.error", "bad"), notice("mlflow.note.content", ""),
    html("div", { class: "tiles" }, keys.slice(0, 5).map((key) => html("div", { class: "card" }, html("span", { class: "muted" }, titleOf(key)), html("strong", {}, figure(run.metrics.get(key), key))))),
    children && section("Runs below", children), profile || report, graph, steps,
    html("div", { class: "halves" },
      files.length > 0 && section("Artifacts", table([
        ["", ({ path }) => html("a", { href: artifactUrl(run, path), download: "" }, path)], ["", ({ size }) => bytes(size), "number muted"]], files, "scroll")),
      keys.length > 5 && pairs("Metrics", keys.map((key) => [key, run.metrics.get(key)]), figure),
      pairs("Parameters", [...run.params]), pairs("Tags", [...run.tags].filter(([key]) => !isShownElsewhere(key)))),
  ];
}
