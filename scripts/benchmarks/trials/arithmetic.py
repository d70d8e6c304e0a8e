"""The time that a workload's arithmetic alone would take, if all of it ran as fast as one large matrix product."""

from timeit import repeat

import numpy as np

from benchmarks.cases import Facts, Trial, Workload

SIDE = 1536


def operations(workload: Workload) -> int:
    """Two for each multiplication in the layers' matrix products."""
    size, source, target = workload.size, workload.source_length, workload.target_length
    projection, feed_forward = size.width**2, 2 * size.width * size.ffn
    encoder = source * (4 * projection + feed_forward + 2 * source * size.width)
    seen = source + (target + 1) // 2  # by a step, on average
    decoder = 2 * source * projection + target * (6 * projection + feed_forward + 2 * seen * size.width)
    return 2 * workload.batch * (size.encoder_layers * encoder + size.decoder_layers * decoder)


def limit(workload: Workload) -> Trial:
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    other = matrix.copy()

    def run() -> Facts:
        rate, count = 2 * SIDE**3 / min(repeat(lambda: matrix @ other, number=1, repeat=8)), operations(workload)
        return {"seconds": count / rate, "GFLOP": f"{count / 1e9:.3g}", "GFLOP a second": f"{rate / 1e9:.0f}"}

    return Trial(run, lambda facts: facts)
