"""Running `planish` command lines inside the test's own process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from planish.cli import execute


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str


def attempt(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as stop:
        execute([str(argument) for argument in arguments])
    return Outcome(stop.value.code or 0, stdout.getvalue(), stderr.getvalue())


def succeed(*arguments):
    outcome = attempt(*arguments)
    assert outcome.status == 0, outcome.stderr
    return outcome


def result(*arguments):
    """The one JSON object that the command prints with --json."""
    return json.loads(succeed(*arguments, "--json").stdout, parse_constant=pytest.fail)


def refusal(*arguments, status=2):
    """The one message of a command that fails."""
    outcome = attempt(*arguments)
    assert (outcome.status, outcome.stderr.count("Error: ")) == (status, 1), outcome
    assert status == 1 or not outcome.stdout
    return outcome.stderr
