"""The exported graph in ONNX Runtime, spread over the processor's cores."""

import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from maskdec_io.cores import usable_cores
from modeling_maskdec.errors import MaskDecError

try:
    import onnxruntime
except ImportError as error:
    raise MaskDecError("An exported model needs ONNX Runtime: pip install onnxruntime") from error

GRAPH_ID = "maskdec_graph"  # in the graph's metadata
PART_ELEMENTS = 180_000  # source tokens times the width, few enough to stay in a core's own cache
LEAST_ROWS = 32  # in a part, so that each weight that is fetched serves many
ROWS_FOR_A_THREAD = 4
SHARED_FROM_WIDTH = 192  # a narrower product is over before a second thread has started on it
LEAST_CORES_USED = 1.7  # below this, threads that share a product are waiting for a core that another program has
ALONE_FOR_RUNS = 40  # then one thread works for this many times as long as that run took
PLANNED_TO_LENGTH = 128  # memory is planned for each new shape, which pays only where a few shapes keep coming back

Written = tuple[list[int], float]  # a row's tokens, and their log-probability


class Network:
    """A batch is cut into parts, and each thread decodes whole parts. Threads share a product only for a lone part."""

    def __init__(self, graph: Path, graph_id: str | None, config: Any, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise MaskDecError(f"threads must be 1 or more, not {threads}.")
        self.graph, self.config, self.threads = graph, config, threads or usable_cores()
        self.session = cache(partial(_open, graph, graph_id))
        self.pool = ThreadPoolExecutor(self.threads)
        self.alone_until = -math.inf

    def __call__(self, rows: list[list[int]], max_new_tokens: int) -> list[Written]:
        """`rows` should be sorted by length, since each part is padded to its own longest."""
        fitting = max(PART_ELEMENTS // (self.config.d_model * max(1, *map(len, rows))), LEAST_ROWS)
        threads = min(self.threads, math.ceil(len(rows) / ROWS_FOR_A_THREAD))
        size = math.ceil(len(rows) / (threads * math.ceil(len(rows) / (fitting * threads))))  # as many for each thread
        if size >= len(rows):
            return self._run_lone_part(max_new_tokens, rows)
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        results = self.pool.map(partial(self._run, self.session(1, False), max_new_tokens), parts)
        return [row for part in results for row in part]

    def _run_lone_part(self, most: int, rows: list[list[int]]) -> list[Written]:
        shares = self.config.d_model >= SHARED_FROM_WIDTH and time.perf_counter() >= self.alone_until
        plans = len(rows) == 1 and len(rows[0]) + most <= PLANNED_TO_LENGTH
        session = self.session(self.threads if shares else 1, plans)
        start, used = time.perf_counter(), time.process_time()
        written = self._run(session, most, rows)
        elapsed = time.perf_counter() - start
        if shares and time.process_time() - used < LEAST_CORES_USED * elapsed:
            self.alone_until = start + ALONE_FOR_RUNS * elapsed
        return written

    def _run(self, session: onnxruntime.InferenceSession, most: int, rows: list[list[int]]) -> list[Written]:
        length = max(1, *map(len, rows))
        input_ids = np.array([row + [self.config.pad_token_id] * (length - len(row)) for row in rows], np.int64)
        most_tokens = np.array([min(most, sys.maxsize)], np.int64)
        try:
            ids, scores = session.run(None, {"input_ids": input_ids, "max_new_tokens": most_tokens})
        except Exception as error:
            raise MaskDecError(f"{self.graph} failed, as it does if the files disagree: {error}") from error
        if np.isnan(scores).any():
            raise MaskDecError(
                f"{self.graph} gave NaN on ONNX Runtime {onnxruntime.__version__}. Export the model again, or use "
                "ONNX Runtime 1.30 or later."
            )
        return list(zip(ids.tolist(), scores.tolist(), strict=True))


def _open(graph: Path, graph_id: str | None, threads: int, plans_memory: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # it warns of rewrites that it decided against, and prints errors that it raises
    options.enable_mem_pattern = plans_memory
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads keep their cores busy
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        raise MaskDecError(f"cannot load {graph}: {error}") from error
    if session.get_modelmeta().custom_metadata_map.get(GRAPH_ID) != graph_id:
        raise MaskDecError(f"cannot load {graph.parent}: the files disagree: {graph.name} is from another export")
    return session
