"""Bad input, full disks and signals: one clear message, no partial output, and the user's files intact."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import CLASSIFIER, PLANISH, build, contents, normal, planish, refusal, save_classifier
from PIL import Image

DATA_FLAGS = {"quantize": "--calib", "deploy": "--calib", "eval": "--data", "invoke": "--data"}
OUTPUTS = {
    "plan": "plan.json",
    "transform": "out.onnx",
    "quantize": "out.onnx",
    "compile": "out.onnx",
    "invoke": "out.npz",
    "deploy": "out",
}
FILE_WRITERS = [command for command in OUTPUTS if command != "deploy"]
MODEL_READERS = ["check", "profile", "eval", *OUTPUTS]


@pytest.fixture(autouse=True)
def classifier(workspace):
    save_classifier()


def line(command, model="model.onnx", data="samples.npz", output=None):
    arguments = [command, model]
    if command in DATA_FLAGS:
        arguments += [DATA_FLAGS[command], data]
        if not data.endswith((".npz", ".npy")):
            arguments += ["--mean", "0.5", "--std", "0.25"]
    return arguments + (["-o", output or OUTPUTS[command]] if command in OUTPUTS else [])


def save_with_external_weights():
    onnx.save(build(CLASSIFIER), "model.onnx", save_as_external_data=True, location="weights.bin")


def save_images():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 64, 64, 3), np.uint8)
    for label, image in enumerate(pixels):
        Path(f"images/{label}").mkdir(parents=True)
        Image.fromarray(image).save(f"images/{label}/photo.jpg")


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-900])


@pytest.mark.parametrize("command", MODEL_READERS)
def test_a_truncated_model(command):
    cut_short("model.onnx")
    assert "'model.onnx' is not a whole ONNX model" in refusal(*line(command))


@pytest.mark.parametrize("command", MODEL_READERS)
def test_a_truncated_or_missing_weights_file(command):
    save_with_external_weights()
    cut_short("weights.bin")
    assert "'weights.bin' is cut short" in refusal(*line(command))
    Path("weights.bin").unlink()
    assert "'weights.bin' is missing" in refusal(*line(command))


@pytest.mark.parametrize("command", DATA_FLAGS)
def test_a_truncated_or_broken_image(command):
    save_images()
    cut_short("images/3/photo.jpg")
    assert "images/3/photo.jpg" in refusal(*line(command, data="images"))
    Path("images/3/photo.jpg").write_text("<html>Not found</html>")
    assert "images/3/photo.jpg" in refusal(*line(command, data="images"))


@pytest.mark.parametrize("command", DATA_FLAGS)
def test_an_empty_folder(command):
    Path("nothing").mkdir()
    assert "'nothing'" in refusal(*line(command, data="nothing"))


@pytest.mark.parametrize("command", DATA_FLAGS)
def test_samples_of_the_wrong_shape(command):
    np.savez("wide.npz", x=normal(4, 3, 8, 9), labels=np.arange(4))
    message = refusal(*line(command, data="wide.npz"))
    assert all(part in message for part in ("wide.npz", "input 'x'", "3, 8, 9]", "3, 8, 8]"))


@pytest.mark.parametrize(
    "command", ["check", "plan", "transform", "quantize", "compile", "profile", "deploy"]
)
def test_a_shape_that_the_model_does_not_take(command):
    message = refusal(*line(command), "--shape", "x=1x3x8x9")
    assert all(part in message for part in ("input 'x'", "3, 8, 9]", "3, 8, 8]"))


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_full_disk(command):
    """In a file system of its own, of which only the listing comes out."""
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=4k none disk || exit 77
        echo mine > disk/notes; "$@"; status=$?; find disk -mindepth 1 >&3; exit $status"""
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", f"exec 3> ../left; {script}", "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("mounting is not permitted here")
    message = refusal(*line(command, output=f"disk/{OUTPUTS[command]}"), prefix=prefix)
    assert f"'disk/{OUTPUTS[command]}" in message
    assert "No space left on device" in message
    assert Path("../left").read_text() == "disk/notes\n"


