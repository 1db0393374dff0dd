import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.servers import ROOT

VLLM_VERSION = "0.36.0"


@pytest.fixture
def pool_file(tmp_path):
    def write(*endpoints):
        path = tmp_path / "pool.yaml"
        path.write_text(json.dumps({"endpoints": endpoints}))
        return path

    return write


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    """The `vllm` folder of vLLM's wheel: its Python source, and `vllm-rs`, which renders requests without a GPU."""
    folder = ROOT / ".tools" / f"vllm-{VLLM_VERSION}"
    if not folder.exists():
        download = tmp_path_factory.mktemp("vllm")
        pip = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary", ":all:", "-d", download]
        if subprocess.run([*pip, f"vllm=={VLLM_VERSION}"], check=False).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs vLLM's wheel, which is built for Linux")
        partial = folder.with_name(f"{folder.name}.part")
        with zipfile.ZipFile(next(download.glob("*.whl"))) as wheel:
            wheel.extractall(partial, [name for name in wheel.namelist() if name.endswith((".py", "/vllm-rs"))])
        (partial / "vllm" / "vllm-rs").chmod(0o755)
        partial.rename(folder)
    return folder / "vllm"
