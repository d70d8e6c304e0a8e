"""The report, opened as a file in a real browser."""

import html
import io
import re

import numpy as np
import pypdfium2
import pytest
import torch
from browsing import assert_shows, cell_of, centre, hover, labels, rows_written, tip
from PIL import Image
from playwright.sync_api import expect
from support import EOS, PLACE_MASKS, STORED, tiny_model

from maskdec import MaskDecTokenizer
from maskdec.inspection import attention_report, trace_model
from maskdec.loading import load_model
from maskdec_cli import main

SHORT, EIGHT_DIGITS = "12+345", "12345678+87654329"
LONG = f"{'1234567890' * 10}+{'9876543210' * 10}"


@pytest.fixture(scope="module")
def adder(adder_folder):
    model, tokenizer = load_model(adder_folder)
    model.config.warn_on_long_input = False
    return model, tokenizer


@pytest.fixture
def visit(open_page, tmp_path):
    """Opens HTML as a file."""

    def visit(text, fragment="", **options):
        (path := tmp_path / "visited.html").write_text(text, encoding="utf-8")
        return open_page(path.as_uri(), fragment, **options)

    return visit


def painted_cells(page, shape, frame="#attention"):
    """The brightness, from 0 to 255, of a strip of pixels in each cell, below its number: [rows, columns, pixels]."""
    picture = Image.open(io.BytesIO(page.locator(f"{frame} .field").screenshot())).convert("L")
    cells = np.array(picture.resize((shape[1] * 20, shape[0] * 20), Image.Resampling.NEAREST), dtype=float)
    return cells[16::20].reshape(*shape, 20)[..., 3:17]


def assert_paints(cells, trace):
    """Just the forbidden cells are hatched, and the greater a weight, the further its colour from that of none."""
    assert ((np.ptp(cells, axis=-1) > 25) == ~trace.mask.numpy()).all()
    assert abs(np.corrcoef(cells.mean(-1)[trace.mask], trace.weights[trace.mask])[0, 1]) > 0.9


