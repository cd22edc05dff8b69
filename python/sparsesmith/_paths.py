"""Where the native parts are."""

import importlib.util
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
