"""What an installed copy holds, and that it runs away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.scripted import answer, code, endpoint

ROOT = Path(__file__).parents[1]
SOURCES = {"mmagent": "mmagent"} | {
    link.name: f"mmagent/{link.name}" for link in (ROOT / "mmagent").iterdir() if link.is_symlink()
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in SOURCES:
        shutil.copytree(
            ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", copy], check=True, capture_output=True
    )
    return next(copy.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file_under_one_name(wheel):
    expected = {
        f"{installed}/{Path(parent, name).relative_to(ROOT / folder).as_posix()}"
        for folder, installed in SOURCES.items()
        for parent, _, names in os.walk(ROOT / folder)
        for name in names
        if "__pycache__" not in parent and not name.startswith(".")
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


WITHOUT_EXTRAS = """
import sys
for name in ("torch", "torchvision", "transformers", "peft", "qwen_vl_utils"):
    sys.modules[name] = None
import mmagent.cli
assert "installed" in mmagent.cli.__file__
mmagent.cli.main()
"""


def test_it_runs_without_torch_in_a_folder_with_its_own_tools_package(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/__init__.py").write_text("raise SystemExit('the wrong tools')")

    def ask(*options):
        command = [sys.executable, "-c", WITHOUT_EXTRAS, "ask", "Six sevens?", "--json", *options]
        env = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    with endpoint([code("6 * 7"), answer("42")]) as server:
        done = ask("--base-url", server.base_url, "--model", "qwen2.5-vl")
    assert "42" in json.loads(done.stdout)["steps"][0]["observation"]["text"], done.stderr
    refused = ask()
    assert refused.returncode == 2
    assert 'pip install ".[local]"' in refused.stderr