def test_answer_masks_and_every_head(adder_folder, adder, tmp_path, visit):
    assert main(["explain", str(adder_folder), "12 + 345", "--output", str(tmp_path / "page.html"), "--pad-to=8"]) == 0
    page = visit((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert page.inner_text("h1") == "12+345 → 357"
    assert rows_written(page) == [[*"753", "<eos>"]]
    assert labels(page, "keys") == [*"543+21", "<pad>", "<pad>"]
    assert "tokens=['+']" in page.locator("#masks code").last.text_content()
    assert "maskdec playground" in page.inner_text("#live")
    assert hover(page, 0, 3, "[data-mask=encoder]")["mask"] == "allowed"
    assert hover(page, 0, 7, "[data-mask=cross]")["mask"] == "forbidden"
    assert hover(page, 0, 1, "[data-mask=decoder]")["mask"] == "forbidden"

    for attention, head in (("cross", 0), ("cross", 3), ("encoder", 1), ("decoder", 2)):
        page.click(f"[data-attention={attention}]")
        page.get_by_label(f"layer 0, head {head}").click()
        assert page.inner_text("#shown") == f"{attention.capitalize()} attention, layer 0, head {head}."
        trace = trace_model(*adder, SHORT, attention, head=head, pad_to=8)
        for row, column in ((1, 1), (0, 2)):
            assert_shows(hover(page, row, column), trace, row, column)
    page.hover("h1")
    assert tip(page) is None


def test_the_address_says_what_is_shown(adder, visit):
    page = visit(attention_report(*adder, SHORT), "#attention=constructor&layer=9&head=-1&cell=x-99&counter=toString")
    assert page.inner_text("#shown") == "Cross attention, layer 0, head 0."
    page.click("[data-attention=encoder]")
    page.get_by_label("layer 0, head 2").click()
    page.mouse.click(*centre(page, 4, 1))
    assert {"attention=encoder", "layer=0", "head=2", "cell=4-1"} <= set(page.evaluate("location.hash")[1:].split("&"))
    page.mouse.move(0, 0)
    page.reload()
    assert page.inner_text("#shown") == "Encoder attention, layer 0, head 2."
    assert_shows(tip(page), trace_model(*adder, SHORT, "encoder", head=2), 4, 1)


def test_escape_closes_the_tip_and_the_browser_keeps_its_shortcuts(adder, visit):
    page = visit(attention_report(*adder, SHORT))
    page.evaluate("addEventListener('keydown', (event) => { window.taken = event.defaultPrevented; })")
    hover(page, 1, 2)
    page.mouse.click(*centre(page, 1, 2))
    page.keyboard.press("Alt+ArrowLeft")
    assert (page.evaluate("taken"), cell_of(tip(page))) == (False, (1, 2))
    page.keyboard.press("ArrowLeft")
    assert (page.evaluate("taken"), cell_of(tip(page))) == (True, (1, 1))
    page.keyboard.press("Escape")
    assert tip(page) is None

    for frame in ("[data-mask=decoder]", "#attention", "[data-mask=cross]"):  # one click is enough in each
        page.mouse.click(*centre(page, 2, 0, frame))
        assert cell_of(tip(page)) == (2, 0)


def test_an_answer_token_gives_the_second_choice(adder, visit):
    model, tokenizer = adder
    best = model(**tokenizer([SHORT], text_target=["357"], return_tensors="pt")).logits[0].softmax(-1).topk(2)
    second = tokenizer.convert_ids_to_tokens(best.indices[:, 1])
    page = visit(attention_report(*adder, SHORT), device="phone")
    tokens = page.locator(".written td")
    for step, point in enumerate([tokens.nth(0).hover, tokens.nth(1).tap, lambda: page.keyboard.press("ArrowLeft")]):
        point()
        token, *_, probability = tip(page)["second choice"].split()
        assert token == second[step]
        assert float(probability) == pytest.approx(best.values[step, 1].item(), rel=0.05, abs=1e-4)


@pytest.mark.parametrize("colours", [{}, {"color_scheme": "dark"}, {"forced_colors": "active"}], ids=str)
def test_weights_and_hatching_show_in_every_scheme(adder, visit, colours):
    page, trace = visit(attention_report(*adder, SHORT), **colours), trace_model(*adder, SHORT)
    cells = painted_cells(page, trace.mask.shape)
    assert_paints(cells, trace)
    weakest = trace.weights.masked_fill(~trace.mask, 1).argmin()
    assert (cells.mean(-1).flat[weakest] < 128) == ("color_scheme" in colours)
    picture = Image.open(io.BytesIO(page.screenshot())).convert("L")
    boxes = page.locator("#attention .numbers text").evaluate_all("all => all.map((n) => n.getBoundingClientRect())")
    assert len(boxes) == trace.mask.sum()
    for box in boxes:
        assert np.ptp(picture.crop([box[side] for side in ("left", "top", "right", "bottom")])) > 90


def test_printing_without_backgrounds_keeps_the_grids_whole(adder, visit):
    page = visit(attention_report(*adder, EIGHT_DIGITS), "#attention=encoder", color_scheme="dark")
    sheets = list(pypdfium2.PdfDocument(page.pdf(print_background=False)))
    first, last = (np.array(sheet.render(scale=1).to_pil().convert("RGB")) for sheet in (sheets[0], sheets[-1]))
    assert (first == (0x3B, 0x82, 0xC4)).all(-1).sum() > 3000, "the masks' allowed cells are blue"
    assert (first == 255).all(-1).mean() > 0.5, "paper is white, whatever the screen"
    assert (last == (0xEB, 0xE8, 0xE2)).all(-1).sum() > 20000, "forbidden cells are hatched"

    # The last number is in the head's last row and column, and a PDF holds no text that was cut off.
    weight = trace_model(*adder, EIGHT_DIGITS, "encoder").weights[-1, -1]
    text = sheets[-1].get_textpage()
    words = text.get_text_range().split()
    assert f"{weight:.2f}".removeprefix("0").replace("1.00", "1") in words
    assert len([word for word in words if word.startswith(".") or word == "1"]) >= page.locator(".numbers text").count()
    assert max(text.get_charbox(index)[2] for index in range(text.count_chars())) < sheets[-1].get_width()


def test_a_head_is_saved_as_a_labelled_picture(adder, adder_folder, visit):
    page = visit(attention_report(*adder, SHORT), "#attention=decoder&head=3", color_scheme="dark")
    page.evaluate("""() => {
        const serialize = XMLSerializer.prototype.serializeToString;
        XMLSerializer.prototype.serializeToString = function (picture) {
            window.texts = [...picture.querySelectorAll("text")].map((text) => text.textContent);
            return serialize.call(this, picture);
        };
    }""")
    with page.expect_download() as saved:
        page.get_by_text("Save as a picture").click()
    assert saved.value.suggested_filename == f"{adder_folder.name}-decoder-layer-0-head-3.png"
    texts = page.evaluate("texts")
    assert texts[:2] == [f"{adder_folder.name}: Decoder attention, layer 0, head 3", "12+345 → 357"]
    assert {"<bos>", "forbidden"} <= set(texts)
    assert str(adder_folder.parent) not in page.content()
    picture = np.array(Image.open(saved.value.path()).convert("RGB"), dtype=int)
    assert (picture[0, 0] == 255).all()
    assert (picture[..., 2] - picture[..., 0] > 40).mean() > 0.02, "weights are blue"


def test_on_a_phone(adder, visit):
    page = visit(attention_report(*adder, EIGHT_DIGITS), device="phone")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    titles, grids = ([each.bounding_box() for each in page.locator(f"#masks {part}").all()] for part in ("b", ".grid"))
    for title, above in zip(titles[1:], grids, strict=False):
        assert title["y"] - (above["y"] + above["height"]) >= 24
    assert centre(page, 0, 1)[0] - centre(page, 0, 0)[0] >= 24

    page.locator("[data-mask=encoder]").scroll_into_view_if_needed()
    page.touchscreen.tap(*centre(page, 5, 5, "[data-mask=encoder]"))
    assert cell_of(tip(page)) == (5, 5)
    (x, y), before = centre(page, 12, 3, "[data-mask=encoder]"), page.evaluate("scrollY")
    finger = page.context.new_cdp_session(page)
    for kind, rise in [("touchStart", 0), *(("touchMove", rise) for rise in (40, 80, 120, 120, 120))]:
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - rise}]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    assert page.evaluate("scrollY") > before + 50
    assert tip(page) is None

    for frame in ("[data-mask=cross]", "#attention"):  # one tap is enough in each
        page.locator(frame).scroll_into_view_if_needed()
        page.touchscreen.tap(*centre(page, 2, 3, frame))
        assert cell_of(tip(page)) == (2, 3)
        box = page.locator("#tip").bounding_box()
        assert 0 <= box["x"] <= 360 - box["width"]


