"""Writes the generated files. `make manual` runs it."""

from pathlib import Path

from manual import generated_files

for name, text in generated_files().items():
    path = Path(__file__).parents[2] / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
