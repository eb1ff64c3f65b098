"""Stands for adb and the phones behind it. A phone's files and shell are this machine's.

DOUBLE_PHONES is the state of each serial, as JSON. DOUBLE_LOG gets the arguments of each call.
With DOUBLE_UNPLUG, the phone goes away when it is asked to benchmark.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

PROPERTIES = {
    "ro.board.platform": "pineapple",
    "ro.build.version.release": "15",
    "ro.product.cpu.abi": "arm64-v8a",
    "ro.product.manufacturer": "Acme",
    "ro.product.model": "Phone 9",
    "ro.soc.model": "SM8650",
}


def require_phone(phones, serial):
    if serial is None and len(phones) > 1:
        sys.exit("adb: more than one device/emulator")
    state = phones.get(serial) if serial else next(iter(phones.values()), None)
    if state is None:
        sys.exit(f"adb: device '{serial}' not found")
    if state != "device":
        sys.exit(f"adb: device {state}")


def shell(line):
    if line.startswith("getprop"):
        output, status = "".join(f"[{key}]: [{value}]\n" for key, value in PROPERTIES.items()), 0
    elif "--graph" in line and os.environ.get("DOUBLE_UNPLUG"):
        sys.exit("adb: device offline")
    else:
        # As on a phone, the command outlives the adb that started it.
        done = subprocess.run(["sh", "-c", line], stdout=subprocess.PIPE, text=True, start_new_session=True)
        output, status = done.stdout, done.returncode
    sys.stdout.write(output.replace("\n", "\r\n"))
    return status


def main(words):
    with Path(os.environ["DOUBLE_LOG"]).open("a") as log:
        print(json.dumps(words), file=log)
    phones = json.loads(os.environ["DOUBLE_PHONES"])
    serial, (verb, *rest) = (words[1], words[2:]) if words[0] == "-s" else (None, words)
    if verb == "devices":
        print("* daemon not running; starting now at tcp:5037", file=sys.stderr)
        print(
            "List of devices attached", *(f"{name}\t{state}" for name, state in phones.items()), "", sep="\n"
        )
        return 0
    require_phone(phones, serial)
    if verb == "push":
        shutil.copyfile(*rest)
        return 0
    return shell(" ".join(rest)) if verb == "shell" else f"adb: unknown command {verb}"


sys.exit(main(sys.argv[2:]))
