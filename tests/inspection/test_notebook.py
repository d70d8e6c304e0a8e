"""The tutorial runs in a real kernel, with each exercise first unsolved and then solved."""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "docs" / "tutorial.ipynb"
SOLUTION = re.compile(r"<details>.*```python\n(.*?)```", re.DOTALL)


def with_solutions(cells):
    """A solution stands after its exercise's check."""
    for previous, cell in zip([None, *cells], cells, strict=False):
        if solution := SOLUTION.match(cell.source):
            yield nbformat.v4.new_code_cell(solution[1])
            yield nbformat.v4.new_code_cell(previous.source, metadata=previous.metadata)
        else:
            yield cell


def printed(cell):
    return "".join(output.text for output in cell.get("outputs", []) if output.get("name") == "stdout")


def test_the_tutorial_runs_and_its_exercises_check_themselves(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells = list(with_solutions(notebook.cells))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    verdicts = [printed(cell)[:6] for cell in notebook.cells if "check" in cell.metadata.get("tags", [])]
    assert verdicts == ["Not ye", "Right."] * 3
    assert any(printed(cell).endswith(" is right\n") for cell in notebook.cells), "the copy of 100 letters"

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "MaskDecWarning" in output.get("text", "")]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 9
    no_causal, report, no_pad = (
        output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})
    )
    assert report.startswith("<iframe")
    # These are the only lessons that the tests train in full.
    assert "Training looks better with the mistake" in no_causal
    assert re.search(r"decoded in one batch +(9\d|100)% +0%", no_causal)
    assert "In batches like those of training this mistake barely hurts" in no_pad