def test_finding_ones_way_in_a_sum_of_two_hundred_digits(adder, visit):
    page, trace = visit(attention_report(*adder, LONG)), trace_model(*adder, LONG)
    assert len(labels(page, "keys")) == 201
    assert page.evaluate("document.documentElement.scrollWidth") == 1200

    page.select_option("#counter", "place")
    assert page.locator("#attention .keys .ticks text").all_text_contents().count("90") == 2
    page.fill("#value", "77")
    for column in (77, 178):
        page.press("#value", "Enter")
        assert_shows(tip(page), trace, 77, column)
        assert "place 77" in tip(page)["key"]

    page.get_by_label("layer 0, head 1").click()
    page.mouse.move(0, 0)
    page.set_viewport_size({"width": 1000, "height": 1100})
    page.locator("#attention").scroll_into_view_if_needed()
    expect(page.locator("#attention .cursor")).to_be_in_viewport()
    page.locator("#attention .field").press("ArrowLeft")
    assert_shows(tip(page), trace_model(*adder, LONG, head=1), 77, 177)

    for key in ["Shift+ArrowLeft"] * 5 + ["Shift+ArrowUp"] * 5:
        page.keyboard.press(key)
    cursor, corner = (page.locator(f"#attention .{part}").bounding_box() for part in ("cursor", "corner"))
    assert cell_of(tip(page)) == (27, 127)
    assert cursor["x"] >= corner["x"] + corner["width"] - 1
    assert cursor["y"] >= corner["y"] + corner["height"] - 1

    assert cell_of(hover(page, 30, 130)) == (30, 130)
    page.mouse.wheel(0, 5 * (centre(page, 1, 0)[1] - centre(page, 0, 0)[1]))
    expect(page.locator("#tip")).to_contain_text("position 35")
    assert cell_of(tip(page)) == (35, 130)

    page.check("#fit")
    assert page.locator("#attention").evaluate("frame => frame.scrollWidth <= frame.clientWidth")
    assert cell_of(hover(page, 100, 199)) == (100, 199)
    page.fill("#value", "500")
    page.press("#value", "Enter")
    assert page.inner_text("#found") == "No token has place 500."


