"""Text in, text out, by the code that stands behind the pipeline."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from maskdec_io.folder import GRAPH, read_folder
from maskdec_io.lookup import read_lexicon
from maskdec_io.network import Network
from modeling_maskdec.answering import Answer, Answerer, Output
from modeling_maskdec.errors import MaskDecError


class Predictor:
    """Answers texts with the exported model in `folder`: `Predictor(folder)(["1+100"])` gives `["101"]`.

    Args:
        lexicon: Words that are looked up, as a file, a mapping or pairs.
        threads: How many cores to use. The default is all that this process may use.
        max_new_tokens: The longest answer. The default follows the input's length.
        settings: `sentences`, `spell_out`, `align`, `allow_unfamiliar` and `batch_size`, as in the pipeline.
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
        self.config, self.tokenizer, stored_limit, graph_id = read_folder(Path(folder))
        settings["max_new_tokens"] = stored_limit if max_new_tokens is None else max_new_tokens
        self.network = Network(Path(folder, GRAPH).absolute(), graph_id, self.config, threads)
        lexicon = read_lexicon(lexicon)
        self.answerer = Answerer(self.config, self.tokenizer, self._run, scored=True, lexicon=lexicon, **settings)

    def __call__(self, texts: str | Iterable[Any]) -> list[str]:
        return [answer["generated_text"] for answer in self.answers(texts)]

    def answers(self, texts: str | Iterable[Any]) -> list[Answer]:
        """What the pipeline gives under `return_scores`: for each text, its `generated_text` and `score`."""
        return [best for (best,) in self.answerer([texts] if isinstance(texts, str | bytes) else list(texts))]

    def unscored(self) -> Answerer:
        def run(rows: list[list[int]], limit: int) -> list[list[Output]]:
            return [[Output(output.ids)] for (output,) in self._run(rows, limit)]

        return replace(self.answerer, network=run, scored=False)

    def _run(self, rows: list[list[int]], limit: int) -> list[list[Output]]:
        return [[Output(*written)] for written in self.network(rows, limit)]


def export_answerer(
    folder: str | Path,
    *,
    return_scores: bool | None = False,
    num_beams: int = 1,
    num_return_sequences: int = 1,
    **settings: Any,
) -> Answerer:
    """The settings are the pipeline's."""
    if max(num_beams, num_return_sequences) > 1:
        raise MaskDecError("An export decodes greedily, and gives one answer. For beams, use the model itself.")
    predictor = Predictor(folder, **settings)
    is_scored = predictor.config.trained_temperature is not None if return_scores is None else return_scores
    return predictor.answerer if is_scored else predictor.unscored()
