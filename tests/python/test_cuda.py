"""--device cuda where it cannot run."""

import os
import shutil
import subprocess

import pytest
from conftest import CHECKPOINTS, PATIENCE, TALUS

MODULE = TALUS.parent / "libtalus-cuda.so"
SHIM = TALUS.parent / "tests" / "libtalus-cuda.so"


def failure_of(talus):
    command = [talus, "serve", CHECKPOINTS / "llama", "--device", "cuda", "--port", "0"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


@pytest.fixture
def installed(tmp_path):
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    return shutil.copy(TALUS, tmp_path / "bin")


def test_talus_links_no_cuda_library():
    libraries = subprocess.run(["ldd", TALUS], capture_output=True, text=True, check=True).stdout
    assert not any(name in libraries for name in ("libcuda", "libcublas", "libnccl"))


@pytest.mark.skipif(not MODULE.exists(), reason="built without nvcc")
def test_no_driver_or_no_gpu_is_one_line():
    line = failure_of(TALUS)
    assert "needs an NVIDIA driver" in line or "found no GPU" in line


def test_a_missing_or_broken_module_is_one_line(installed, tmp_path):
    assert "needs libtalus-cuda.so" in failure_of(installed)
    (tmp_path / "bin" / MODULE.name).write_text("not a library")
    assert "cannot load" in failure_of(installed)


@pytest.mark.skipif(not SHIM.exists(), reason="built without the shim")
def test_the_module_is_found_in_lib(installed, tmp_path):
    shutil.copy(SHIM, tmp_path / "lib")
    assert "found no GPU" in failure_of(installed)
