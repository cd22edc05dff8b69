import re
from pathlib import Path

import sparsesmith

PRIVATE = re.compile(r"\btorch(\.\w+)*\._(?!_)|^\s*from torch\S* import .*\b_[a-zA-Z]", re.MULTILINE)


def test_only_one_file_uses_pytorchs_private_names():
    paths = Path(sparsesmith.__file__).parent.rglob("*.py")
    ours = re.compile(r"^\s*from \.+torch\b.*$|sparsesmith\.torch\S*", re.MULTILINE)
    assert [path.name for path in paths if PRIVATE.search(ours.sub("", path.read_text()))] == [
        "_torch_private.py"
    ]
