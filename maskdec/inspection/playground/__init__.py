"""A static site on which the model itself answers, in the visitor's browser."""

import base64
import contextlib
import gzip
import hashlib
import shutil
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from maskdec.export.comparison import sample_texts
from maskdec.inspection.playground.graphs import trace_graphs
from maskdec.inspection.report.rendering import read, render
from maskdec_io.written import WrittenFiles
from modeling_maskdec.codec import DEFAULT_SETTINGS
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import checked_text

PAGE = "index.html"
RUNTIME = "onnxruntime-web@1.31.1"
RUNTIME_URL = f"https://cdn.jsdelivr.net/npm/{RUNTIME}/"
RUNTIME_FILES = {  # with their SHA-256, which the browser checks too
    "dist/ort.wasm.bundle.min.mjs": "Ub1xaBdXZzJKsKz8/EypSglqOCbj66yczE8ZXrhl+N0=",
    "dist/ort-wasm-simd-threaded.wasm": "S4hMIDsPpI0Fe+MzLGVRP/hao8W93WlGrMD6t+zaAB0=",
}
EXAMPLES = "2*(3+4)", "5867+4395", "507+439", "5003-678", "47*36"  # the page opens with the first that a model takes
MOST_CELLS = 3_000_000  # over all layers and heads; drawing more would make typing stutter
CASED_BELOW = 0x1F000  # no later character has a case


def write_playground(
    model: Any, tokenizer: Any, folder: str | Path, *, example: str | None = None, offline: bool = False
) -> Path:
    """Write the site, which is one page, and return its path. It opens with the input `example`.

    The page fetches ONNX Runtime from a CDN. An `offline` one holds it, from `npm pack`, and makes no request.
    """
    written, config = WrittenFiles(folder), model.config
    written.check([PAGE])
    example = _example(config, tokenizer) if example is None else checked_text(config, tokenizer, example)
    linked = [{"url": RUNTIME_URL + name, "integrity": f"sha256-{digest}"} for name, digest in RUNTIME_FILES.items()]
    runtime = list(map(_embedded, runtime_files())) if offline else linked
    graphs, past = trace_graphs(model)
    site = {
        "runtime": runtime,
        "graphs": list(map(_embedded, graphs)),
        "past": past,
        "mostCells": MOST_CELLS,
        **text_rules(config, tokenizer),
    }
    worker = "\n".join(read(f"playground/{name}.js") for name in ("spelling", "mistakes", "worker"))
    data = {"site": site, "worker": worker, "example": example, "connects_to": "" if offline else RUNTIME_URL}
    script = "\n".join(read(f"playground/{name}.js") for name in ("mistakes", "controls"))
    page = render("playground/page.html.jinja", model, tokenizer, data, script, passes=3)
    written.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".playground-", dir=folder) as draft:
        Path(draft, PAGE).write_text(page, encoding="utf-8")
        written.add(Path(draft))
    return written.folder / PAGE


def text_rules(config: Any, tokenizer: Any) -> dict[str, Any]:
    """All that spelling.js needs to read a text, and to refuse one, as Python does."""
    characters = map(chr, range(CASED_BELOW if tokenizer.fold_case else 0))
    return {
        "config": {name: getattr(config, name) for name in type(config).__annotations__ if name != "trained_task"},
        "spelling": {name: getattr(tokenizer, name) for name in DEFAULT_SETTINGS},
        "vocabulary": tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))),
        "added": sorted(tokenizer.users_tokens(), key=len, reverse=True),
        "plainForms": {chr(code): plain for code, plain in tokenizer.plain_forms.items()},
        "readsSums": tokenizer.reads_sums,
        "strips": tokenizer.strips(),
        "caseFolds": {one: one.casefold() for one in characters if one.casefold() != one.lower()},
    }


def runtime_files() -> list[bytes]:
    """The contents of `RUNTIME_FILES`. npm fetches the package once, and keeps it in its cache."""
    if (npm := shutil.which("npm")) is None:
        raise MaskDecError("An offline site needs npm, which comes with Node.js, to fetch ONNX Runtime.")
    with TemporaryDirectory() as scratch:
        command = [npm, "pack", RUNTIME, "--prefer-offline", "--loglevel=error"]
        if (packed := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
            raise MaskDecError(f"npm could not fetch {RUNTIME}:\n{packed.stderr.strip()}")
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as package:
            files = [package.extractfile(f"package/{name}").read() for name in RUNTIME_FILES]  # type: ignore[union-attr]
    if [base64.b64encode(hashlib.sha256(file).digest()).decode() for file in files] != list(RUNTIME_FILES.values()):
        raise MaskDecError(f"The files that npm gave for {RUNTIME} are not the published ones.")
    return files


def _embedded(content: bytes) -> dict[str, str]:
    return {"url": f"data:application/gzip;base64,{base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()}"}


def _example(config: Any, tokenizer: Any) -> str:
    for text in EXAMPLES if tokenizer.arithmetic else ():
        with contextlib.suppress(MaskDecError):
            return checked_text(config, tokenizer, text)
    return min(sample_texts(config, tokenizer), key=lambda text: abs(len(text) - 6), default="")
