"""The Python structs agree with the C headers."""

import ctypes
import re
import runpy
import subprocess
from pathlib import Path

import pytest

from sparsesmith import _layouts

ROOT = Path(__file__).parents[2]


def test_the_layouts_are_generated_from_todays_headers():
    generate = runpy.run_path(ROOT / "scripts/generate_layouts.py")["generate"]
    assert Path(_layouts.__file__).read_text() == generate(), "run scripts/generate_layouts.py"


def test_the_c_compiler_agrees_on_every_offset_size_and_constant(tmp_path):
    claims = [f"SPARSESMITH_{name} == {value}" for name, value in vars(_layouts).items() if name.isupper()]
    for struct in _layouts.Struct.__subclasses__():
        name = "sparsesmith" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), struct.__name__)
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            member = f"(({name}*)0)->{field}"
            is_float = kind in (ctypes.c_float, ctypes.c_double)
            claims += [
                f"offsetof({name}, {field}) == {getattr(struct, field).offset}",
                f"sizeof({member}) == {ctypes.sizeof(kind)}",
                f"_Generic({member}, float: 1, double: 1, default: 0) == {is_float:d}",
            ]
    assert len(claims) > 500
    includes = "".join(f'#include "{path}"\n' for path in (ROOT / "include/sparsesmith").glob("*.h"))
    checks = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    (tmp_path / "claims.c").write_text(f"#include <stddef.h>\n{includes}{checks}")
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{ROOT / 'include'}", tmp_path / "claims.c"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_a_misspelt_field_is_refused():
    with pytest.raises(AttributeError, match="wieght"):
        _layouts.SparseLinearArgs(wieght=256)
