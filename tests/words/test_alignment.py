from itertools import combinations_with_replacement

import pytest
import torch
from words.languages import made_up_words, pronounce

from maskdec import MaskDecError, MaskDecWarning
from maskdec.tasks.words.alignment import Aligner
from maskdec.tasks.words.corpus import Words
from modeling_maskdec.walking import RunScores, best_run_ends, paths


def score_of(scores, ends):
    total = 0
    for letter, (start, end) in enumerate(zip((0, *ends), ends, strict=False)):
        first, later, silence, stop = (table[letter, 0] for table in scores)
        total += silence[0] if start == end else first[start] + later[start + 1 : end].sum() + stop[0]
    return total


@pytest.mark.parametrize(("letters", "symbols"), [(1, 3), (3, 1), (4, 4), (3, 6), (6, 3)])
def test_the_sum_and_the_best_of_the_alignments_are_those_of_listing_them_all(letters, symbols):
    torch.manual_seed(letters)
    scores = RunScores(*(torch.randn(letters, 1, width).double() for width in (symbols, symbols, 1, 1)))
    every = [(*ends, symbols) for ends in combinations_with_replacement(range(symbols + 1), letters - 1)]
    listed = torch.stack([score_of(scores, ends) for ends in every])
    *_, (total, _, _) = paths(scores, lambda ranks: ranks.logcumsumexp(1), torch.logaddexp)
    assert total[0, -1].item() == pytest.approx(listed.logsumexp(0).item(), abs=1e-4)
    assert best_run_ends(scores, torch.tensor([symbols])).tolist() == [list(every[listed.argmax()])]


def test_the_alignment_is_learned_from_the_pairs_alone():
    pairs = [(word, pronounce(word).split()) for word in made_up_words(300, range(2, 9), seed=0)]
    wanted = {"box": [1, 2, 4], "anna": [1, 2, 2, 3], "xace": [2, 3, 4, 5], "aqo": [1, 2, 3]}
    assert Aligner(pairs).run_ends([(word, pronounce(word).split()) for word in wanted]) == list(wanted.values())


def task_for(folder, rows, **settings):
    (folder / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return Words(train=str(folder / "pairs.tsv"), **settings)


@pytest.mark.filterwarnings("error:the pairs align badly")
def test_only_data_that_reorders_gets_a_warning(tmp_path):
    words = made_up_words(300, range(4, 10), seed=0)
    task = task_for(tmp_path, [(word, pronounce(word)) for word in words], target_separator=" ")
    assert task.model_facts().items() >= {"max_symbols_per_letter": 2, "copies_unknown_letters": False}.items()
    with pytest.warns(MaskDecWarning, match="align badly.*use the pairs recipe"):
        task_for(tmp_path, [(word, word[::-1]) for word in words]).model_facts()


def test_a_source_needs_letters(tmp_path):
    task = task_for(
        tmp_path, [("a|b", "ab", "N"), ("b", "b", "N"), ("|", "a", "V")], feature_column="3", source_separator="|"
    )
    with pytest.raises(MaskDecError, match="has tags, but no letters"):
        task.require_at_most(100)
