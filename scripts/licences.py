"""Prints the licences of the crates that a release is built from, and of the C code in them."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

LICENCE_FILE = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
SOURCE_SUFFIXES = {".rs", ".c", ".h", ".pm", ".py", ".sh", ".yml"}


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def crates() -> list[dict[str, Any]]:
    # Build dependencies count too: OpenSSL's source is one.
    tree = cargo("tree", "--edges", "normal,build", "--prefix", "none", "--format", "{p}")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version", "1"))["packages"]
    return [
        package
        for package in packages
        if package["source"] and (package["name"], f"v{package['version']}") in used
    ]


def licence_files(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if LICENCE_FILE.match(path.name) and path.suffix not in SOURCE_SUFFIXES and path.is_file()
    ]


def main() -> None:
    files_by_text: dict[str, list[str]] = {}
    print("weir is built from these crates. The licence files that they come with follow.\n")
    for crate in crates():
        name, folder = f"{crate['name']} {crate['version']}", Path(crate["manifest_path"]).parent
        print(f"{name}: {crate['license'] or 'see its files'}; {crate['repository'] or ''}")
        for path in licence_files(folder):
            text = path.read_text(errors="replace").strip()
            files_by_text.setdefault(text, []).append(f"{name}: {path.relative_to(folder)}")
    for text, files in files_by_text.items():
        print("", "=" * 80, *files, "-" * 80, text, sep="\n")


if __name__ == "__main__":
    main()
