"""Reading the report and the playground as a visitor does."""

import pytest


def tip(page):
    """What the tip says, or None while it is hidden."""
    lines = page.evaluate("document.querySelector('#tip:not([hidden])')?.innerText.split('\\n')")
    return lines and dict(zip(lines[::2], lines[1::2], strict=True))


def labels(page, axis):
    return page.locator(f"#attention .{axis} .labels > *").all_text_contents()


def centre(page, row, column, frame="#attention"):
    """Where a cell is in the window, by the grid's box and the size that it announces."""
    field = page.locator(f"{frame} .field")
    height, width = (int(word) for word in field.get_attribute("aria-label").split() if word.isdigit())
    box = field.bounding_box()
    return box["x"] + (column + 0.5) * box["width"] / width, box["y"] + (row + 0.5) * box["height"] / height


def hover(page, row, column, frame="#attention"):
    page.locator(frame).scroll_into_view_if_needed()
    page.mouse.move(*centre(page, row, column, frame))
    return tip(page)


def cell_of(facts):
    return tuple(int(facts[side].partition("position ")[2].strip(")").split(",")[0]) for side in ("query", "key"))


def assert_shows(facts, trace, row, column):
    assert cell_of(facts) == (row, column)
    assert facts["mask"] == ("allowed" if trace.mask[row, column] else "forbidden")
    assert float(facts["score"]) == pytest.approx(float(trace.scores[row, column]), abs=1e-4)
    assert float(facts["weight"]) == pytest.approx(float(trace.weights[row, column]), abs=1e-4)


def rows_written(page, which=0):
    rows = page.locator(".paper").nth(which).locator(".written").all()
    return [row.locator("td bdi").all_text_contents() for row in rows]