def test_a_product_is_laid_out_as_on_paper(visit):
    page = visit(attention_report(*load_model(STORED / "long-multiplication"), "47*36"), "#counter=row")
    assert page.inner_text("h1") == "47*36 → 1692"
    assert rows_written(page) == [
        ["<21>", "<14>", "<01>", "<row>"],
        ["<42>", "<29>", "<06>", "<01>", "<row>"],
        ["<answer>", *"2961", "<eos>"],
    ]
    assert page.locator(".written th:first-child").all_inner_texts() == ["× 3", "× 6, plus above", "product"]
    assert page.locator("#key li").first.inner_text() == "<21> writes 1 and carries 2"
    assert page.locator(".written b").all_inner_texts() == [*"1412961"]

    def left(token, part=".written"):
        return page.locator(f"{part} td", has=page.get_by_text(token, exact=True)).last.bounding_box()["x"]

    tens, units = left("4", ".read"), left("7", ".read")
    assert tens == left("3", ".read") == left("<21>") == left("<29>") == left("9") < units
    assert units == left("6", ".read") == left("<42>") == left("2")
    assert "row counts each <row> so far" in page.inner_text("#counters")
    assert page.locator("#attention .queries .ticks text").all_text_contents() == [*"012"]
    assert page.locator("#tabs button").all_inner_texts() == ["Decoder", "Cross"]


def test_the_calculators_working_has_a_key_and_labelled_rows(visit):
    page = visit(attention_report(*load_model("calculator"), "2*(3-14)"))
    rows, titles = rows_written(page), page.locator(".written th:first-child").all_inner_texts()
    assert page.inner_text("h1") == "2*(3-14) → -22"
    assert len(titles) == len(rows) and all(titles) and {"read", "push", "product"} <= set(titles)
    assert any(" reads the digit " in line for line in page.locator("#key li").all_inner_texts())


def test_a_step_lights_what_it_reads_and_a_click_keeps_it(visit):
    page = visit(attention_report(*load_model(STORED / "long-multiplication"), "47*36"))
    token, lit = page.locator(".written td", has_text="<29>"), page.locator(".paper .seen bdi")
    token.hover()
    assert lit.all_inner_texts() == [*"46*", "<21>", "<42>"]
    assert all(counter in tip(page)["reads"] for counter in ("row 1", "column 1"))
    assert tip(page)["meaning"] == "writes 9 and carries 2"
    page.hover("h1")
    assert lit.count() == 0

    token.click()
    page.hover("h1")
    page.reload()
    assert lit.all_inner_texts() == [*"46*", "<21>", "<42>"]
    assert page.locator("#attention .veil").bounding_box()["y"] == pytest.approx(centre(page, 5.5, 0)[1], abs=1)
    page.get_by_text("Next step").click()
    assert (page.inner_text("#step"), page.locator(".later").count()) == ("Step 6 reads <29> and writes <06>", 8)
    page.get_by_text("Show all").click()
    assert (lit.count(), page.locator(".later").count()) == (0, 0)


