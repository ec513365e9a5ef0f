"""What tests need from outside the checkout. A missing piece skips a test, except in CI."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def shared(name):
    path = SHARED / name
    if not path.exists():
        unavailable(f"../shared/{name} is absent")
    return path


def corpus(name):
    return shared(f"corpus/{name}")


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def package(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"the Python package {name} is not installed")
