"""`planish profile` through a real sshd on loopback, in turn with the same on this machine.

It needs root: it adds a user without privileges for the logins, and removes that user afterwards.
"""

import argparse
import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from measure import Command, Run, hardware, print_table, run


@contextlib.contextmanager
def device_of_a_new_user(folder: Path) -> Iterator[str]:
    user, runtime = f"planish-{secrets.token_hex(3)}", find_spec("onnxruntime")
    assert runtime
    assert runtime.origin
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known_hosts\n")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"AllowUsers {user}\nPasswordAuthentication no\nStrictModes no\nPidFile none\n"
    )
    folder.chmod(0o755)
    Path("/run/sshd").mkdir(exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        subprocess.run(
            ["useradd", "--create-home", "--home-dir", folder / user, "--password", "*", user], check=True
        )
        cleanup.callback(subprocess.run, ["userdel", "--force", user], capture_output=True)
        server = cleanup.enter_context(
            subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config"])
        )
        cleanup.callback(server.terminate)
        time.sleep(1)
        settings: Command = ["--ssh-config", folder / "config", "--library", Path(runtime.origin).parent]
        run(["planish", "device", "add", "loopback", f"ssh://{user}@127.0.0.1:{port}", *settings, "--json"])
        yield "loopback"


def row(name: str, runs: list[Run]) -> list[str]:
    latency = median([own.printed["latency_ms"]["median"] for own in runs])
    loading = median([own.printed["load_ms"] for own in runs]) / 1000
    # The burn-ins and the first run are measuring too.
    added = median(
        [own.seconds - own.printed["latency_ms"]["mean"] * (own.printed["runs"] + 4) / 1000 for own in runs]
    )
    return [name, f"{latency:.2f}", f"{added:.2f}", f"{loading:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="timm:resnet50.a1_in1k", help="a source for `planish import`, or its file"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(arguments.model)
        os.environ["PLANISH_HOME"] = str(folder / "home")
        if model.suffix != ".onnx":
            model = folder / "model.onnx"
            run(["planish", "import", arguments.model, "-o", model, "--json"])
        profile: Command = [
            "planish",
            "profile",
            model,
            "--method",
            "wall",
            "--threads",
            arguments.threads,
            "--json",
        ]
        with device_of_a_new_user(folder) as device:
            first = run([*profile, "--device", device])
            rounds = [[run(profile), run([*profile, "--device", device])] for _ in range(arguments.rounds)]
    local, remote = ([pair[side] for pair in rounds] for side in (0, 1))
    print(hardware())
    print_table(
        ["Profile", "Median latency, ms", "Seconds beyond measuring", "Of those, the runtime's loading"],
        [row("Local", local), row("SSH, the first time", [first]), row("SSH, repeated", remote)],
    )


if __name__ == "__main__":
    main()
