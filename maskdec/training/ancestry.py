"""What a model has trained on, with the models that it started from. Only the rest counts as held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zlib import crc32

import safetensors.numpy
from numpy import array, uint32
from safetensors import SafetensorError, safe_open

from maskdec.data.pairs import Pair
from maskdec.loading import load_model
from maskdec.ready import located
from maskdec.tasks import Task
from maskdec.tasks.pairs import PairCorpus
from modeling_maskdec.errors import MaskDecError
from modeling_maskdec.record import checksum
from modeling_maskdec.tokenization_maskdec import MaskDecTokenizer

FILE = "trained_sources.safetensors"  # it stays in the run's folder, since checksums of words give the words away
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Ancestry:
    sources: frozenset[int] = frozenset()  # the checksums of those that came in pairs
    tasks: frozenset[str] = frozenset()  # those that drew their examples: each keeps only its own splits apart

    @classmethod
    def of(cls, start_from: str | None) -> Self:
        """A model from the Hub tells nothing, and nor does one whose weights another tool has changed."""
        if start_from is None:
            return cls()
        try:
            with safe_open(Path(located(start_from), FILE), "numpy") as stored:
                if stored.metadata()["weights"] == checksum(load_model(start_from)[0]):
                    sources, tasks = stored.get_tensor("sources").tolist(), stored.metadata()["tasks"].split()
                    return cls(frozenset(sources), frozenset(tasks))
        except (OSError, SafetensorError, KeyError, TypeError, MaskDecError):
            pass
        return cls(tasks=frozenset([UNKNOWN]))

    def and_then(self, task: Task, tokenizer: MaskDecTokenizer) -> Self:
        if isinstance(task, PairCorpus):
            added = _checksums(task.training_rows(0, task.train_size), tokenizer)
            return type(self)(self.sources.union(added), self.tasks)
        return type(self)(self.sources, self.tasks | {task.name})

    def can_tell(self, task: Task) -> bool:
        """Whether the task's held-out pairs that `unseen` leaves are sure to be new to the model."""
        return self.tasks <= {task.name}

    def unseen(self, pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[Pair]:
        return [pair for pair, key in zip(pairs, _checksums(pairs, tokenizer), strict=True) if key not in self.sources]

    def write(self, folder: Path, weights: str) -> None:
        tensors = {"sources": array(sorted(self.sources), uint32)}
        metadata = {"weights": weights, "tasks": " ".join(sorted(self.tasks))}
        (folder / FILE).write_bytes(safetensors.numpy.save(tensors, metadata))


def _checksums(pairs: Sequence[Pair], tokenizer: MaskDecTokenizer) -> list[int]:
    """Equal for sources that the model cannot tell apart."""
    rows = tokenizer.split_texts(pair.source for pair in pairs)
    return [crc32("".join(tokens).encode(errors="surrogatepass")) for tokens in rows]
