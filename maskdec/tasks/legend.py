"""How to read a task's working. It is plain data, since the playground lays the working out in JavaScript."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Legend:
    """The keys of `tokens` and `rows` are regular expressions, as JavaScript reads them. The first that fits counts.

    Args:
        summary: A few sentences on the method.
        tokens: What a token means. `$1` stands for the expression's first group. A group named `digit` is what one
            would write on paper, and stands out.
        rows: A row's label, by its tokens, which start with <bos> in the first row. `{read}` stands for the source's
            tokens that every step of the row may read, other than those that all steps may.
        row_start: The tokens that begin a row. Without it, a row ends with a token that restarts a decoder's counter.
        shift: By how many columns a row starts before the one above it, so that equal places stand in one column.
    """

    summary: str = ""
    tokens: dict[str, str] = field(default_factory=dict)
    rows: dict[str, str] = field(default_factory=dict)
    row_start: str | None = None
    shift: int = 0
