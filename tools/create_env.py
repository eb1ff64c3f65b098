"""Install environment.yml into a folder, on a machine that has no conda client."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def create(description: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(description.read_text())
    records = await rattler.solve(
        wanted["channels"],
        wanted["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix.absolute(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
