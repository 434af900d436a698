"""Writes tools/pins.txt: the newest versions that work together on each Python that is supported.

Needs `uv` on PATH. Give it one interpreter of each: python tools/pin.py python3.10 python3.11 python3.12
"""

import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parent


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main(interpreters: list[str]) -> None:
    sources = (TOOLS.parent / "setup.py", TOOLS / "generator-requirements.txt")
    versions_of: dict[str, list[str]] = {}
    for python in interpreters:
        version = output_of(python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")
        options = ("--quiet", "--all-extras", "--no-header", "--no-annotate", "--python", python)
        for pin in output_of("uv", "pip", "compile", *options, *sources).splitlines():
            versions_of.setdefault(pin, []).append(version)
    lines = ["# The versions that `make install` takes. Written by tools/pin.py."]
    for pin, versions in sorted(versions_of.items()):
        condition = " or ".join(f'python_version == "{version}"' for version in versions)
        lines.append(pin if len(versions) == len(interpreters) else f"{pin} ; {condition}")
    (TOOLS / "pins.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
