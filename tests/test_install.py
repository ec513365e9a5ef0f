"""The package as users get it: from a wheel and from a git URL, run outside the checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.support.environment import ROOT, package, tool


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def project(tmp_path):
    package("hatchling")
    shutil.copytree(ROOT / "src", tmp_path / "project/src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "project")
    return tmp_path / "project"


def wheel(project):
    package("build")
    run(sys.executable, "-m", "build", "--no-isolation", project)  # An sdist, and the wheel from that.
    return next((project / "dist").glob("*.whl"))


def git_url(project):
    git = (
        tool("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_the_installed_demo_runs(project, tmp_path, origin):
    site, offline = tmp_path / "site", ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, origin(project))
    shutil.rmtree(project)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import planish; print(planish.__file__)", **outside).startswith(
        str(site)
    )
    measured = json.loads(run(site / "bin/planish", "demo", "--json", **outside))
    assert measured["exact"] == measured["checked"]
    assert measured["int8"]["top1"] > measured["float32"]["top1"] - 1 > 95
    assert measured["int8"]["constant_bytes"] < measured["float32"]["constant_bytes"] / 1.5
    # Whatever only other commands and targets read must be there too.
    wanted = {path.relative_to(ROOT / "src") for path in (ROOT / "src/planish").rglob("*.*")}
    assert not {path for path in wanted if path.suffix != ".pyc" and not (site / path).exists()}


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    nodes = [node for path in (ROOT / "src").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    outside = (
        {module.split(".")[0] for module in modules} - sys.stdlib_module_names - {"planish", "distributed"}
    )
    providers = packages_distributions()
    assert not {module for module in outside if declared.isdisjoint(map(str.lower, providers[module]))}
