import json
from itertools import accumulate
from random import Random

import pytest
import torch

from maskdec import MaskDecError, finding
from maskdec.contexts import step_contexts
from maskdec.data.pairs import Pair
from maskdec.finding import find_masks
from maskdec.tasks import generated
from maskdec.tasks.generated import as_example
from maskdec.training import load_recipe, train
from maskdec.training.batches import Examples
from maskdec.training.models import new_model
from maskdec_cli import main
from modeling_maskdec.domain import Domain


def word(random, length, alphabet="abc"):
    return "".join(random.choices(alphabet, k=length))


def on_word(rule, alphabet="abc"):
    return lambda random, length: (text := word(random, length, alphabet), rule(text))


def number(random, length):
    return int(word(random, length, "0123"), 4)


def base_4(value):
    return (base_4(value // 4) if value > 3 else "") + str(value % 4)


def add(random, length):
    a, b = number(random, length), number(random, random.randint(1, length))
    return "+".join(random.sample([base_4(a), base_4(b)], 2)), base_4(a + b)


def subtract(random, length):
    """Without leading zeros, so the end of the answer depends on all the higher places."""
    b, a = sorted(number(random, length) for _ in range(2))
    return f"{base_4(a)}-{base_4(b)}", base_4(a - b)


def times_digit(random, length):
    a, b = number(random, length), random.randint(1, 3)
    return f"{base_4(a)}*{b}", base_4(a * b)


def interleave(random, length):
    a, b = word(random, length), word(random, length)
    return f"{a}|{b}", "".join(map(str.__add__, a, b))


def swap(random, length):
    a, b = word(random, length), word(random, random.randint(1, length))
    return f"{a}|{b}", f"{b}|{a}"


def logic(random, length):
    a, b, operator = word(random, length, "01"), word(random, length, "01"), random.choice("&|^")
    return a + operator + b, f"{eval(f'0b{a}{operator}0b{b}'):0{length}b}"


def reverse_words(random, length):
    words = [word(random, random.randint(1, length)) for _ in range(random.randint(1, 3))]
    return " ".join(words), " ".join(one[::-1] for one in words)


def spaced_maxima(random, length):
    values = random.choices([5, 10, 15, 100], k=length)
    return " ".join(map(str, values)), " ".join(map(str, map(max, values, [0, *values])))


def own_working(random, length):
    states = list(accumulate(bits := random.choices((0, 1), k=length), lambda one, other: (one + other) % 3))
    return "".join(map(str, bits)), "ny"[states[-1] == 0], list(map(str, states))


LOCAL = {
    "addition": add,
    "times a digit": times_digit,
    "both ends": on_word(lambda text: "".join(map(max, text, text[::-1]))),
    "every second": on_word(lambda text: text[::2]),
    "each twice": on_word(lambda text: "".join(one * 2 for one in text)),
    "dropping": on_word(lambda text: text.replace("a", "")),
    "inserting": on_word(lambda text: text.replace("a", "a-")),
    "interleaving": interleave,
    "swapping": swap,
    "three operators": logic,
    "each word": reverse_words,
    "spaces": spaced_maxima,
    "own working": own_working,
}
WITH_STATE = {
    "parity": on_word(lambda text: ["even", "odd"][text.count("1") % 2], "01"),
    "cycle": on_word(lambda text: str((text.count("a") - text.count("b")) % 5)),
    "running": on_word(lambda text: "".join("ny"[count % 3 == 0] for count in accumulate(map(int, text))), "01"),
}


@pytest.fixture(autouse=True)
def fewer_pairs(monkeypatch):
    monkeypatch.setattr(finding, "DRAWN_PAIRS", 2000)
    monkeypatch.setattr(finding, "FEWEST_DRAWN", 600)
    monkeypatch.setattr(finding.search, "SAMPLE_STEPS", 2000)
    monkeypatch.setattr(finding.search, "CONTEXT_STEPS", 500)
    monkeypatch.setattr(generated, "SAMPLE_ROWS", 512)


def drawn(draw, count, lengths=range(1, 9)):
    random = Random(0)
    return [as_example(draw(random, random.choice(lengths)), "test") for _ in range(count)]


def written(pairs, folder):
    (folder / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return folder / "pairs.tsv"


def untrained(found, folder, **data):
    found.save(folder / "found.yaml")
    recipe = load_recipe(folder / "found.yaml", {f"data.{name}": value for name, value in data.items()})
    return *new_model(recipe), recipe.data


@pytest.mark.parametrize("name", LOCAL | WITH_STATE)
def test_a_model_under_the_found_mask_can_tell_apart_all_steps_of_much_longer_pairs(name, tmp_path):
    draw = (LOCAL | WITH_STATE)[name]
    found = find_masks(function=draw)
    assert found.found and ("automaton" in found.recipe["data"]) == (name in WITH_STATE)
    model, tokenizer, task = untrained(found, tmp_path, function=draw)

    def table(pairs):
        sources, labels = Examples.encode(pairs, tokenizer, task).model_inputs("cpu").values()
        contexts = step_contexts(model, sources, model.prepare_decoder_input_ids_from_labels(labels))
        return torch.stack([contexts, labels], dim=-1)[labels >= 0].tolist()

    long_pairs = drawn(draw, 20, [40])
    short, long = table(list(dict.fromkeys(task.training_rows(0, 2000)))), table(long_pairs)
    rule = dict(short)
    assert f"fall into {len(rule):,} contexts" in found.report
    assert all(rule[context] == token for context, token in short)
    assert all(rule.get(context, token) == token for context, token in long)
    assert sum(context in rule for context, _ in long) > 0.95 * len(long)
    domain = Domain(model.config)
    assert not any(map(domain.refusal, tokenizer.split_texts(pair.source for pair in long_pairs)))


def test_the_mask_of_addition_is_the_smallest_and_other_forms_are_refused(tmp_path):
    pairs = drawn(add, 2000)
    found = find_masks(pairs)
    assert found.recipe["tokenizer"] == {"reverse": True} and not found.wrong_pairs
    assert found.recipe["model"]["cross_pattern"] == "At(index='position', before=1)"
    assert "symbols i-1 to i of every operand alike, counted from the end" in found.report
    model, tokenizer, _ = untrained(found, tmp_path, train=pairs)
    for text in "1+2+3", "12", "1+", "012+1", "1+4":
        with pytest.raises(MaskDecError, match=r"takes 1 or more of 0 1 2 3 \(no leading 0\), then \+, then"):
            model.generate(**tokenizer(text, return_tensors="pt"))


def test_a_short_operand_stays_short(tmp_path):
    found = find_masks(function=times_digit)
    assert "symbol 0 of operand 1" in found.report
    domain = Domain(untrained(found, tmp_path, function=times_digit)[0].config)
    assert [bool(domain.refusal(list(text))) for text in ("123" * 99 + "*2", "123*22", "123*0")] == [False, True, True]


@pytest.mark.parametrize("damage", ["one symbol", "another answer", "one more"])
def test_damaged_pairs_are_listed_and_left_out(damage, tmp_path):
    random, pairs = Random(1), list(dict.fromkeys(drawn(add, 5000)))
    for index in random.sample(range(len(pairs)), len(pairs) // 100):
        source, target = pairs[index]
        place = random.randrange(len(target))
        changed = target[:place] + random.choice("0123".replace(target[place], "")) + target[place + 1 :]
        others = {"another answer": base_4(number(random, 9)), "one more": base_4(int(target, 4) + 1)}
        pairs[index] = Pair(source, others.get(damage, changed))
    wrong = {pair for pair in pairs if base_4(sum(int(one, 4) for one in pair.source.split("+"))) != pair.target}
    found = find_masks(written(pairs, tmp_path))
    assert (
        found.recipe["model"]["cross_pattern"] == "At(index='position', before=1)" and set(found.wrong_pairs) == wrong
    )
    assert all(f"{source}\t{target}" in found.report for source, target in wrong)
    task = untrained(found, tmp_path)[2]
    assert {*task.training_rows(0, task.train_size), *task.held_out("validation")} == set(pairs) - wrong


def test_sorting_is_refused_with_two_true_pairs_that_look_alike(tmp_path, capsys):
    file = written(drawn(on_word(lambda text: "".join(sorted(text)), "abcd"), 2000), tmp_path)
    assert main(["find-masks", "--data", str(file), "--output", str(tmp_path / "found.yaml")]) == 1
    assert not (tmp_path / "found.yaml").exists()
    shown = [part.split() for part in capsys.readouterr().out.split("\n\n")[-2:]]
    assert all("".join(sorted(source)) == target for source, _, target, *_ in shown)
    assert shown[0][0] != shown[1][0] and shown[0][-1] != shown[1][-1]


def test_a_rare_rule_is_not_taken_for_damage(tmp_path):
    assert not find_masks(written(drawn(subtract, 3000), tmp_path)).found


def test_a_few_pairs_are_no_evidence(tmp_path):
    found = find_masks(written(drawn(add, 20), tmp_path))
    assert not found.found
    with pytest.raises(MaskDecError, match="no recipe"):
        found.save(tmp_path / "found.yaml")


@pytest.mark.parametrize("count", [len, lambda text: text.count("a")])
def test_a_count_does_not_pass_for_an_automaton(count):
    random = Random(0)
    words = {"".join(random.choices("abc", k=random.randint(1, 9))) for _ in range(3000)}
    assert not find_masks([{"source": word, "target": str(count(word))} for word in sorted(words)]).found


def test_the_data_is_never_overwritten(tmp_path, capsys):
    file = written(drawn(add, 50), tmp_path)
    assert main(["find-masks", "--data", str(file), "--output", str(file)]) == 2
    assert "is no recipe" in capsys.readouterr().err and file.read_text().count("\n") == 50


def test_a_model_with_an_automaton_is_right_at_100_times_the_length_and_is_only_checked(tmp_path, capsys):
    pairs = drawn(WITH_STATE["cycle"], 3000)
    file, folder = written(pairs, tmp_path), tmp_path / "run"
    assert main(["find-masks", "--data", str(file), "--output", str(tmp_path / "found.yaml")]) == 0
    train(load_recipe(tmp_path / "found.yaml", {"training.steps": 60}), folder)
    long = written(drawn(WITH_STATE["cycle"], 5, [800]), tmp_path)
    capsys.readouterr()
    assert main(["evaluate", str(folder), "--data", str(long), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exact_match"] == 1
    assert main(["prove", str(folder)]) == 2
    assert "--function FILE:NAME or --data FILE" in capsys.readouterr().err
    assert main(["prove", str(folder), "--data", str(written(pairs, tmp_path))]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Checked: all") and "prove" not in printed.lower() and "proof" not in printed.lower()
    assert main(["prove", str(folder), "--data", str(written([("xyz", "0"), *pairs[:9]], tmp_path))]) == 2
    assert "unknown to this model: 'x'" in capsys.readouterr().err
