"""The folder that `compile` writes: finding its manifest, and replacing it."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from planish.errors import PlanishError
from planish.runtime.manifest import Fields, read_fields
from planish.storage import write_folder

log = logging.getLogger("planish")

# A file in the folder or in one of its parts' folders.
OWN_FILE = re.compile(r"(\w[\w-]*/)?\w[\w.-]{0,240}", re.ASCII)


def find_manifest(folder: Path) -> Fields:
    """Users keep JSON files of their own beside the manifest, so it is known by what it holds."""
    if not folder.is_dir():
        raise PlanishError(f"There is no folder {folder}. Give the one that `planish compile` wrote.")
    candidates = sorted(path for path in folder.glob("*.json") if path.is_file())
    for path in candidates:
        with suppress(PlanishError):
            fields = read_fields(path)
            if fields.has("sources") or fields.has("parts"):
                return fields
    for path in candidates:
        if path.with_suffix(".h").exists() or (folder / "report.html").exists():
            raise read_fields(path).damaged("it lists no sources")
    raise PlanishError(f"{folder} has no manifest. Give the folder that `planish compile` wrote.")


def own_files(folder: Path) -> tuple[str, ...]:
    """What an earlier `compile` wrote. A folder that holds only someone else's files is refused."""
    if folder.exists() and not folder.is_dir():
        raise PlanishError(f"{folder} is a file. Give a folder to write in.")
    if not any(not entry.name.startswith(".") for entry in folder.glob("*")):
        return ()
    try:
        return find_manifest(folder).words("files", OWN_FILE, "names of files in the folder")
    except PlanishError:
        raise PlanishError(
            f"{folder} holds files, and no manifest that shows which of them Planish wrote. "
            "Give a new or an empty folder."
        ) from None


def write_build(
    folder: Path, name: str, files: Mapping[str, str | bytes], additions: Mapping[str, Any]
) -> None:
    earlier = own_files(folder)
    write_folder(folder, finish_files(name, files, additions), earlier)
    if earlier and f"{name}.json" not in earlier:
        log.warning(f"This replaced a build of another name in {folder}. Give each model its own folder.")


def finish_files(
    name: str, files: Mapping[str, str | bytes], additions: Mapping[str, Any]
) -> dict[str, bytes]:
    """The files, with a manifest that lists them for the next `compile`. It goes in last."""
    manifest_name = f"{name}.json"
    manifest = json.loads(files[manifest_name]) | {**additions, "files": sorted(files)}
    texts = {key: text for key, text in files.items() if key != manifest_name}
    texts[manifest_name] = json.dumps(manifest, indent=2) + "\n"
    return {key: text.encode() if isinstance(text, str) else text for key, text in texts.items()}
