"""Devices behind a real sshd and a real Slurm. `make test-devices` runs these."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ai_edge_litert
import numpy as np
import onnx
import onnxruntime
import planish as library
import pytest
from command_support import build, contents, normal, planish, refusal, report, run, save_classifier
from device_support import (
    AGENTS,
    Sshd,
    agents,
    assert_nothing_left,
    free_port,
    is_inferring,
    make_key,
    save_endless_model,
    slurm,
    started,
    wait_until,
)
from planish.compile import ONNXRuntimeCompiler
from planish.core import Device, HubContext
from planish.invoke import ONNXRuntimeInvoker
from planish.profile import ONNXRuntimeProfiler
from tensorrt_support import VERSIONS, Board, save_mobile

pytestmark = [pytest.mark.devices, pytest.mark.usefixtures("workspace")]

LIBRARY = Path(onnxruntime.__file__).parent
ARM_LIBRARY = Path(__file__).parents[2] / "build/processors/aarch64/onnxruntime"
PROFILE = ["profile", "model.onnx", "--runs", 3, "--device", "board"]
WIDE = """
g (float[N,32,28,28] x, float[64,32,3,3] W1, float[64,64,3,3] W2, float[10,64] W3) => (float[N,10] y) {
  a = Conv<pads = [1,1,1,1]>(x, W1)  b = Relu(a)  c = Conv<pads = [1,1,1,1]>(b, W2)  d = Relu(c)
  e = GlobalAveragePool(d)  f = Flatten(e)  y = Gemm<transB = 1>(f, W3) }"""


@pytest.fixture
def sshd(tmp_path, private_lock):
    server = Sshd(tmp_path / "sshd", LIBRARY)
    yield server
    server.stop()


def save_wide_model():
    onnx.save(build(WIDE), "model.onnx")
    np.save("samples.npy", normal(48, 32, 28, 28))


@pytest.mark.parametrize("version", VERSIONS)
def test_engines_are_built_timed_and_run_on_a_device_without_onnx_runtime(sshd, version):
    save_mobile()
    gpu = Board(sshd.home / "tensorrt", version)
    sshd.add("--trtexec", "~/tensorrt/trtexec", "--python", gpu.python, "--library", "/none")
    board = ["--device", "board"]
    deploying = ["deploy", "model.onnx", "--target", "tensorrt", "--calib", "samples.npz", "--max-drop", 20]
    result = report(*deploying, "--eval", "samples.npz", *board, "-o", "out")
    assert result["device"]["runtime"] == f"tensorrt {version}"
    assert result["verdict"]["quantized"]
    timed = report("profile", "out/model.engine", *board)
    assert timed["latency_ms"]["median"] == result["delivered"]["latency_ms"]["median"]
    judged = report("eval", "out/model.engine", "--data", "samples.npz", "--reference", "model.onnx", *board)
    assert (judged["top1"], judged["samples"]) == (result["evaluation"]["top1"], 64)
    assert_nothing_left(sshd.work)


def test_litert_runs_on_the_device(sshd):
    sshd.add("--litert-library", Path(ai_edge_litert.__file__).parent, "--library", "/none")
    save_wide_model()
    board = ["--device", "board"]
    deploying = ["deploy", "model.onnx", "--target", "litert", "--calib", "samples.npy", "--max-drop", 5]
    result = report(*deploying, *board, "-o", "out")
    assert (result["device"]["name"], result["device"]["runtime"]) == (
        "board",
        f"litert {ai_edge_litert.__version__}",
    )
    assert any(candidate["int8_layers"] == 3 for candidate in result["candidates"])
    assert report("profile", "out/model.tflite", "--runs", 3, *board)["delegation"]["share"] == "full"
    judging = ["eval", "out/model.tflite", "--data", "samples.npy", "--reference", "model.onnx"]
    assert report(*judging, *board)["outputs"] == report(*judging)["outputs"]
    assert_nothing_left(sshd.work)


def test_deploy_searches_on_the_device_over_one_login(sshd):
    sshd.add()
    save_wide_model()
    result = report(
        "deploy", "model.onnx", "--calib", "samples.npy", "--max-drop", 5, "--device", "board", "-o", "out"
    )
    assert result["device"]["name"] == "board"
    assert result["settings"]["processor"] == result["device"]["family"] != "any"
    assert any(candidate["int8_layers"] == 3 for candidate in result["candidates"])
    assert result["layers"]["not_run_in_integers"] == []

    for command in (["check"], ["compile", "-o", "ready.onnx"], ["plan", "-o", "plan.json"]):
        planish(*command, "model.onnx", "--device", "board")
    judging = ["eval", "out/model.onnx", "--data", "samples.npy", "--reference", "model.onnx"]
    assert report(*judging, "--device", "board") | {"device": None} == report(*judging) | {"device": None}
    assert sshd.logins() == 1
    assert_nothing_left(sshd.work)
    assert sshd.work.stat().st_mode & 0o077 == 0


def test_a_time_limit_ends_the_search_on_a_device(sshd):
    sshd.add()
    save_wide_model()
    result = report(
        "deploy", "model.onnx", "--calib", "samples.npy", "--time-limit", 2, "--device", "board", "-o", "out"
    )
    assert result["verdict"]["timed_out"]


def test_names_stay_text_and_weight_files_travel(sshd):
    sshd.add()
    model = build("g (float[N,64] x, float[64,64] W) => (float[N,64] y) { y = MatMul(x, W) }")
    names = ["in $(touch a) 'x'", 'out "`touch b`";']
    model.graph.input[0].name = model.graph.node[0].input[0] = names[0]
    model.graph.output[0].name = model.graph.node[0].output[0] = names[1]
    Path("my $models/sub dir").mkdir(parents=True)
    file = "my $models/it's; a model.onnx"
    onnx.save(model, file, save_as_external_data=True, location="sub dir/$weights")
    np.save("x.npy", normal(5, 64))
    planish("invoke", file, "--data", "x.npy", "--device", "board", "-o", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")[names[1]], run(file, **{names[0]: normal(5, 64)}), atol=1e-5)
    assert not [*sshd.home.rglob("[ab]")]


def test_uploads_are_cached_by_content_within_the_limit(sshd):
    sshd.add("--cache-mb", 2.5)

    def cache_after(value):
        text = "g (float[1,512] x, float[512,512] W) => (float[1,512] y) { y = MatMul(x, W) }"
        onnx.save(build(text, W=value), "model.onnx")
        planish(*PROFILE)
        return {file: file.stat().st_ino for file in (sshd.work / "planish-cache").iterdir()}

    first = cache_after(1)
    assert len(first) == 1
    [file] = first
    # While it is open, no other file can get its number.
    with file.open():
        assert cache_after(1) == first
    file.write_bytes(b"what a power cut left")
    cache_after(1)
    assert file.read_bytes() == Path("model.onnx").read_bytes()
    assert file in cache_after(2)
    assert len(last := cache_after(3)) == 2
    assert file not in last
    [agent] = sshd.work.glob("planish-agent-*")
    agent.write_bytes(b"")
    library.onnx.profile("model.onnx", runs=1, device={"name": "board", "cache_mb": 0})
    assert not [*(sshd.work / "planish-cache").iterdir()]


def test_abandoned_jobs_are_removed_and_the_users_own_folders_are_not(sshd):
    sshd.add()
    for name in ("planish-job-old", "thesis"):
        (sshd.work / "jobs" / name).mkdir(parents=True)
        (sshd.work / "jobs" / name / "in-use").touch()
        os.utime(sshd.work / "jobs" / name, (0, 0))
    planish("device", "test", "board")
    assert [folder.name for folder in (sshd.work / "jobs").iterdir()] == ["thesis"]


def test_a_jump_host_from_the_users_configuration_applies(sshd):
    text = f"Host behind\n HostName 127.0.0.1\n Port {sshd.port}\n"
    text += f" ProxyCommand ssh -F '{sshd.config}' -W %h:%p board\n"
    sshd.config.write_text(text + sshd.config.read_text())
    sshd.add(address="ssh://behind")
    assert report("device", "test", "board")["supported"]
    assert sshd.logins() == 2


def test_the_device_finds_what_pip_installed_for_the_user_or_says_how_to_install_it(sshd):
    sshd.add("--library", "")
    assert "pip install onnxruntime" in refusal("device", "test", "board")
    packages = sshd.home / ".local/lib/python3.8/site-packages"
    packages.mkdir(parents=True)
    (packages / "onnxruntime").symlink_to(LIBRARY)
    assert planish("device", "test", "board").stdout.count("right") == 2


def test_components_run_on_the_device(sshd):
    x = save_classifier()
    board = Device("board", "ssh://board", ssh_config=sshd.config, folder=sshd.work, library=LIBRARY)
    with HubContext(devices=[board]) as ctx:
        compiled = ONNXRuntimeCompiler(calibration_data={"x": x}).run(ctx, "model.onnx")
        assert ONNXRuntimeProfiler().run(ctx, compiled).devices["board"].details["name"] == "board"
        np.testing.assert_allclose(
            ONNXRuntimeInvoker().run(ctx, compiled, x).output["y"],
            run(compiled.path.file_path, x=x),
            atol=1e-5,
        )
    assert sshd.logins() == 1


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_agent_needs_only_an_old_glibc(architecture):
    listing = subprocess.check_output(["readelf", "-dV", AGENTS / architecture / "planish-agent"], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", listing)
    assert "PATH" not in listing
    assert all(
        name.startswith(("libc.", "libm.", "libdl.", "libpthread.", "librt.", "ld-linux")) for name in needed
    )
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 28


@pytest.mark.parametrize(("cpu", "name"), [("cortex-a53", "Arm"), ("neoverse-n1", "Arm, dotprod")])
def test_an_arm_device_agrees_with_the_simulation_of_its_plan(sshd, cpu, name):
    emulator = f"qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {cpu}"
    sshd.add("--architecture", "aarch64", "--launcher", emulator, "--library", ARM_LIBRARY)
    tested = report("device", "test", "board")
    assert (tested["device"]["processor"], tested["device"]["family"]) == (name, "arm")
    assert [(model["agrees"], model["ran_in_integers"]) for model in tested["models"]] == [
        (True, 4),
        (True, 2),
    ]

    x = save_classifier()
    quantized = report(
        "quantize", "model.onnx", "--calib", "samples.npz", "--device", "board", "-o", "arm.onnx"
    )
    assert quantized["settings"]["processor"] == "arm"
    planish("invoke", "arm.onnx", "--data", "samples.npz", "--device", "board", "-o", "y.npy")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [simulated] = onnxruntime.InferenceSession("arm.onnx", options).run(None, {"x": x})
    assert np.abs(np.load("y.npy") - simulated).max() <= np.ptp(simulated) / 255
    assert_nothing_left(sshd.work)


def test_a_waiting_user_sees_who_holds_the_device(sshd):
    sshd.add()
    save_classifier()
    with started("profile", save_endless_model(), "--device", "board") as holder:
        wait_until(lambda: is_inferring(sshd.work))
        with (
            started(*PROFILE) as remote,
            started("eval", "model.onnx", "--data", "samples.npz", "--device", "local") as local,
        ):
            for waiting in (remote, local):
                assert re.search(
                    rf"held by \S+@\S+ \(process {holder.pid}\) since", waiting.stderr.readline()
                )
                assert waiting.poll() is None
            holder.kill()
            assert [waiting.wait(20) for waiting in (remote, local)] == [0, 0]
    assert_nothing_left(sshd.work)


def test_what_a_runtime_prints_does_not_corrupt_the_protocol(sshd):
    sshd.add()
    save_classifier()
    with started("profile", "model.onnx", "--seconds", 3, "--device", "board", "--json") as job:
        wait_until(lambda: is_inferring(sshd.work))
        Path(f"/proc/{agents(sshd.work)[1]}/fd/1").write_text("a runtime's chatter\n" * 1000)
        assert json.loads(job.communicate(timeout=30)[0])["runs"] > 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda sshd: (sshd.folder / "authorized").write_text(""), "refused the login"),
        (lambda sshd: sshd.trust(make_key(sshd.folder / "other")), "host key has changed"),
        (lambda sshd: (sshd.folder / "known_hosts").unlink(), "host key is not known"),
        (
            lambda sshd: sshd.config.write_text(f"HostName 127.0.0.1\nPort {free_port()}"),
            "Connection refused",
        ),
    ],
)
def test_a_login_that_fails_says_why(sshd, fault, message):
    sshd.add()
    save_classifier()
    fault(sshd)
    sshd.config.write_text("StrictHostKeyChecking no\n" + sshd.config.read_text())
    assert re.match(f"planish: error: device 'board': .*{message}", refusal(*PROFILE))
    assert not sshd.work.exists()


def signal_all(numbers, kind):
    assert numbers
    for number in numbers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(number, kind)


MISHAPS = {
    "dropped": (
        lambda sshd, job: signal_all(sshd.connections(), signal.SIGKILL),
        1,
        "the connection was lost",
    ),
    "crashed": (
        lambda sshd, job: os.kill(agents(sshd.work)[1], signal.SIGSEGV),
        1,
        "the runtime crashed: Segm",
    ),
    "out of memory": (
        lambda sshd, job: os.kill(agents(sshd.work)[1], signal.SIGKILL),
        1,
        "when memory runs out",
    ),
    "ctrl-c": (lambda sshd, job: os.killpg(job.pid, signal.SIGINT), 130, "interrupted"),
    "killed": (lambda sshd, job: job.kill(), -9, ""),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_in_the_middle_of_an_inference_leaves_nothing(sshd, mishap):
    strike, status, message = MISHAPS[mishap]
    sshd.add()
    Path("result.json").write_text("an earlier result")
    with started(
        "profile", save_endless_model(), "--device", "board", "-o", "result.json", start_new_session=True
    ) as job:
        wait_until(lambda: is_inferring(sshd.work))
        strike(sshd, job)
        assert message in job.communicate(timeout=15)[1]
        assert job.returncode == status
    assert_nothing_left(sshd.work)
    assert Path("result.json").read_text() == "an earlier result"


def test_a_hung_runtime_is_ended(sshd):
    sshd.add("--timeout", 2)
    assert "the runtime hangs" in refusal("profile", save_endless_model(), "--device", "board")
    assert_nothing_left(sshd.work)


def test_both_sides_give_up_on_a_connection_that_falls_silent(sshd):
    sshd.add("--timeout", 3)
    save_classifier()
    with started("profile", "model.onnx", "--seconds", 100, "--device", "board") as job:
        wait_until(lambda: is_inferring(sshd.work))
        signal_all(sshd.connections(), signal.SIGSTOP)
        assert "the connection was lost: nothing came for 3 s" in job.communicate(timeout=20)[1]
    assert_nothing_left(sshd.work)


def test_a_full_disk_is_named(sshd):
    # In a mount namespace of its own, the agent's folder is a disk of 256 kB.
    script = 'mount -t tmpfs -o size=256k none "$1/jobs" && exec "$0" "$1"'
    (sshd.work / "jobs").mkdir(parents=True)
    launcher = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", script]
    library.device.add(
        "board", "ssh://board", ssh_config=sshd.config, folder=sshd.work, library=LIBRARY, launcher=launcher
    )
    onnx.save(
        build("g (float[1,2048] x, float[2048,2048] W) => (float[1,2048] y) { y = MatMul(x, W) }"),
        "model.onnx",
    )
    assert re.search("No space left on device; make room there", refusal(*PROFILE))
    assert_nothing_left(sshd.work)


def test_a_deploy_that_loses_its_device_keeps_what_was_finished(sshd):
    sshd.add()
    save_wide_model()
    deploy = ["deploy", "model.onnx", "--calib", "samples.npy", "--device", "board", "-o", "out"]
    Path("out").mkdir()
    Path("out/model.onnx").write_text("an earlier result")
    before = contents()
    with started(*deploy) as job:
        assert "Calibrating...\n" in job.stderr
        assert "Measuring sensitivity...\n" in job.stderr
        signal_all(sshd.connections(), signal.SIGKILL)
        assert job.wait(20) == 1
        assert "the connection was lost" in job.stderr.read()
    assert contents() == before
    assert_nothing_left(sshd.work)
    assert "Calibrating" not in planish(*deploy).stderr


@pytest.fixture(scope="module")
def slurm_config():
    with slurm() as config:
        yield config


@pytest.fixture
def cluster(slurm_config, monkeypatch, tmp_path):
    """The agent's folder."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_config))
    folder = tmp_path / "on the node"
    planish(
        "device",
        "add",
        "cluster",
        "slurm://",
        "--partition",
        "boards",
        "--gres",
        "npu:1",
        "--folder",
        folder,
        "--library",
        LIBRARY,
    )
    yield folder
    assert_nothing_left(folder)
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]))


