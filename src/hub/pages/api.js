// The hub's own calls, and MLflow's.

export class SignedOut extends Error {}

async function request(path, body) {
  const headers = { "X-Planish": "1" };
  const reply = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const json = await reply.json();
  if (reply.ok) return json;
  throw new (reply.status === 401 ? SignedOut : Error)(json.message);
}

export const hub = (endpoint, body = {}) => request(`/api/planish/${endpoint}`, body);
export const lookUp = (endpoint, query) => request(`/api/2.0/mlflow/${endpoint}?${new URLSearchParams(query)}`);

/** A text inside a filter. */
export const quoted = (text, quote = "'") => quote + text.replaceAll(quote, quote + quote) + quote;

function plain({ info, data }) {
  const byKey = (list, read = String) => new Map(list.map(({ key, value }) => [key, read(value)]));
  const tags = byKey(data.tags);
  return {
    id: info.run_id, project: info.experiment_id, name: info.run_name, status: info.status.toLowerCase(), user: info.user_id,
    started: info.start_time, ended: info.end_time, children: info.children, type: tags.get("planish.type") ?? "",
    params: byKey(data.params), metrics: byKey(data.metrics, Number), tags,
    stepped: data.metrics.filter(({ step }) => step !== 0).map(({ key }) => key),
  };
}

export const getRun = async (id) => plain((await lookUp("runs/get", { run_id: id })).run);

export async function getProject(idOrName) {
  const reply = /^\d+$/.test(idOrName)
    ? await lookUp("experiments/get", { experiment_id: idOrName })
    : await lookUp("experiments/get-by-name", { experiment_name: idOrName });
  return { id: reply.experiment.experiment_id, name: reply.experiment.name };
}

export async function searchRuns(project, filter, { order = [], size = 50, token = "" } = {}) {
  const reply = await request("/api/2.0/mlflow/runs/search", {
    experiment_ids: [project], filter, order_by: order, max_results: size, page_token: token,
  });
  return { runs: reply.runs.map(plain), token: reply.next_page_token };
}

export const deleteRun = (run) => request("/api/2.0/mlflow/runs/purge", { run_id: run.id });

const artifacts = "/api/2.0/mlflow-artifacts/artifacts";
const folderOf = (run) => `${run.project}/${run.id}/artifacts`;
export const artifactUrl = (run, path) => `${artifacts}/${folderOf(run)}/${path.split("/").map(encodeURIComponent).join("/")}`;
export const readArtifact = (run, path) => request(artifactUrl(run, path));

export async function listArtifacts(run, prefix = "") {
  const { files } = await request(`${artifacts}?${new URLSearchParams({ path: `${folderOf(run)}/${prefix}` })}`);
  const inside = ({ path, is_dir, file_size }) => (is_dir ? listArtifacts(run, `${prefix}${path}/`) : { path: prefix + path, size: file_size });
  return (await Promise.all(files.map(inside))).flat();
}
