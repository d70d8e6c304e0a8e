"""The exported graph in ONNX Runtime, spread over the processor's cores."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from maskdec_io.cores import usable_cores
from modeling_maskdec.errors import MaskDecError

try:
    import onnxruntime
except ImportError as error:
    raise MaskDecError("An exported model needs ONNX Runtime: pip install onnxruntime") from error

PART_ELEMENTS = 2**17  # source tokens times the width, few enough to stay in a core's own cache
LEAST_ROWS = 16  # in a part, so that each weight that is fetched serves many
SHARED_FROM_WIDTH = 192  # a narrower product is over before a second thread has started on it
PLANNED_TO_LENGTH = 128  # memory is planned for each new shape, which pays only where a few shapes keep coming back

Written = tuple[list[int], float]  # a row's tokens, and their log-probability


class Network:
    """A batch is cut into parts, and each thread decodes whole parts. Threads share a product only for a lone part."""

    def __init__(self, graph: Path, width: int, pad: int, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise MaskDecError(f"threads must be 1 or more, not {threads}.")
        self.width, self.pad, self.threads = width, pad, threads or usable_cores()
        self.session = cache(partial(_open, graph))
        self.pool = ThreadPoolExecutor(self.threads)

    def __call__(self, rows: list[list[int]], max_new_tokens: int) -> list[Written]:
        """`rows` should be sorted by length, since each part is padded to its own longest."""
        fitting = max(PART_ELEMENTS // (self.width * max(map(len, rows))), LEAST_ROWS)
        size = min(fitting, max(-(-len(rows) // self.threads), LEAST_ROWS // 4))
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(parts) == 1:
            threads = self.threads if self.width >= SHARED_FROM_WIDTH else 1
            plans = len(rows) == 1 and len(rows[0]) + max_new_tokens <= PLANNED_TO_LENGTH
            return self._run(self.session(threads, plans), max_new_tokens, rows)
        results = self.pool.map(partial(self._run, self.session(1, False), max_new_tokens), parts)
        return [row for part in results for row in part]

    def _run(self, session: onnxruntime.InferenceSession, most: int, rows: list[list[int]]) -> list[Written]:
        length = max(1, *map(len, rows))
        input_ids = np.array([row + [self.pad] * (length - len(row)) for row in rows], np.int64)
        ids, scores = session.run(None, {"input_ids": input_ids, "max_new_tokens": np.array([most], np.int64)})
        return list(zip(ids.tolist(), scores.tolist(), strict=True))


def _open(graph: Path, threads: int, plans_memory: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # it warns of rewrites that it decided against, and prints errors that it raises
    options.enable_mem_pattern = plans_memory
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads keep their cores busy
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        raise MaskDecError(f"cannot load {graph}: {error}") from error