def test_a_sweep_runs_through_slurm_one_job_at_a_time(cluster, slurm_config):
    save_wide_model()
    planish("quantize", "model.onnx", "--calib", "samples.npy", "-o", "int8.onnx")
    jobs = [
        ["profile", model, "--threads", threads, "--seconds", 0.3]
        for model in ("model.onnx", "int8.onnx")
        for threads in (1, 2)
    ]
    jobs.append(["deploy", "model.onnx", "--calib", "samples.npy", "-o", "out"])
    most_at_once = 0
    with ThreadPoolExecutor(len(jobs)) as pool:
        sweep = [pool.submit(planish, *job, "--device", "cluster", "--json") for job in jobs]
        while not all(job.done() for job in sweep):
            most_at_once = max(most_at_once, len(agents(cluster)))
            time.sleep(0.05)
    assert most_at_once == 2
    assert [json.loads(job.result().stdout)["device"]["name"] for job in sweep] == ["cluster"] * len(jobs)
    assert any("waiting in Slurm's queue" in job.result().stderr for job in sweep)
    accounts = slurm_config.with_name("jobs.txt")
    wait_until(
        lambda: (
            len(re.findall("Name=planish JobState=COMPLETED Partition=boards", accounts.read_text()))
            >= len(jobs)
        )
    )


def test_ctrl_c_ends_a_queued_and_a_running_slurm_job(cluster):
    arguments = ["profile", save_endless_model(), "--device", "cluster"]
    with started(*arguments) as running:
        wait_until(lambda: is_inferring(cluster))
        with started(*arguments) as queued:
            assert "queue" in queued.stderr.readline()
            for job in (queued, running):
                job.send_signal(signal.SIGINT)
                assert job.wait(15) == 130


def test_slurms_refusal_is_passed_on(cluster):
    with pytest.raises(library.Error, match=r"device 'cluster': .*Invalid partition name"):
        library.device.test({"name": "cluster", "partition": "none"})


def test_slurm_is_reached_through_a_login_host(cluster, slurm_config, sshd):
    (sshd.home / ".bashrc").write_text(f"export SLURM_CONF={slurm_config}\n")
    sshd.add("--partition", "boards", address="slurm://board")
    assert report("device", "test", "board")["supported"]
    assert sshd.logins() == 1
