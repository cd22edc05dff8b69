"""Where the native parts and the cache are."""

import importlib.util
import os
from pathlib import Path

NATIVE = Path(__file__).parent / "native"
LIBRARY = NATIVE / "libsparsesmith.so"
PROGRAM = NATIVE / "sparsesmith"


def nvrtc_folders() -> str:
    """The folders where NVIDIA's wheels, and so PyTorch, keep NVRTC, separated by colons."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec.submodule_search_locations or []) if spec else []
    folders = (Path(root, relative) for root in roots for relative in ("cu13/lib", "cuda_nvrtc/lib"))
    return ":".join(str(folder) for folder in folders if folder.is_dir())


def pin_cache_paths() -> None:
    """Makes the relative names in SPARSESMITH_DB absolute, so that this process and every process that it
    starts keep to the same files after a change of directory. The library expands any ~ itself."""
    names = os.environ.get("SPARSESMITH_DB", "").strip().strip("'\"").split(":")
    relative = {name for name in names if name and not name.startswith(("/", "~"))}
    if relative and ":" not in os.getcwd():
        os.environ["SPARSESMITH_DB"] = ":".join(
            os.path.join(os.getcwd(), name) if name in relative else name for name in names
        )
