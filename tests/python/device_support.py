"""A real sshd and a real one-node Slurm on loopback, and ways to watch an agent."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import onnx
from command_support import PLANISH, build, planish

AGENTS = PLANISH.parents[1] / "libexec/planish"
# One run of it takes years.
ENDLESS = """g (float[1] x) => (float[1] y) <int64 count = {1000000000000000}, bool yes = {1}> {
  y = Loop(count, yes, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
    d = Identity(c)  e = Sin(a) }> }"""


def save_endless_model():
    onnx.save(build(ENDLESS), "endless.onnx")
    return "endless.onnx"


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def processes():
    """The parent and the arguments of each live process, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            if words := (folder / "cmdline").read_bytes().decode(errors="replace").split("\0")[:-1]:
                found[int(folder.name)] = parent, words
    return found


def descendants(root):
    table = processes()
    found = [root]
    for parent in found:
        found += [child for child, (own, _) in table.items() if own == parent]
    return found[1:]


def agents(folder):
    """The agent's processes that use a folder: the one that supervises, then the one that works."""
    own = {
        number: parent
        for number, (parent, words) in processes().items()
        if words[-1] == str(folder) and "planish-agent" in words[-2]
    }
    return sorted(own, key=lambda number: own[number] in own)


def is_inferring(folder):
    """Whether the worker has had a second of processor time, which loading a tiny model does not take."""
    with contextlib.suppress(OSError, IndexError):
        ticks = Path(f"/proc/{agents(folder)[1]}/stat").read_text().rpartition(")")[2].split()[11]
        return int(ticks) > os.sysconf("SC_CLK_TCK")
    return False


def assert_nothing_left(folder):
    wait_until(lambda: not agents(folder) and not [*folder.glob("jobs/*")], 10)


@contextlib.contextmanager
def started(*arguments, **options):
    command = [PLANISH, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def make_key(file):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file], check=True)
    return Path(f"{file}.pub").read_text()


class Sshd:
    """Its logins print a banner, and get a home folder and a lock of their own."""

    def __init__(self, folder, library):
        folder.mkdir()
        self.folder, self.port, self.library = folder, free_port(), library
        self.config, self.log, self.home = folder / "ssh config", folder / "log", folder / "home"
        self.work = self.home / "it's a $folder"
        self.home.mkdir()
        self.trust(make_key(folder / "host"))
        (folder / "authorized").write_text(make_key(folder / "user"))
        (folder / "banner").write_text("Authorized use only\n")
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/authorized
            PidFile none
            StrictModes no
            UsePAM yes
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            Banner {folder}/banner
            SetEnv HOME={self.home} PLANISH_LOCK={os.environ["PLANISH_LOCK"]}
            ForceCommand cd; printf 'Welcome\\nwithout an end of line'; eval "$SSH_ORIGINAL_COMMAND"
        """)
        self.config.write_text(f"""
            Host board
              HostName 127.0.0.1
              Port {self.port}
            Host *
              User {getpass.getuser()}
              IdentityFile {folder}/user
              IdentitiesOnly yes
              IdentityAgent none
              UserKnownHostsFile {folder}/known_hosts
              GlobalKnownHostsFile /dev/null
        """)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            ["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", self.log]
        )
        wait_until(lambda: is_listening(self.port))

    def trust(self, key):
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {key}")

    def add(self, *options, name="board", address="ssh://board"):
        library = [] if "--library" in options else ["--library", self.library]
        planish(
            "device",
            "add",
            name,
            address,
            "--ssh-config",
            self.config,
            "--folder",
            self.work,
            *library,
            *options,
        )

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def connections(self):
        servers = {number for number, (_, words) in processes().items() if words[0].startswith("sshd")}
        return servers.intersection(descendants(self.process.pid))

    def stop(self):
        for number in [*descendants(self.process.pid), self.process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(number, signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def slurm():
    """Gives the path of its slurm.conf. The node has the partition `boards`, and two of the GRES `npu`."""
    # munged wants a socket that all can reach.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as daemons:
        folder, user, host = Path(name), getpass.getuser(), socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        config = folder / "slurm.conf"
        config.write_text(f"""
            ClusterName=test
            SlurmctldHost={host}(127.0.0.1)
            SlurmctldPort={free_port()}
            SlurmdPort={free_port()}
            SlurmUser={user}
            SlurmdUser={user}
            AuthInfo=socket={folder}/munge
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/control.pid
            SlurmdPidFile={folder}/node.pid
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
            SlurmdParameters=config_overrides
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SelectType=select/cons_tres
            SchedulerParameters=sched_min_interval=0,sched_interval=1
            JobCompType=jobcomp/filetxt
            JobCompLoc={folder}/jobs.txt
            GresTypes=npu
            NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 Gres=npu:2
            PartitionName=boards Nodes=node
        """)
        (folder / "gres.conf").write_text("Name=npu Count=2 Flags=CountOnly\n")
        environment = os.environ | {"SLURM_CONF": str(config)}

        def start(program, *arguments):
            log = daemons.enter_context((folder / f"{program}.log").open("w"))
            command = [shutil.which(program, path="/usr/sbin:/usr/bin"), *arguments]
            process = daemons.enter_context(
                subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            )
            daemons.callback(process.terminate)

        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        state = ["sinfo", "--noheader", "--format=%t"]
        wait_until(
            lambda: subprocess.run(state, env=environment, capture_output=True).stdout == b"idle\n", 60
        )
        yield config
