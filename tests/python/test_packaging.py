import os
import subprocess
import sys
import zipfile
from pathlib import Path

import position_files
import pytest
import torch

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_wheel_from_a_git_url_works_elsewhere_with_pytorchs_nvrtc(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    # Every other test runs the optimised build; this one would take minutes longer with it.
    unoptimised = "--config-settings=cmake.build-type=None"
    run(sys.executable, "-m", "pip", "wheel", unoptimised, "--no-deps", "-w", "wheels", f"git+file://{ROOT}")
    (wheel,) = (tmp_path / "wheels").iterdir()
    assert "-py3-none-" in wheel.name
    assert "sparsesmith/py.typed" in zipfile.ZipFile(wheel).namelist()

    # A new environment that sees this one's PyTorch.
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    site = Path(torch.__file__).parents[1]
    (next(tmp_path.glob("env/lib/*/site-packages")) / "outer.pth").write_text(str(site))
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", str(wheel))
    doctor = run("env/bin/sparsesmith", "doctor")
    if (site / "nvidia").exists():
        assert f"at {site}/nvidia/" in doctor
    data = position_files.write_binpack(tmp_path / "data.binpack", position_files.random_positions(100))
    short = "--superbatches=1", "--batches=2", "--batch-size=64"
    assert "training loss" in run("env/bin/python", str(ROOT / "examples/train.py"), data, *short)
