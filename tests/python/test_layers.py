"""Each folder under src/ may include only those before it in PLANISH_LAYERS."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = re.search(r"set\(PLANISH_LAYERS ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()


@pytest.mark.parametrize("layer", sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir()))
def test_a_layer_includes_only_itself_and_earlier_ones(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    includes = [
        (str(path.relative_to(ROOT)), name)
        for path in (ROOT / "src" / layer).rglob("*")
        if path.suffix in (".cpp", ".h")
        for name in re.findall(r'^#\s*include "([^"]+/[^"]+)"', path.read_text(), re.MULTILINE)
    ]
    assert includes
    assert [(path, name) for path, name in includes if name.split("/")[0] not in allowed] == []