def test_an_address_that_names_a_head_opens_with_it_in_view(adder, visit):
    page = visit(attention_report(*adder, EIGHT_DIGITS), "#attention=decoder&head=2", device="phone")
    expect(page.locator("#attention")).to_be_in_viewport(ratio=0.99)
    assert page.inner_text("#shown") == "Decoder attention, layer 0, head 2."


def signs_of_more(page):
    found = "all => all.map((node) => getComputedStyle(node.parentNode, '::after').content)"
    return page.locator(".paper, #attention").evaluate_all(found)


def test_a_long_product_has_a_sign_of_more_on_a_phone_and_is_printed_whole(visit):
    report = attention_report(*load_model(STORED / "long-multiplication"), "123456789012345678*987")
    page = visit(report, device="phone")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert signs_of_more(page) == ['"There is more: scroll sideways."', '"There is more: scroll sideways and down."']

    page = visit(report)
    rows, sheets = rows_written(page), list(pypdfium2.PdfDocument(page.pdf()))
    text = sheets[0].get_textpage()
    whole = text.get_text_range()
    boxes = [text.get_charbox(index) for index in range(len(whole)) if whole.startswith("100.0%", index)]
    assert len(boxes) == sum(map(len, rows))
    assert len({round(box[1]) for box in boxes}) == len(rows), "no row wraps"
    assert 0 < min(box[0] for box in boxes) < max(box[2] for box in boxes) < sheets[0].get_width()
    assert sheets[-1].get_textpage().get_text_range().count("→") >= len(boxes), "each step of the head has its label"


def test_a_tap_closes_the_tip_and_goes_no_further(adder, visit):
    page = visit(attention_report(*adder, EIGHT_DIGITS), device="phone")
    page.locator("#attention").scroll_into_view_if_needed()
    page.touchscreen.tap(*centre(page, 0, 0))
    box, x = page.locator("#tip").bounding_box(), centre(page, 0, 3)[0]
    assert box["x"] < x < box["x"] + box["width"]
    page.touchscreen.tap(x, box["y"] + box["height"] / 2)
    assert (tip(page), page.evaluate("location.hash")) == (None, "#cell=0-0")


def test_a_cell_says_what_its_step_writes(adder, visit):
    page = visit(attention_report(*adder, EIGHT_DIGITS))
    facts = hover(page, 8, 8)
    assert (page.inner_text("#answer"), facts["query"][0], facts["writes"]) == ("100000007", "0", "1")


def test_a_word_is_written_under_its_letters_as_the_mask_moves_on(visit):
    page = visit(attention_report(*load_model(STORED / "words"), "dish"), device="phone")
    groups = page.locator(".written").all()
    assert page.locator(".written th").all_inner_texts() == [*"dish", "<eos>"]
    assert [row[-1] for row in rows_written(page)] == ["<step>"] * 4 + ["<eos>"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for group, window in ((groups[3], [*"ish", "<eos>"]), (groups[0], ["<bos>", *"dis"])):
        group.locator("td").first.tap()
        assert page.locator(".read .seen").all_inner_texts() == window

    rules = page.inner_text("section:has(#masks)")
    assert "keys whose position is the query's letter plus 1 (or up to 2 lower or 2 higher)" in rules
    assert "letter counts each <step> so far" in rules
    assert "head" not in rules and "At(" not in rules


def test_a_long_word_is_all_there_on_a_phone(visit):
    page = visit(attention_report(*load_model(STORED / "words"), "dishboxmockdishbox"), device="phone")
    assert signs_of_more(page)[0] == '"There is more: scroll down."'
    assert page.locator(".written th").all_inner_texts() == [*"dishboxmockdishbox", "<eos>"]


def test_a_long_word_is_printed_whole(visit):
    page = visit(attention_report(*load_model(STORED / "words"), "dishboxmock" * 4))
    steps = sum(map(len, rows_written(page)))
    printed = "".join(sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf()))
    assert len(re.findall(r"\d\.\d%", printed)) == steps, "each token has its probability"
    assert printed.count("→") >= steps, "each step of the head has its label"


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_the_null_key_takes_the_rest_of_the_weight(visit):
    model, tokenizer = tiny_model(**PLACE_MASKS, null_key=True), MaskDecTokenizer(reverse=True)
    trace = trace_model(model, tokenizer, SHORT, layer=1, head=1)
    assert trace.key_tokens == [*"543+21", "∅"]
    torch.testing.assert_close(trace.weights, trace.masked_scores.softmax(-1))
    torch.testing.assert_close(trace.output, trace.weights @ trace.value)
    assert "∅" in str(trace)

    page = visit(attention_report(model, tokenizer, SHORT), "#layer=1&head=1")
    assert labels(page, "keys") == trace.key_tokens
    assert_shows(hover(page, 1, 1), trace, 1, 1)
    assert float(hover(page, 1, 6)["weight"]) == pytest.approx(float(trace.weights[1, 6]), abs=1e-4)


