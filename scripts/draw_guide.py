"""Draw the pictures of the pages on masks, patterns, inspection, the playground and lessons.

The masks need no model. Each of the other pictures is drawn if its option is given.
"""

import argparse
import contextlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image
from torch import Tensor

from maskdec import (
    Global,
    Layout,
    MaskDecTokenizer,
    Place,
    Segments,
    Strided,
    Window,
    create_causal_mask,
    create_cross_mask,
    create_pad_mask,
)
from maskdec.inspection import attention_report
from maskdec.inspection.panels import Labels, Panel, mask_panels, weight_panels
from maskdec.inspection.playground import write_playground
from maskdec.inspection.recording import record, token_names
from maskdec.lessons import run_lesson
from maskdec.loading import load_model
from maskdec_audit.drawing import draw

SOURCE = [*"1+100", "<pad>", "<pad>"]
TARGET = ["<bos>", *"101", "<eos>"]
TOKENIZER = MaskDecTokenizer()
PAD = TOKENIZER.pad_token_id
WIDTH = 1120  # pixels of a screenshot
LEAK: dict[str, Any] = {"facecolor": "#e0592a", "linewidth": 0}
LOST: dict[str, Any] = {"fill": False, "edgecolor": "#e0592a", "linewidth": 1.4}


def ids(tokens: list[str]) -> Tensor:
    return torch.tensor([TOKENIZER.convert_tokens_to_ids(tokens)])


def titled(title: str, mask: Tensor, queries: Labels, keys: Labels = None) -> Panel:
    return mask_panels(mask, queries, keys)[0]._replace(title=title)


def three_masks() -> Figure:
    source, target = ids(SOURCE), ids(TARGET)
    return draw(
        [
            titled("Pad mask (encoder)", create_pad_mask(source, PAD), SOURCE),
            titled("Causal mask (decoder)", create_causal_mask(target), TARGET),
            titled("Cross mask", create_cross_mask(target, source, PAD), TARGET, SOURCE),
        ]
    )


def patterns() -> Figure:
    window, first = Window(before=2, after=0), Global(first=1)
    panels = [titled(repr(each), each.mask(8), 8) for each in (window, Strided(3))]
    panels.append(titled("Global(first=1)", first.mask(8), 8))
    packed = Layout.of(torch.zeros(1, 8, dtype=torch.long), segment_ids=torch.tensor([[0, 0, 0, 1, 1, 1, 1, 1]]))
    panels.append(titled("Segments()", Segments().mask(packed), "aaabbbbb"))
    panels.append(titled("Window(…) | Global(…), causal", (window | first).mask(8, causal=True), 8))
    place, backwards = Place(before=1, after=0), [*"4321+765"]
    mask = place.mask(5, Layout.of(ids(backwards)))
    panels.append(titled(repr(place), mask, [f"step {step}" for step in range(5)], backwards))
    return draw(panels, columns=3)


def mistakes() -> Figure:
    padded = ["<bos>", *"101", "<pad>"]
    causal, pad = create_causal_mask(ids(padded)), create_pad_mask(ids(padded), PAD)
    cross = create_cross_mask(ids(TARGET), ids(SOURCE), PAD).expand(1, 1, len(TARGET), -1)
    panels = [
        titled("Right: causal & pad", causal & pad, padded),
        titled("Transposed", causal.mT & pad, padded),
        titled("Off by one", torch.ones_like(causal).tril(1) & pad, padded),
        titled("causal | pad", causal | pad, padded),
        titled("Cross: id 0 taken for padding", create_pad_mask(ids(SOURCE), 0), TARGET, SOURCE),
        titled("Cross: causal", cross.tril(), TARGET, SOURCE),
    ]
    figure = draw(panels, columns=3, marks=[Patch(label="leaks", **LEAK), Patch(label="wrongly hidden", **LOST)])
    for ax, panel, right in zip(figure.axes, panels, [causal & pad] * 4 + [cross] * 2, strict=True):
        for row, column in (panel.allowed != right[0, 0]).nonzero().tolist():
            style, size = (LEAK, 1) if panel.allowed[row, column] else (LOST, 0.8)
            ax.add_patch(Rectangle((column - size / 2, row - size / 2), size, size, zorder=1.5, **style))
    return figure


def cross_attention(folder: str, text: str) -> Figure:
    """Each head of the first layer, with a row for each token that the model writes."""
    model, tokenizer = load_model(folder)
    recording = record(model, tokenizer, text)
    steps = recording.steps["cross"][0]
    written = token_names(tokenizer, recording.answer_ids)
    panels = weight_panels(steps.weights, steps.mask, written, recording.source.tokens)
    title = f"{text} = {recording.answer}: what each head looks at"
    note = "Rows: the answer as it is written. Columns: the source." + " Both run backwards." * tokenizer.reverse
    return draw(panels, title, columns=2, note=note)


@contextlib.contextmanager
def opened(html: str, fragment: str = "") -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        (file := Path(folder, "page.html")).write_text(html, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200})
        page.goto(file.as_uri() + fragment)
        page.wait_for_selector("body:not([aria-busy=true]) #attention")
        # With room below, so that the tip of a cell in the last row covers no other.
        page.set_viewport_size({"width": WIDTH, "height": page.evaluate("document.documentElement.scrollHeight") + 90})
        yield page


def top_of(page: Any, last: str) -> bytes:
    box = page.locator("section", has=page.locator(last)).bounding_box()
    return page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12})


def whole_report(model: str, text: str) -> bytes:
    with opened(attention_report(*load_model(model), text)) as page:
        page.get_by_label("layer 0, head 1").click()
        page.locator("#attention .numbers text").last.hover(force=True)
        return page.screenshot()


def working(model: str, text: str, token: str) -> bytes:
    with opened(attention_report(*load_model(model), text)) as page:
        page.locator(".written td", has_text=token).click()
        page.mouse.move(0, 0)  # the tip would cover the working
        return top_of(page, "#masks")


def playground(model: str, fragment: str) -> bytes:
    with TemporaryDirectory() as folder:
        html = write_playground(*load_model(model), folder, offline=True).read_text(encoding="utf-8")
    with opened(html, fragment) as page:
        return top_of(page, "#masks")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="long-addition, or a model trained with that recipe")
    parser.add_argument("--multiplier", help="a model trained with the recipe long-multiplication")
    parser.add_argument("--lesson", action="store_true", help="train the lesson no-causal, and draw its curves")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    pictures = {"three-masks": png(three_masks()), "patterns": png(patterns()), "mistakes": png(mistakes())}
    if args.model:
        pictures["place-attention"] = png(cross_attention(args.model, "5867+4395"))
        pictures["report"] = whole_report(args.model, "5867+4395")
        pictures["playground"] = playground(args.model, "#text=5867%2B4395&cells=cross.all.6.hide_cross.all.1.hide")
    if args.multiplier:
        pictures["working"] = working(args.multiplier, "47*36", "<29>")
    if args.lesson:
        pictures["lesson"] = png(run_lesson("no-causal").plot())
    for name, picture in pictures.items():
        path, colours = args.output / f"{name}.png", Image.open(io.BytesIO(picture)).convert("RGB")
        # A palette makes the files a third of the size.
        colours.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)
        print(path)


if __name__ == "__main__":
    main()
