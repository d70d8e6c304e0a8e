"""The playground's JavaScript reads, refuses and writes text as Python does."""

import json
import re
from random import Random

import pytest
from support import STORED

from maskdec import MaskDecConfig, MaskDecTokenizer
from maskdec.inspection.playground import text_rules
from maskdec.inspection.report.rendering import read
from maskdec.loading import load_model
from maskdec.tasks import task_named
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import OVERRIDE, answer_limits, checked_text
from modeling_maskdec.words import decode_output

ODD = [*"0179+-*=() \t\x1c\x85\xa0\ufeff\xad１＋×−²’'xßẞİıςéǆ한😀;\u0301", "<eos>", "ch", "\tV;", "PST "]
IN_BROWSER = """([texts, allow, outputs]) => texts.map((typed, index) => {
    try {
        const { text, ids, limit } = read(typed, allow);
        return [text, ids, limit, answerOf(outputs[index], text)];
    } catch ({ message }) {
        return message;
    }
})"""


def made_up(symbols, domain=None, added=(), **settings):
    tokenizer = MaskDecTokenizer(symbols, source_symbols=symbols, **settings)
    tokenizer.add_tokens(list(added))
    domain = {"takes": "such text", "symbols": symbols} | (domain or {})
    return MaskDecConfig(vocab_size=len(tokenizer), domain=domain, max_source_length=14), tokenizer


def stored(name):
    model, tokenizer = load_model(STORED / name)
    return model.config, tokenizer


def calculator():
    task = task_named("calculator")()
    return MaskDecConfig(domain=task.model_facts()["domain"]), task.tokenizer(reverse=True)


MODELS = {
    **{path.name: lambda name=path.name: stored(name) for path in STORED.iterdir() if (path / "answers.json").exists()},
    "calculator": calculator,
    "tags": lambda: made_up(
        [*"aßσıe\u0301'", "\tV", "\tPST"],
        {"guesses": True, "longest": 9},
        arithmetic=False,
        feature_separator=";",
        normalization="NFD",
        compose=True,
        fold_case=True,
        framed=True,
    ),
    "phones": lambda: made_up(
        [" a", " ch", " é"], arithmetic=False, source_separator=" ", target_separator=" ", reverse=True
    ),
    "added": lambda: made_up([*"ach "], added=["ch"], arithmetic=False),
}


def plain(message):
    """Python escapes what it quotes, and knows the names of characters."""
    message = re.sub(
        r"(?s)^The input ['\"].*['\"] (?=has |is |lacks |needs )", "", message.removesuffix(f" {OVERRIDE}")
    )
    return re.sub(r"(?s)(unknown to this model: ).*?(?= and \d+ more|\. This|\.$)", r"\1", message)


@pytest.mark.parametrize("name", MODELS)
def test_texts_are_read_refused_and_written_as_in_python(tab_of, name):
    (config, tokenizer), random = MODELS[name](), Random(0)
    symbols = (config.domain or {}).get("symbols") or tokenizer.source_symbols
    texts = [
        "".join(random.choice(ODD if random.random() < oddness else symbols) for _ in range(random.randrange(13)))
        for oddness in (0, 0, 0.1, 0.3, 1) * 80
    ]
    texts += [text.upper() for text in texts[::5]]
    writable = [one for token, one in tokenizer.get_vocab().items() if not tokenizer.framed or token[0] != "<"]
    outputs = [[*random.choices(writable, k=5), tokenizer.unk_token_id, *random.choices(writable, k=2)] for _ in texts]

    def in_python(text, allow, output):
        try:
            text = checked_text(config, tokenizer, text, allow)
        except MaskDecError as error:
            return plain(str(error))
        (limit,) = answer_limits(config, tokenizer.split_texts([text]))
        limit = None if "working" in (config.domain or {}) else limit  # the page has its own limit for that
        return [text, *tokenizer.encode_texts([text]), limit, decode_output(tokenizer, output, text)]

    page = tab_of("desktop")
    page.goto("about:blank")
    page.add_script_tag(
        content=f"const site = {json.dumps(text_rules(config, tokenizer))};{read('playground/spelling.js')}"
    )
    for allow in False, True:
        results = json.loads(
            page.evaluate(
                f"(given) => JSON.stringify(({IN_BROWSER})(JSON.parse(given)))", json.dumps([texts, allow, outputs])
            )
        )
        for text, output, result in zip(texts, outputs, results, strict=True):
            assert (plain(result) if isinstance(result, str) else result) == in_python(text, allow, output), text
        assert {type(result) for result in results} == {str, list}