@pytest.mark.parametrize("command", FILE_WRITERS)
def test_a_write_that_fails_halfway_keeps_the_old_output(command):
    Path(OUTPUTS[command]).write_text("old")
    message = refusal(
        *line(command), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    )
    assert "File too large" in message


@pytest.mark.parametrize("command", FILE_WRITERS)
def test_no_command_overwrites_its_input(command):
    save_with_external_weights()
    Path("link.npz").symlink_to("model.onnx")
    os.link("weights.bin", "weights.npz")
    for output in ["link.npz", "weights.npz", *["new/../samples.npz"] * (command in DATA_FLAGS)]:
        assert "would overwrite the input" in refusal(*line(command, output=output))
    refusal(*line(command, output="model.onnx"))


def test_deploy_overwrites_neither_its_model_nor_its_plan():
    assert "would overwrite the input 'model.onnx'" in refusal(*line("deploy", output="."))
    planish("plan", "model.onnx", "-o", "out/plan.json")
    assert "would overwrite the input 'out/plan.json'" in refusal(*line("deploy"), "--plan", "out/plan.json")


@pytest.mark.parametrize("command", ["quantize", "deploy"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(command):
    result = planish(*line(command, output="samples.npz/out"), status=1)
    assert "cannot write" in result.stderr
    assert "Calibrating" not in result.stderr


def save_slow_job():
    """slow.onnx takes minutes on many.npy."""
    text = """g (float[1,1,1,1] x, float[32,32,3,3] W) => (float[1,32,1,1] y)
      <int64[4] size = {1, 32, 128, 128}> {
        a = Expand(x, size)  b = Conv(a, W)  c = Conv(b, W)  y = GlobalAveragePool(c) }"""
    onnx.save(build(text), "slow.onnx")
    np.savez("many.npz", x=normal(20_000, 1, 1, 1), labels=np.zeros(20_000, int))


@contextlib.contextmanager
def on_terminal(*arguments):
    """Yields the command, with standard error on a terminal, and a function that reads that up to a text."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen([PLANISH, *arguments], stdout=subprocess.PIPE, stderr=theirs, text=True)
    os.close(theirs)

    def read_until(text):
        shown = ""
        while text not in shown:
            shown += os.read(ours, 4096).decode()
        return shown

    try:
        yield process, read_until
    finally:
        process.kill()
        process.communicate()
        os.close(ours)


def slow_line(command):
    return line(command, "slow.onnx", "many.npz") + ["--samples", "20000"] * (
        DATA_FLAGS[command] == "--calib"
    )


@pytest.mark.parametrize("command", DATA_FLAGS)
def test_a_terminal_shows_a_bar_and_ctrl_c_leaves_nothing(command):
    save_slow_job()
    before = contents()
    with on_terminal(*slow_line(command), "--json") as (process, read_until):
        assert "\n" not in read_until("%")
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=10) == 130
        assert "\r\x1b[Kplanish: error: interrupted" in read_until("interrupted")
        assert json.load(process.stdout) == {"error": "interrupted"}
    assert contents() == before


def test_a_log_gets_no_terminal_codes():
    assert planish(*line("quantize")).stderr.splitlines()[0] == "Calibrating..."


def test_a_killed_or_repeated_deploy_leaves_a_whole_result_and_the_users_files():
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    planish(*line("deploy"))
    old = contents("out")

    save_slow_job()
    with on_terminal(*slow_line("deploy")) as (_, read_until):
        read_until("%")
        assert "another job is writing in 'out'" in refusal(*line("deploy"))
    assert contents("out") == old

    onnx.save(build(CLASSIFIER, B4=1), "other.onnx")
    planish(*line("deploy", "other.onnx"))
    new = contents("out")
    assert new.keys() == old.keys()
    assert [name for name in new if new[name] == old[name]] == ["out/notes.txt"]
