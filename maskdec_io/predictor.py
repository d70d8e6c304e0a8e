"""Text in, text out, by the code that stands behind the pipeline."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from maskdec_io.folder import GRAPH, read_folder
from maskdec_io.network import Network
from modeling_maskdec.answering import Answer, Answerer, Output
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.input_checks import answer_limit
from modeling_maskdec.words import Lexicon


class Predictor:
    """Answers texts with the exported model in `folder`: `Predictor(folder)(["1+100"])` gives `["101"]`.

    Args:
        lexicon: Words that are looked up, as a file, a mapping or pairs.
        threads: How many cores to use. The default is all.
        max_new_tokens: The longest answer. The default follows the input's length.
        settings: `sentences`, `align` and `batch_size`, as in the pipeline.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        lexicon: Any = None,
        threads: int | None = None,
        max_new_tokens: int | None = None,
        **settings: Any,
    ) -> None:
        if max_new_tokens is not None and max_new_tokens < 1:
            raise MaskDecError(f"max_new_tokens must be 1 or more, not {max_new_tokens}.")
        self.config, self.tokenizer, stored_limit = read_folder(Path(folder))
        self.max_new_tokens = max_new_tokens or stored_limit
        self.network = Network(Path(folder, GRAPH).absolute(), self.config.d_model, self.config.pad_token_id, threads)
        lexicon = lexicon if lexicon is None or isinstance(lexicon, Lexicon) else Lexicon(lexicon)
        self.answerer = Answerer(self.config, self.tokenizer, self._run, scored=True, lexicon=lexicon, **settings)

    def __call__(self, texts: str | Iterable[Any]) -> list[str]:
        return [answer["generated_text"] for answer in self.answers(texts)]

    def answers(self, texts: str | Iterable[Any]) -> list[Answer]:
        """What the pipeline gives under `return_scores`: for each text, its `generated_text` and `score`."""
        return [best for (best,) in self.answerer([texts] if isinstance(texts, str | bytes) else list(texts))]

    def unscored(self) -> Answerer:
        def run(rows: list[list[int]]) -> list[list[Output]]:
            return [[Output(output.ids)] for (output,) in self._run(rows)]

        return replace(self.answerer, network=run, scored=False)

    def _run(self, rows: list[list[int]]) -> list[list[Output]]:
        return [[Output(*written)] for written in self.network(rows, self.limit(rows))]

    def limit(self, rows: list[list[int]]) -> int:
        """The most tokens that a batch of encoded sources is given."""
        if self.max_new_tokens is not None:
            return self.max_new_tokens
        if self.config.row_for_each_token_before is None:
            return answer_limit(self.config, max(map(len, rows)))
        mark = self.tokenizer.get_vocab()[self.config.row_for_each_token_before]
        return max(answer_limit(self.config, len(row), [*row, mark].index(mark)) for row in rows)


def export_answerer(
    folder: str | Path,
    *,
    return_scores: bool = False,
    num_beams: int = 1,
    num_return_sequences: int = 1,
    **settings: Any,
) -> Answerer:
    """The settings are the pipeline's."""
    if max(num_beams, num_return_sequences) > 1:
        raise MaskDecError("An export decodes greedily, and gives one answer. For beams, use the model itself.")
    predictor = Predictor(folder, **settings)
    return predictor.answerer if return_scores else predictor.unscored()
