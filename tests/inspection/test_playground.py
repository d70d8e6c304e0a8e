"""The playground, served from loopback to a real browser, against the same model in Python."""

import _thread
import contextlib
import functools
import json
import shutil
import threading
import urllib.request
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
import torch
from browsing import assert_shows, centre, hover, labels, tip
from playwright.sync_api import expect
from support import BOS, EOS, PAD, STORED, tiny_model

from maskdec import MaskDecTokenizer
from maskdec.inspection import playground, trace_model
from maskdec.inspection.playground.graphs import trace_graphs
from maskdec.loading import load_model
from maskdec_cli import main
from modeling_maskdec.words import decode_output

pytestmark = pytest.mark.filterwarnings("ignore:.*(cut|may be wrong)")

ATTENTIONS = {"encoder": "encoder.layers.{}.self_attn", "decoder": "decoder.layers.{}.self_attn"}
ATTENTIONS["cross"] = "decoder.layers.{}.encoder_attn"
TEXTS = {
    "addition": "407+86",
    "long-addition": "9905867+4395",
    "words": "DishyBox",
    "long-multiplication": "407*36",
    "calculator": "2*(3-14)",
    "unusual": "<b>0</b>\tV;PST",
}
PASSES = """JSON.stringify(passes.map((pass) => ({
    answer: pass.answer,
    written: pass.written,
    weights: Object.fromEntries([...pass.attentions.values()].map(
        ({ name, layers }) => [name, layers.map(({ weights }) => [...weights])])),
})))"""


@functools.cache
def model_of(name):
    if name != "unusual":
        return load_model({"long-addition": STORED.with_name("v1") / name, "calculator": name}.get(name, STORED / name))
    tokenizer = MaskDecTokenizer([*"<b>/", "\tV", "\tPST"], arithmetic=False, feature_separator=";")
    model = tiny_model(
        vocab_size=len(tokenizer),
        positions="rotary",
        null_key=True,
        offset_bias=True,
        encoder_layers=1,
        decoder_layers=1,
        encoder_pattern="Chunked(3) | Strided(4)",
        cross_pattern="At(position='2*position+1', before=1) & When(ids=[14, 16]) | Prefix(2)",
    )
    model.lm_head.bias.data[[EOS, tokenizer.convert_tokens_to_ids("<")]] = torch.tensor([-9.0, 1.0])
    return model, tokenizer


@functools.cache
def traced(name):
    """Tracing takes seconds, so each model is traced once."""
    return trace_graphs(model_of(name)[0])


@pytest.fixture(scope="module")
def runtime_files():
    return playground.runtime_files()


