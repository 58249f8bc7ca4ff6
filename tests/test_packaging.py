"""What a user gets who installs the package, and has no checkout."""

import ast
import csv
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from contextlib import chdir
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from hatchling.build import build_sdist, build_wheel
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bothways import InputError
from bothways.extras import require_extra

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: requirements for name, requirements in PROJECT["optional-dependencies"].items() if name != "dev"}


def get_package_names(requirements):
    return {canonicalize_name(Requirement(entry).name) for entry in requirements}


def list_words(text):
    """Return the words without the numbers, which include timings."""
    return re.findall(r"[A-Za-z]+", text)


def list_files(directory):
    paths = (file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file.relative_to(directory) for file in paths}


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    """The unpacked wheel, built from the source archive."""
    directory = tmp_path_factory.mktemp("built")
    with chdir(ROOT):
        archive = directory / build_sdist(str(directory))
    with tarfile.open(archive) as source_archive:
        source_archive.extractall(directory, filter="data")
    with chdir(str(archive).removesuffix(".tar.gz")), zipfile.ZipFile(directory / build_wheel(str(directory))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def run_entry_point(wheel_directory, arguments, setup_code=""):
    """Run the wheel's `bothways` script in a subprocess, after `setup_code`."""
    module, _, function = PROJECT["scripts"]["bothways"].partition(":")
    program = (
        f"import sys, {module} as entry_point\n{setup_code}\n"
        f"assert entry_point.__file__.startswith({str(wheel_directory)!r}); entry_point.{function}()"
    )
    environment = os.environ | {"PYTHONPATH": str(wheel_directory), "PYTHONUNBUFFERED": ""}
    return subprocess.run([sys.executable, "-c", program, *arguments], env=environment, capture_output=True, text=True)


def test_wheel_contains_every_package_file(wheel_directory):
    assert list_files(wheel_directory / "bothways") == list_files(ROOT / "src" / "bothways")


def test_wheel_runs_main_job_without_extras_or_library_messages(
    wheel_directory, tiny_t5_directory, run_cli, tmp_path, monkeypatch
):
    optional = get_package_names(chain(*PROJECT["optional-dependencies"].values()))
    optional -= get_package_names(PROJECT["dependencies"]) | {"bothways"}
    blocked_modules = [
        module for module, packages in packages_distributions().items() if get_package_names(packages) <= optional
    ]
    assert {"pandas", "lm_eval", "datasets"} <= set(blocked_modules)
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("text\nIt was great.\nthe food was bad\n")
    arguments = ["classify", "in.csv", "--labels", "bad,good", "-o", "out.csv", "--report", "out.html"]
    arguments += ["--model", tiny_t5_directory]

    process = run_entry_point(wheel_directory, arguments, f"sys.modules.update(dict.fromkeys({blocked_modules}))")
    assert (process.returncode, process.stdout) == (0, ""), process.stderr
    rows = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["prediction"] in ("bad", "good") for row in rows] == [True, True]
    assert "good" in Path("out.html").read_text(encoding="utf-8")

    # In this process, `run_cli` captures no warning, no output of compiled code, and nothing from import time or exit.
    _, _, expected_stderr = run_cli(*arguments)
    assert list_words(process.stderr) == list_words(expected_stderr), process.stderr
    assert not re.search(r"(?i)warn|\[transformers]|it/s|loading|site-packages", process.stderr), process.stderr


def test_entry_point_runs_exit_handlers_flushes_output_and_keeps_exit_code(wheel_directory):
    setup_code = (
        "import atexit, types\n"
        "def main(): atexit.register(print, 'handler ran'); sys.exit(3)\n"
        "sys.modules['bothways.cli.main'] = types.SimpleNamespace(main=main)"
    )
    process = run_entry_point(wheel_directory, [], setup_code)
    assert (process.returncode, process.stdout, process.stderr) == (3, "handler ran\n", "")


def test_dependencies_match_imported_packages():
    modules = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                paths = [node.module] if isinstance(node, ast.ImportFrom) else [entry.name for entry in node.names]
                modules |= {path.partition(".")[0] for path in paths}
    distributions = packages_distributions()
    third_party_modules = modules - sys.stdlib_module_names - {"bothways"}
    imported = get_package_names(distributions.get(module, [module])[0] for module in third_party_modules)
    required, optional = get_package_names(PROJECT["dependencies"]), get_package_names(chain(*EXTRAS.values()))
    assert required <= imported <= required | optional


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("is_supported", [True, False])
def test_missing_extra_error_gives_remedy(extra, is_supported, monkeypatch):
    requirements = [entry.partition(";")[0] for entry in EXTRAS[extra]]
    marker = f"python_version {'>=' if is_supported else '<'} '3' and extra == '{extra}'"
    metadata = ["numpy", "pytest; extra == 'dev'", *(f"{entry}; {marker}" for entry in requirements)]
    monkeypatch.setattr("bothways.extras.requires", lambda package: metadata)
    monkeypatch.setitem(sys.modules, extra.replace("-", "_"), None)
    with pytest.raises(InputError, match=f"This needs the {extra} extra") as raised:
        require_extra(extra, "This")
    reason, _, packages = str(raised.value).partition(": pip install ")
    assert shlex.split(packages) == (requirements if is_supported else [])
    assert ("has no build for Python" in reason) != is_supported
