"""Results as the Markdown of docs/speed.md."""

from statistics import median

from benchmarks.cases import Case, Measurement, Results, Table


def to_markdown(table: Table, results: Results) -> str:
    systems = list(dict.fromkeys(system for case in table.cases for system in case.jobs))

    def cell(case: Case, system: str) -> str:
        if system not in case.jobs:
            return ""
        first, own = results[case.label][systems[0]], results[case.label][system]
        seconds = median(own.seconds)
        text = _duration(seconds) if case.words is None else f"{float(f'{case.words / seconds:.3g}'):,.0f}"
        if own is not first:
            text += f" ({median(one / other for one, other in zip(own.seconds, first.seconds, strict=True)):.2f}×)"
        facts = own.facts | {"memory": f"{own.peak_bytes / 1e6:,.0f} MB"}
        return ", ".join([text, *(facts[name] for name in table.shown if name in facts)])

    rows = [[table.heading, *systems], *([case.label, *(cell(case, one) for one in systems)] for case in table.cases)]
    heading, *lines = (f"| {' | '.join(row)} |" for row in rows)
    parts = [f"{table.title}:", "\n".join([heading, "|---|" + "--:|" * len(systems), *lines])]
    for case in table.cases:
        if case.grows_from:
            growth = _growth(results[case.grows_from][systems[0]], results[case.label][systems[0]])
            parts.append(f"From “{case.grows_from}” to “{case.label}”, {growth}.")
    return "\n\n".join(parts) + "\n"


def _growth(short: Measurement, long: Measurement) -> str:
    time = f"time grows {median(long.seconds) / median(short.seconds):.1f}×"
    return f"{time}, memory {long.peak_bytes / short.peak_bytes:.1f}×" if short.peak_bytes else time


def _duration(seconds: float) -> str:
    return f"{_rounded(seconds)} s" if seconds >= 1 else f"{_rounded(seconds * 1000)} ms"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"
