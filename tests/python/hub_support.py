"""A real hub on loopback, its users and its workers."""

import http.client
import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

from command_support import PLANISH, planish
from device_support import free_port, wait_until

MLFLOW = "/api/2.0/mlflow/"
ARTIFACTS = "/api/2.0/mlflow-artifacts/artifacts"


class Hub:
    """It has a home of its own. `key` is the one that its first start printed."""

    def __init__(self, home, *options):
        self.home, self.port, self.options, self.workers = Path(home), free_port(), options, []
        self.url = f"http://127.0.0.1:{self.port}"
        self.here = {"env": {**os.environ, "PLANISH_HOME": str(home)}}
        self.greeting = self.start()
        self.greeting += self.process.stdout.readline()
        self.key = self.process.stdout.readline().strip()

    def start(self):
        command = [PLANISH, "hub", "serve", "--port", str(self.port), *map(str, self.options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self.here)
        return self.process.stdout.readline()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.kill()

    def new_key(self, name, *options):
        return planish("hub", "key", "create", name, *options, **self.here).stdout.strip()

    def log_in(self):
        planish("login", self.url, input=self.key + "\n")
        return self

    def variables(self, key):
        return {**os.environ, "PLANISH_HUB_URL": self.url, "PLANISH_HUB_KEY": key}

    def send(self, method, path, body=None, key=None, **headers):
        """Returns the response, whose `body` is read."""
        key = self.key if key is None else key
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(
                method, path, body, headers | ({"Authorization": f"Bearer {key}"} if key else {})
            )
            response = connection.getresponse()
            response.body = response.read()
        finally:
            connection.close()
        return response

    def call(self, endpoint, status=200, key=None, **request):
        """One of MLflow's endpoints, or else of the hub's own."""
        is_own = endpoint.startswith(("jobs/", "worker/", "boards/"))
        path = ("/api/planish/" if is_own else MLFLOW) + endpoint
        if "/get" in endpoint:
            response = self.send("GET", f"{path}?{urlencode(request)}", key=key)
        else:
            response = self.send("POST", path, json.dumps(request), key)
        assert response.status == status, response.body
        return json.loads(response.body)

    def new_run(self, **request):
        return self.call("runs/create", experiment_id="0", **request)["run"]["info"]["run_id"]

    def jobs(self, state=None):
        return [job for job in self.call("jobs/list")["jobs"] if state in (None, job["state"])]

    def add_worker(self, device="local", board="board"):
        """It shares the current home, and so knows the same devices."""
        key = self.new_key(f"worker-{len(self.workers)}", "--board", board)
        log = self.home / f"worker-{len(self.workers)}.log"
        with log.open("w") as errors:
            worker = subprocess.Popen(
                [PLANISH, "worker", "--device", device], env=self.variables(key), stderr=errors
            )
        self.workers.append(worker)
        worker.key = key
        wait_until(lambda: "taking the jobs" in log.read_text() or worker.poll() is not None)
        assert worker.poll() is None, log.read_text()
        return worker


def interrupt(process):
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=20)[1]
    assert process.returncode == 130, errors
    return errors


def stored_contents(home):
    return sorted(path.read_bytes() for path in Path(home).glob("store/contents/*/*"))