def test_a_notebook_shows_the_page_in_a_frame(adder, visit):
    report = attention_report(*adder, SHORT)
    assert isinstance(report, str)
    assert html.escape(report) in report._repr_html_()
    frame = visit(f'<meta charset="utf-8">{report._repr_html_()}').frame_locator("iframe")
    frame.get_by_label("layer 0, head 1").click()
    assert frame.locator("#shown").inner_text() == "Cross attention, layer 0, head 1."


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_markup_ipa_and_hangul_stay_text(visit):
    text = "</script><script>alert(1)</script><img src=x> t̪aː 한글 {{7*7}}&amp;"
    tokenizer = MaskDecTokenizer(sorted(set(text)), arithmetic=False)
    model = tiny_model(vocab_size=len(tokenizer))
    model.lm_head.bias.data[[EOS, tokenizer.convert_tokens_to_ids("<")]] = torch.tensor([-9.0, 4.0])
    page = visit(attention_report(model, tokenizer, text), "#layer=1&head=1")
    assert page.text_content("#text") == text
    assert page.text_content("#answer").startswith("<")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert "".join(labels(page, "keys")).replace("◌", "") == text.replace(" ", "␣")
    assert "cut short" in page.inner_text("header .doubt")

    source = torch.tensor(tokenizer.encode_texts([text]))
    first = model(source, decoder_input_ids=torch.tensor([[14]])).logits.softmax(-1).max()
    assert page.locator(".written small").first.inner_text() == f"{first:.1%}"
    assert_shows(hover(page, 2, 5), trace_model(model, tokenizer, text, layer=1, head=1), 2, 5)


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_phones_and_tags_are_labelled_as_users_write_them(visit):
    separators = {"target_separator": " ", "feature_separator": ";"}
    tokenizer = MaskDecTokenizer([*"go", "\tV", "\tPST", " aː"], arithmetic=False, **separators)
    model = tiny_model(vocab_size=len(tokenizer))
    model.lm_head.bias.data[-1] = 9
    page = visit(attention_report(model, tokenizer, "go\tV;PST"))
    assert page.text_content("#answer").startswith("aː aː")
    assert page.locator(".written td bdi").first.text_content() == "aː"
    assert labels(page, "keys") == ["g", "o", "V", "PST"]
    trace = trace_model(model, tokenizer, "go\tV;PST")
    assert (trace.query_tokens[:2], trace.key_tokens) == (["<bos>", "aː"], ["g", "o", "V", "PST"])


@pytest.mark.parametrize(("text", "name", "message"), [("1+x", "page.html", "unknown"), ("1+1", "", "is a folder")])
def test_a_bad_command_leaves_the_old_page(adder_folder, tmp_path, capsys, text, name, message):
    (tmp_path / "page.html").write_text("<!doctype html>old")
    assert main(["explain", str(adder_folder), text, "--output", str(tmp_path / name)]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "page.html").read_text() == "<!doctype html>old"


def test_a_file_that_is_no_page_is_never_overwritten(adder_folder, tmp_path, capsys):
    (tmp_path / "words.tsv").write_text("box\tb o k s\n")
    assert main(["explain", str(adder_folder), "1+1", "--output", str(tmp_path / "words.tsv")]) == 2
    assert "no html file" in capsys.readouterr().err
    assert (tmp_path / "words.tsv").read_text() == "box\tb o k s\n"
