"""Where the native parts and the cache are."""

import importlib.util
import os
from pathlib import Path


def _folders_of(package: str) -> list[str]:
    """It does not import the package."""
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


# An editable install has its Python in the checkout, and its native parts in the environment.
_NATIVE_FOLDERS = [Path(folder, "native") for folder in _folders_of("sparsesmith")]
NATIVE = next(filter(Path.is_dir, _NATIVE_FOLDERS), _NATIVE_FOLDERS[0])
LIBRARY = NATIVE / "libsparsesmith.so"
PROGRAM = NATIVE / "sparsesmith"


def nvrtc_folders() -> str:
    """The folders where PyTorch's NVRTC is, separated by colons: NVIDIA's wheels, or on aarch64 its own."""
    folders = [Path(root, part) for root in _folders_of("nvidia") for part in ("cu13/lib", "cuda_nvrtc/lib")]
    folders += [Path(root, "lib") for root in _folders_of("torch")]
    return ":".join(str(folder) for folder in folders if folder.is_dir())


def feature_sets_folder() -> Path:
    """It lies beside the default cache, where `sparsesmith tune --sample` looks for it."""
    places = (os.environ.get("XDG_CACHE_HOME", "").strip(), os.path.expanduser("~/.cache"), "/.cache")
    return Path(next(filter(os.path.isabs, places)), "sparsesmith/feature-sets")


def pin_cache_paths() -> None:
    """Makes the relative names in SPARSESMITH_DB absolute, so that this process and every process that it
    starts keep to the same files after a change of directory. The library expands any ~ itself."""
    names = os.environ.get("SPARSESMITH_DB", "").strip().strip("'\"").split(":")
    relative = {name for name in names if name and not name.startswith(("/", "~"))}
    if relative and ":" not in os.getcwd():
        os.environ["SPARSESMITH_DB"] = ":".join(
            os.path.join(os.getcwd(), name) if name in relative else name for name in names
        )
