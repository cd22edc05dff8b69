"""Writes the C headers' structs and constants as ctypes, to python/sparsesmith/_layouts.py.

Run it after changing a header: python scripts/generate_layouts.py
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "python/sparsesmith/_layouts.py"
SHARED = "SPARSESMITH_CALL_FIELDS"

SCALARS = {
    "int32_t": "c_int32",
    "int64_t": "c_int64",
    "uint32_t": "c_uint32",
    "uint64_t": "c_uint64",
    "float": "c_float",
    "double": "c_double",
}

PREAMBLE = '''\
"""The structs and constants of the C interface. scripts/generate_layouts.py writes this from the headers."""

import ctypes


class Struct(ctypes.Structure):
    """It takes its fields as keywords. With no `__dict__`, it refuses a name that is not a field."""

    __slots__ = ()
'''


def declarations() -> str:
    """The text of all headers, without comments."""
    headers = "".join(path.read_text() for path in sorted((ROOT / "include/sparsesmith").glob("*.h")))
    return re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)


def class_name(struct: str) -> str:
    return struct.removeprefix("sparsesmith_").title().replace("_", "")


def field_line(declaration: str) -> str:
    if declaration == SHARED:
        return "        *_call_fields,\n"
    found = re.fullmatch(
        r"(?:const\s+)?(?:struct\s+)?(\w+)((?:\* const)?\*?)\s+(\w+)(?:\[SPARSESMITH_(\w+)\])?", declaration
    )
    if found is None:
        raise ValueError(f"cannot read the field '{declaration}'")
    kind, pointer, name, length = found.groups()
    if pointer:
        kind = "ctypes.c_char_p" if (kind, pointer) == ("char", "*") else "ctypes.c_void_p"
    else:
        kind = f"ctypes.{SCALARS[kind]}" if kind in SCALARS else class_name(kind)
    return f'        ("{name}", {kind}{f" * {length}" if length else ""}),\n'


def generate() -> str:
    source = declarations()
    constants = re.findall(r"\bSPARSESMITH_(\w+) = (-?\d+)", source)
    text = PREAMBLE + "\n\n" + "".join(f"{name} = {value}\n" for name, value in constants)
    shared = source.partition(f"#define {SHARED}")[2].partition("\n\n")[0].replace("\\", "")
    text += f"\n_call_fields = (\n{''.join(field_line(field.strip())[4:] for field in shared.split(';'))})\n"
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", source, flags=re.DOTALL):
        fields = "".join(field_line(field.strip()) for field in body.split(";")[:-1])
        text += (
            f"\n\nclass {class_name(name)}(Struct):\n    __slots__ = ()\n    _fields_ = (\n{fields}    )\n"
        )
    return text


if __name__ == "__main__":
    OUTPUT.write_text(generate())
