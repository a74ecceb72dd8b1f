"""Redraws the pictures of docs/simulator.md from two tutorials. It needs no GPU."""

from __future__ import annotations

import tempfile
from pathlib import Path

from PIL import Image  # matplotlib brings it.
from tlx import cli

ROOT = Path(__file__).resolve().parents[1]
# Each image, with its tutorial and the kind of picture.
PICTURES = {
    "race.png": ("05_finding_hangs_and_races.py", "race"),
    "memory.png": ("14_blackwell_attention.py", "memory"),
}

if __name__ == "__main__":
    for image, (tutorial, kind) in PICTURES.items():
        with tempfile.TemporaryDirectory() as directory:
            if status := cli.main(["draw", "-o", directory, str(ROOT / "tutorials" / tutorial)]):
                raise SystemExit(status)
            drawn = Image.open(min(Path(directory).glob(f"*-{kind}.png")))
            drawn.quantize().save(ROOT / "docs/images" / image, optimize=True)  # For a small file.