@pytest.fixture(scope="module")
def site_of(tmp_path_factory, runtime_files):
    """The address of a model's offline site, which is written when it is first asked for."""
    root = tmp_path_factory.mktemp("sites")
    handler = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})

    @functools.cache
    def site_of(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(playground, "runtime_files", lambda: runtime_files)
            patch.setattr(playground, "trace_graphs", lambda _: traced(name))
            playground.write_playground(*model_of(name), root / name, offline=True)
        return f"http://127.0.0.1:{server.server_port}/{name}/"

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield site_of
        server.shutdown()


@pytest.fixture
def visit(open_page, site_of):
    def visit(name, fields=(), **options):
        return settled(open_page(site_of(name), f"#{urlencode(fields)}", **options))

    return visit


def settled(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=120_000)
    return page


def go_to(page, **fields):
    """Another address on the same site, with no new load."""
    change = "(hash) => new Promise((done) => { onhashchange = () => done(); location.hash = hash; })"
    page.evaluate(change, urlencode(fields))
    return settled(page)


def address(page):
    return page.evaluate("Object.fromEntries(new URLSearchParams(location.hash.slice(1)))")


@torch.no_grad()
def full_pass(model, source, fed, edit):
    """The likeliest tokens and all weights, with `edit(attention, mask, query, key, key_id)` in place of each mask."""

    def replace(attention, _module, args, kwargs):
        queries, keys = (source if attention == "encoder" else fed), (fed if attention == "decoder" else source)
        query, key = torch.arange(len(queries))[:, None], torch.arange(len(keys))
        mask = kwargs["mask"].allowed
        mask = torch.ones(1, 1, 1, 1, dtype=torch.bool) if mask is None else mask
        edited = edit(attention, mask, query, key, torch.tensor(keys)).expand(1, 1, len(queries), len(keys))
        return args, kwargs | {"mask": kwargs["mask"]._replace(allowed=edited)}

    with contextlib.ExitStack() as hooks:
        for attention, path in ATTENTIONS.items():
            for layer in range(model.config.encoder_layers if attention == "encoder" else model.config.decoder_layers):
                module, hook = model.model.get_submodule(path.format(layer)), functools.partial(replace, attention)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        output = model(torch.tensor([source]), decoder_input_ids=torch.tensor([fed]), output_attentions=True)
    weights = output.encoder_attentions, output.decoder_attentions, output.cross_attentions
    return output.logits[0].argmax(-1).tolist(), {
        name: one for name, one in zip(ATTENTIONS, weights, strict=True) if one
    }


def assert_same(shown, written, weights):
    assert shown["written"] == written
    assert shown["weights"].keys() == weights.keys()
    for name, layers in weights.items():
        torch.testing.assert_close(
            torch.tensor(shown["weights"][name]).float(), torch.stack(layers).flatten(1), atol=1e-4, rtol=0
        )


def only(name, edit):
    return lambda attention, mask, *cell: edit(mask, *cell) if attention in name.split() else mask


def clicked(attention, mask, query, key, _id):
    if attention == "cross":
        return (mask & (key != 1)) | ((query == 1) & (key == 4))
    return mask & ((query != 2) | (key != 1 + (attention == "encoder")))


# What an address asks for, and the mask that it stands for.
EDITS = [
    ({"off": "encoder_cross"}, only("encoder cross", lambda mask, query, key, ids: mask | (ids == PAD))),
    ({"off": "decoder"}, only("decoder", lambda mask, query, key, ids: mask | (key > query))),
    ({"off": "cross-pattern"}, only("cross", lambda mask, query, key, ids: ids != PAD)),
    ({"cells": "cross.all.1.hide_cross.1.4.show_encoder.2.2.hide_decoder.2.1.hide"}, clicked),
]
MISTAKES = [
    ({"mistake": "transposed"}, only("decoder", lambda mask, query, key, ids: key >= query)),
    ({"mistake": "one-too-far"}, only("decoder", lambda mask, query, key, ids: key <= query + 1)),
    ({"mistake": "one-too-short"}, only("decoder", lambda mask, query, key, ids: key < query)),
    ({"mistake": "or"}, only("decoder", lambda mask, query, key, ids: mask | (ids != PAD))),
    ({"mistake": "pad-id-0"}, only("encoder cross", lambda mask, query, key, ids: ids != 0)),
    ({"mistake": "causal-cross"}, only("cross", lambda mask, query, key, ids: mask & (key <= query))),
]


@pytest.mark.parametrize("name", TEXTS)
def test_answers_and_weights_equal_pythons_with_masks_edited_too(visit, name):
    (model, tokenizer), text = model_of(name), TEXTS[name]
    source = tokenizer.encode_texts([text])[0] + [PAD] * 2
    fed = model.generate(torch.tensor([source]))[0].tolist()[:-1]
    page = visit(name, {"text": text, "padding": 2})
    (unedited,) = json.loads(page.evaluate(PASSES))
    assert_same(unedited, *full_pass(model, source, fed, lambda _, mask, *cell: mask))
    trace = trace_model(model, tokenizer, text, pad_to=len(source))
    assert page.text_content("#answer") == trace.answer
    assert_shows(hover(page, 1, 1), trace, 1, 1)
    assert page.evaluate("passes[0].source.tokens.length") == len(source)
    for axis, counters in ("source", trace.key_counters), ("steps", trace.query_counters):
        shown = list(page.evaluate(f"passes[0].{axis}.counters").values())
        assert shown[1:] == [values[: len(shown[0])] for values in counters.values()]

    for fields, edit in EDITS + MISTAKES * (name == "addition"):
        *training, decoded, beside = json.loads(go_to(page, text=text, padding=2, **fields).evaluate(PASSES))
        assert beside == unedited

        def without_a_future(attention, mask, query, key, ids, edit=edit):
            return edit(attention, mask, query, key, ids) & ((key <= query) | (attention != "decoder"))

        # No step sees a later one, so one pass that writes what it was fed is the greedy answer.
        assert_same(decoded, *full_pass(model, source, [BOS, *decoded["written"][:-1]], without_a_future))
        assert page.text_content("#answer") == decode_output(tokenizer, decoded["written"], tokenizer.clean(text))
        assert EOS not in decoded["written"][:-1]
        assert (decoded["written"][-1] != EOS) == ("Edited decoding: the answer was cut" in page.inner_text("#doubts"))
        shows_future = edit("decoder", torch.tensor(False), torch.tensor(0), torch.tensor(1), torch.tensor(1))
        assert len(training) == shows_future == page.is_visible("#future")
        if training:
            assert_same(*training, *full_pass(model, source, fed, edit))

    assert page.locator("script").count() == 2 and page.locator("#ask b, #doubts b, bdi:not(.mark) b").count() == 0


def test_a_student_at_the_keyboard(visit):
    page = visit("long-addition")
    assert (page.input_value("#text"), page.inner_text("#answer")) == ("5867+4395", "10262")

    def tab_to(selector, *keys):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                break
        for key in keys:
            page.keyboard.press(key)
            settled(page)

    tab_to("#text", *"12+")
    assert "'12+'" in page.inner_text("#refusal") and page.inner_text("#answer") == ""
    page.keyboard.type("345")
    assert (settled(page).inner_text("#answer"), page.inner_text("#refusal")) == ("357", "")
    assert (labels(page, "keys"), page.locator("[data-mask=decoder] .keys .labels > *").count()) == ([*"543+21"], 4)

    tab_to("[data-move='1']", "Enter", "Enter")
    assert page.inner_text("#step") == "Step 1 reads 7 and writes 5"
    tab_to("#padding", "ArrowUp")
    assert labels(page, "keys")[-2:] == ["1", "<pad>"]
    tab_to("[data-switch=decoder]", "Space")
    titles = [title.partition(" →")[0] for title in page.locator("#passes figcaption").all_inner_texts()]
    assert titles == ["Edited training pass", "Edited decoding", "Unedited"]
    page.keyboard.press("Space")

    tab_to("[data-mask=cross] .field", "Enter", *["ArrowRight"] * 4, "Enter")
    hidden = torch.ones(70, 7, dtype=torch.bool)
    hidden[0, [0, 4]] = False
    answer = trace_model(*model_of("long-addition"), "12+345", pad_to=7, cross_attention_mask=hidden).answer
    assert answer != "357"
    assert tip(page)["mask"] == "forbidden, by your edit"
    assert address(page) == {"text": "12+345", "step": "1", "padding": "1", "cells": "cross.0.0.hide_cross.0.4.hide"}

    page.reload()
    assert (settled(page).inner_text("#answer"), page.inner_text("#others")) == (answer, "unedited: 357")
    assert (page.locator("#grids .frame:visible").count(), page.locator("#masks .closed").count()) == (2, 1)
    tab_to("#undo", "Enter")
    assert (page.inner_text("#result").strip(), page.locator("#grids .frame:visible").count()) == ("→ 357", 1)


def test_a_student_on_a_phone_in_the_dark(visit):
    page = visit("addition", {"text": "1+100"}, device="phone", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.querySelector('#ask')).backgroundColor") == "rgb(16, 21, 29)"
    page.locator("[data-switch=encoder]").tap()
    assert address(settled(page)) == {"text": "1+100", "off": "encoder", "padding": "3"}

    def tap(row, column):
        page.locator("[data-mask=cross]").evaluate("frame => frame.scrollIntoView()")
        page.touchscreen.tap(*centre(page, row, column, "[data-mask=cross]"))
        return address(settled(page)).get("cells")

    assert (tap(0, 6), tip(page)) == ("cross.0.6.show", None)
    expect(page.locator("#answer")).to_be_in_viewport()
    page.select_option("#scope", "key")
    assert [tap(0, 2), tap(0, 6), tap(0, 2)] == [
        "cross.0.6.show_cross.all.2.hide",
        "cross.all.2.hide_cross.all.6.hide",
        "cross.all.6.hide",
    ]
    page.select_option("#mistake", label="A causal mask off by one: tril(1)")
    assert "right of the diagonal" in settled(page).inner_text("#look")
    assert page.inner_text("#shown").startswith("Decoder")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.fill("#text", "1000+1")
    assert "over 3 digits" in settled(page).inner_text("#refusal")
    page.get_by_text("Ask anyway").tap()
    assert "may be wrong" in settled(page).inner_text("#doubts")
    assert labels(page, "keys") == page.locator("#attention .queries .labels text:first-child").all_text_contents()
    page.fill("#text", "1000+2")
    assert "over 3 digits" in settled(page).inner_text("#refusal")


def test_long_inputs_give_way_to_newer_ones_or_are_refused(visit):
    page = visit("long-addition", {"cells": "constructor_cross.x", "mistake": "toString", "padding": "1e9", "step": -4})
    assert page.inner_text("#answer") == "10262"
    go_to(page, text="1+1")
    page.fill("#text", f"{'9' * 300}+{'9' * 300}")
    page.fill("#text", "2+3")
    assert settled(page).inner_text("#answer") == "5"
    page.fill("#text", f"{'9' * 100}+1")
    assert settled(page).inner_text("#answer") == str(10**100)
    page.fill("#text", f"{'9' * 2000}+1")
    assert "at most 3,000,000 cells" in settled(page).inner_text("#refusal")
    page.fill("#text", "<img src=x onerror=alert(1)>")
    assert "<img" in settled(page).inner_text("#refusal") and page.locator("img").count() == 0


def test_the_command_writes_a_small_site_and_serves_it(tmp_path, capsys, monkeypatch, browser, runtime_files):
    served = {}

    def fetch_and_interrupt(url):
        try:
            with urllib.request.urlopen(url) as response:
                served[url] = response.read()
        finally:
            _thread.interrupt_main()

    (tmp_path / "notes.txt").write_text("mine")
    monkeypatch.setattr("webbrowser.open", lambda url: threading.Thread(target=fetch_and_interrupt, args=[url]).start())
    monkeypatch.setattr(playground, "trace_graphs", lambda _: traced("addition"))
    assert main(["playground", str(STORED / "addition"), str(tmp_path), "--example", "58 + 7", "--serve"]) == 0
    path, url = capsys.readouterr().out.split()
    assert (path, url[:17]) == (str(tmp_path / "index.html"), "http://127.0.0.1:")
    assert (served, (tmp_path / "notes.txt").read_text()) == ({url: Path(path).read_bytes()}, "mine")
    assert len(served[url]) < 150_000 + 1.4 * (STORED / "addition" / "model.safetensors").stat().st_size

    # Opened as a file, with npm's files in the CDN's place, and then with files that are not the pinned ones.
    answer = trace_model(*model_of("addition"), "58+7").answer
    for suffix, selector, expected in (b"", "#answer", answer), (b" ", "#refusal", "ONNX Runtime did not load"):
        with browser.new_context(offline=True) as context:
            for name, content in zip(playground.RUNTIME_FILES, runtime_files, strict=True):
                reply = {"body": content + suffix, "headers": {"Access-Control-Allow-Origin": "*"}}
                context.route(playground.RUNTIME_URL + name, lambda route, _, reply=reply: route.fulfill(**reply))
            page = context.new_page()
            page.goto((tmp_path / "index.html").as_uri())
            assert settled(page).inner_text(selector).startswith(expected)


@pytest.mark.parametrize(
    ("page", "option", "message"),
    [("mine", "--example=1+1", "did not write"), (None, "--example=1+x", "unknown"), (None, "--offline", "needs npm")],
)
def test_a_bad_command_changes_nothing(tmp_path, capsys, monkeypatch, page, option, message):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    if page:
        (tmp_path / "index.html").write_text(page)
    assert main(["playground", str(STORED / "addition"), str(tmp_path), option]) == 2
    assert message in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == [page] * bool(page)
