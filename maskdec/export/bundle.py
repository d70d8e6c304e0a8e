"""The code that an export carries: maskdec's own torch-free files, gathered into one flat package."""

import re
from importlib.resources import files
from pathlib import Path

PACKAGE = "maskdec_exported"  # under their own names, the copies would hide an installed maskdec
SCRIPT = "predict.py"
# An import of one of our modules. Within modeling_maskdec, imports are relative already.
IMPORT = re.compile(r"^from (maskdec_cli|maskdec_io|modeling_maskdec|)\.(\w+) import", re.MULTILINE)


def write_code(folder: Path) -> None:
    (folder / PACKAGE).mkdir()
    (folder / PACKAGE / "__init__.py").write_text('"""Copied from maskdec, under the MIT licence."""\n')
    _copy("maskdec_cli", "exported_script", folder / SCRIPT, folder / PACKAGE, prefix=PACKAGE)


def _copy(package: str, module: str, target: Path, home: Path, prefix: str = "") -> None:
    """The module, and all that it imports of ours."""
    source = files(package).joinpath(f"{module}.py").read_text(encoding="utf-8")
    target.write_text(IMPORT.sub(rf"from {prefix}.\2 import", source), encoding="utf-8")
    for imported_from, name in IMPORT.findall(source):
        if not (home / f"{name}.py").exists():
            _copy(imported_from or package, name, home / f"{name}.py", home)
