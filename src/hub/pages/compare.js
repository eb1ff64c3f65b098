import { getProject, getRun, quoted, searchRuns } from "./api.js";
import { tradeoffChart } from "./charts.js";
import { figure, heading, html, isAccuracy, metricKeys, pill, runLink, section, table, titleOf } from "./parts.js";

async function runsOf(query) {
  if (!query.has("baseline")) return Promise.all((query.get("runs") ?? "").split(",").map(getRun));
  const baseline = await getRun(query.get("baseline"));
  const { runs } = await searchRuns(baseline.project, `tags.\`planish.baseline\` = ${quoted(baseline.id)}`, { order: ["start_time ASC"], size: 200 });
  return [baseline, ...runs];
}

// Points for an accuracy, and a ratio for what is better the lower it is.
function change(key, value, base) {
  if (!Number.isFinite(value) || !Number.isFinite(base) || value === base) return false;
  const show = (text, isBetter) => html("div", { class: isBetter ? "better" : "worse" }, text);
  if (isAccuracy(key)) return show(`${value > base ? "+" : "−"}${Math.abs(value - base).toFixed(2)}`, value > base);
  const words = /latency/.test(key) ? ["faster", "slower"] : /size|memory/.test(key) && ["smaller", "larger"];
  return words && value > 0 && base > 0 && show(`${Math.max(base / value, value / base).toFixed(2)}× ${words[value < base ? 0 : 1]}`, value < base);
}

export async function comparePage(_, query) {
  const runs = await runsOf(query);
  const [base] = runs;
  const project = await getProject(base.project);
  // A speed-up was measured in turn with its baseline, so it is the better ratio.
  const hasSpeedups = runs.every((run) => run.metrics.has("speedup"));
  const against = (key, run) => !(hasSpeedups && key === "latency_ms") && change(key, run.metrics.get(key), base.metrics.get(key));
  const measure = (key) => [titleOf(key), (run) => [figure(run.metrics.get(key), key), against(key, run)], "number"];
  const name = (run) => html("div", { class: "row" }, runLink(run), run === base && pill("baseline"), run.status !== "finished" && pill(run.status),
    run.tags.get("outcome") !== "within budget" && pill(run.tags.get("outcome")), run.tags.get("weights") === "random" && pill("timed on random weights"));
  const settings = runs.map((run) => new Map([...run.params, ...[...run.tags].filter(([key]) => !/^(mlflow|planish)\.|^outcome$/.test(key))]));
  const differing = [...new Set(settings.flatMap((own) => [...own.keys()]))].filter((key) => new Set(settings.map((own) => own.get(key))).size > 1);
  const chart = tradeoffChart(runs);
  return [
    heading([["Projects", "/"], [project.name, `/projects/${project.id}`]], query.has("baseline") ? `“${base.name}” and its experiments` : `${runs.length} runs side by side`),
    table([["Run", name, "first"], ...metricKeys(runs).map(measure)], runs),
    chart && section("Latency against accuracy", chart),
    differing.length > 0 && section("What differs", table([["", (key) => key, "muted tight"], ...runs.map((run, index) => [run.name, (key) => settings[index].get(key)])], differing)),
  ];
}
