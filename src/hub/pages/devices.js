import { hub } from "./api.js";
import { ago, bytes, duration, empty, heading, html, pill, section, table } from "./parts.js";

function boardCard({ name, online, seen, description: { machine = {}, runtimes = {} } }, jobs) {
  const own = (state) => jobs.filter((job) => job.board === name && job.state === state);
  const working = Object.entries(runtimes).filter(([, facts]) => !facts.error);
  return html("div", { class: "card" },
    html("div", { class: "row" }, html("h3", {}, name), pill(!online ? "offline" : own("running").length ? "running" : "online")),
    html("p", {}, `${machine.processor}, ${machine.processors} cores, ${bytes(machine.memory_bytes)}`),
    working.map(([runtime, { version, provider }]) => html("p", { class: "muted" }, `${runtime} ${version}`, provider && ` on ${provider}`)),
    html("p", { class: "muted" }, online ? `${own("queued").length} waiting` : ["Last seen ", ago(seen)]));
}

export async function devicesPage(_, query, go, user) {
  const live = html("div", {});
  const details = html("div", {});
  const showLog = async ({ id, label }) => {
    const { log, result } = await hub("jobs/wait", { id });
    details.replaceChildren(section(`Log of ${label}`, html("pre", { class: "card" }, log + (result.error ?? "") || "Nothing was logged.")));
    details.scrollIntoView({ block: "nearest" });
  };
  const cancel = (job) => !job.ended && job.owner === user && html("button", { class: "quiet", click: () => hub("jobs/cancel", { id: job.id }).then(refresh) }, "Cancel");
  const columns = [
    ["Job", (job) => (job.run ? html("a", { href: `/runs/${encodeURIComponent(job.run)}` }, job.label) : job.label)],
    ["Board", ({ board }) => board], ["Owner", ({ owner }) => owner],
    ["State", ({ state, position, attempts }) => [pill(state), position > 0 && ` ${position} ahead`, attempts > 1 && ` attempt ${attempts}`]],
    ["Ran for", ({ started, ended, state }) => started && state !== "queued" && duration((ended ?? Date.now()) - started), "number"],
    ["Submitted", ({ created }) => ago(created), "number muted"],
    ["", (job) => [cancel(job), html("button", { class: "quiet", click: () => showLog(job) }, "Log")], "number"],
  ];
  async function refresh() {
    const [{ boards }, { jobs }] = await Promise.all([hub("boards/list"), hub("jobs/list")]);
    const [open, ended] = [jobs.filter((job) => !job.ended), jobs.filter((job) => job.ended)];
    live.replaceChildren(html("div", {},
      boards.length ? html("div", { class: "cards" }, boards.map((board) => boardCard(board, jobs)))
        : empty(html("p", {}, "No board has joined. On or beside one, log in and run"), html("pre", {}, "planish worker --board NAME")),
      section("Queue", open.length ? table(columns, open) : empty("No job is waiting.")),
      ended.length > 0 && section("Recent jobs", table(columns, ended))));
  }
  await refresh();
  const timer = setInterval(() => (live.isConnected ? refresh().catch(() => {}) : clearInterval(timer)), 1500);
  return [heading([], "Devices and queue"), live, details];
}
