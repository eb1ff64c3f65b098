"""Install environment.yml into a folder, on a machine that has no conda client."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def create(description: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(description.read_text())
    records = await rattler.solve(
        wanted["channels"],
        [entry for entry in wanted["dependencies"] if isinstance(entry, str)],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix.absolute(), show_progress=sys.stderr.isatty())
    for entry in wanted["dependencies"]:
        if isinstance(entry, dict):
            pip = [f"{prefix}/bin/python", "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
            subprocess.run([*pip, *entry["pip"]], check=True)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
