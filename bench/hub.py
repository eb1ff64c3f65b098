"""The hub beside MLflow on SQLite, then with 100,000 runs and a 2 GB upload. Needs strace."""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hub_load import Server

PLANISH = Path(sys.executable).with_name("planish")
MLFLOW = Path(__file__).parents[1] / "build/mlflow/bin/mlflow"
SECONDS = 4


@contextlib.contextmanager
def serving(command: list[Any], folder: Path) -> Iterator[tuple[Server, int]]:
    """Also gives the id of the process."""
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {
        "PLANISH_HOME": str(folder),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options: dict[str, Any] = {"env": os.environ | variables, "cwd": folder}
    key = subprocess.check_output([PLANISH, "hub", "key", "create", "bench"], text=True, **options).strip()
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, "--port", str(port)], start_new_session=True, **quiet, **options
    ) as process:
        try:
            server = Server(port, key)
            while process.poll() is None:
                with contextlib.suppress(ConnectionError):
                    server.call("experiments/search", max_results=1)
                    break
                time.sleep(0.2)
            yield server, process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def add_runs(server: Server, project: str, count: int, values: int) -> list[str]:
    """Half of each run's values are metrics, and half params."""
    numbers = random.Random(0)
    creating = (
        server.post(
            "runs/create", {"experiment_id": project, "run_name": f"run {index}", "start_time": index}
        )
        for index in range(count)
    )
    ids = [
        json.loads(reply)["run"]["info"]["run_id"]
        for reply in server.replies(creating, 8, keeps=count > 1000)
    ]

    def batch(run: str) -> bytes:
        metrics = [
            {"key": f"m{index}", "value": numbers.random(), "timestamp": 1} for index in range(values // 2)
        ]
        params = [{"key": f"p{index}", "value": str(numbers.random())} for index in range(values // 2)]
        return server.post("runs/log-batch", {"run_id": run, "metrics": metrics, "params": params})

    list(server.replies(map(batch, ids), 8, keeps=count > 1000))
    return ids


def single_calls(server: Server, runs: list[str], steps: Iterator[int]) -> Iterator[bytes]:
    for step, run in zip(steps, itertools.cycle(runs)):
        yield server.post(
            "runs/log-metric",
            b'{"run_id":"%s","key":"loss","value":0.5,"timestamp":1,"step":%d}' % (run.encode(), step),
        )


def batches(server: Server, runs: list[str], steps: Iterator[int]) -> Iterator[bytes]:
    """Ten metrics at a hundred new steps."""
    numbers = random.Random(0)
    points = ",".join(
        f'{{"key":"metric {key}","value":{numbers.random()},"timestamp":1800000000000,"step":@{step:02}}}'
        for step in range(100)
        for key in range(10)
    )
    for hundred, run in zip(steps, itertools.cycle(runs)):
        yield server.post(
            "runs/log-batch", f'{{"run_id":"{run}","metrics":[{points.replace("@", str(hundred))}]}}'.encode()
        )


def throughput(server: Server) -> dict[str, float]:
    """Each figure is the best over kept and new connections, and for batches over 1 and 8 clients."""
    project = server.call("experiments/create", name="search")["experiment_id"]
    add_runs(server, project, 1000, 40)
    search = server.post("runs/search", {"experiment_ids": [project], "max_results": 1000})
    assert len(json.loads(next(server.replies([search])))["runs"]) == 1000
    searching = 1000 / server.latency_ms(search)
    runs, steps = add_runs(server, "0", 8, 0), itertools.count(1)
    calls = max(server.rate(single_calls(server, runs, steps), SECONDS, 8, keeps) for keeps in (True, False))
    modes = itertools.product((1, 8), (True, False))
    points = 1000 * max(server.rate(batches(server, runs, steps), SECONDS, *mode) for mode in modes)
    return {"single calls": calls, "batched points": points, "searches": searching}


def replies_after_a_sync(folder: Path) -> str:
    """Of 8 clients: a sync has to start after a request was read, and end before its reply is sent."""
    trace = folder / "trace"
    tracing = ["strace", "-f", "-s", "64", "-e", "trace=recvfrom,sendto,fsync,fdatasync", "-o", trace]
    with serving([*tracing, PLANISH, "hub", "serve"], folder / "traced") as (server, _):
        calls = single_calls(server, add_runs(server, "0", 8, 0), itertools.count())
        list(server.replies(itertools.islice(calls, 1000), 8))
        time.sleep(0.5)
    waiting: dict[str, bool] = {}
    covered: dict[str, set[str]] = {}
    verdicts = []
    for line in trace.read_text().splitlines():
        thread, call = line.split(maxsplit=1)
        if "log-metric" in call:
            waiting[thread] = False
        if re.match(r"f(data)?sync\(", call):
            covered[thread] = {other for other, is_synced in waiting.items() if not is_synced}
        if "sync" in call and call.endswith("= 0"):
            waiting |= dict.fromkeys(covered.pop(thread, set()) & waiting.keys(), True)
        if "HTTP/1.1 200" in call and thread in waiting:
            verdicts.append(waiting.pop(thread))
    return f"{sum(verdicts)} of {len(verdicts)}"


def page_times(server: Server, runs: int) -> dict[str, float]:
    ids = add_runs(server, "0", runs, 10)

    def search(**request: Any) -> bytes:
        return server.post("runs/search", {"experiment_ids": ["0"], "max_results": 50, **request})

    requests = {
        "projects": server.post("/api/planish/projects/list", {}),
        "the tree": search(filter="attributes.parent = ''"),
        "its last page": search(filter="attributes.parent = ''", page_token=str(runs - 50)),
        "a run's children": search(filter=f"attributes.parent = '{ids[0]}'", order_by=["start_time ASC"]),
        "the chart": search(max_results=200),
        "a rare name": search(filter="run_name ILIKE '%run 77%7%7%'"),
        "a rare value": search(filter="metrics.m1 > 0.9999"),
        "by a metric": search(order_by=["metrics.m2 DESC"]),
        "by name": search(order_by=["run_name ASC"]),
        "by status": search(order_by=["status ASC"]),
        "a baseline's experiments": search(filter=f"tags.`planish.baseline` = '{ids[0]}'"),
        "a run": server.head("GET", f"/api/2.0/mlflow/runs/get?run_id={ids[0]}", 0),
    }
    return {name: server.latency_ms(request) for name, request in requests.items()}


def upload_seconds(server: Server, gigabytes: int) -> float:
    [run], piece, start = add_runs(server, "0", 1, 0), os.urandom(10**6), time.perf_counter()
    with server.connect() as connection:
        connection.sendall(
            server.head(
                "PUT", f"/api/2.0/mlflow-artifacts/artifacts/0/{run}/artifacts/large", gigabytes * 10**9
            )
        )
        for _ in range(1000 * gigabytes):
            connection.sendall(piece)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--without-mlflow", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        peers: list[dict[str, float]] = []
        for workers in () if options.without_mlflow else ("1", str(os.cpu_count())):
            command = [MLFLOW, "server", "--backend-store-uri", "sqlite:///mlflow.db", "--workers", workers]
            with serving(command, folder / f"mlflow-{len(peers)}") as (server, _):
                peers.append(throughput(server))
        with serving([PLANISH, "hub", "serve"], folder / "hub") as (server, process):
            for name, own in throughput(server).items():
                best = max((peer[name] for peer in peers), default=float("nan"))
                print(f"{name} a second: {own:.1f}; MLflow {best:.2f}; {own / best:.1f}x", flush=True)
            for name, milliseconds in page_times(server, options.runs).items():
                print(f"with {options.runs} runs, {name}: {milliseconds:.1f} ms", flush=True)
            print(f"2 GB upload: {upload_seconds(server, 2):.1f} s")
            peak = Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]
            print(f"peak memory over all that: {int(peak) * 1024 / 1e6:.0f} MB")
        print(f"replies that came after a sync: {replies_after_a_sync(folder)}")


if __name__ == "__main__":
    main()
