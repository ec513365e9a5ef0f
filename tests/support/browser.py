"""Debian's Chromium, headless and off the network."""

import os
import subprocess
import tempfile

from tests.support.environment import tool

QUIET = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def browse(page, *arguments):
    """What Chromium prints for a local page."""
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []  # It does not start as root otherwise.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            tool("chromium"),
            *QUIET,
            *sandbox,
            f"--user-data-dir={profile}",
            *arguments,
            page.as_uri(),
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout
