"""Which arithmetic problems are unlike a model's training, as rules that travel in its config."""

import re
from collections import defaultdict
from typing import Any

from modeling_maskdec.errors import MaskDecError

Operands = dict[str, list[int]]  # the fewest and the most digits, for each operator


def add_operand_warnings(config: Any) -> None:
    """Also for a config of format version 1, which has the operands alone."""
    operands = config.trained_operands
    if not operands:
        return
    if not all(
        sign and len(digits) == 2 and 0 < min(digits) <= max(digits) < 2**28 for sign, digits in operands.items()
    ):
        raise MaskDecError(f"trained_operands must give each operator's fewest and most digits, not {operands!r:.100}.")
    config.trained_warnings = operand_warnings(operands)


def operand_warnings(operands: Operands) -> list[dict[str, Any]]:
    """The config's `trained_warnings`. Each expression takes linear time, since a sum may have a million digits."""
    forms = ", ".join(f"a{operator}b" for operator in operands)
    rules: list[dict[str, Any]] = [
        {
            "search": rf"^(?![0-9]+[{re.escape(''.join(operands))}][0-9]+\Z)",
            "warning": f"is not of a form seen in training ({forms})",
        },
        {"search": "(?<![0-9])0[0-9]", "warning": "has an operand with a leading zero, unlike any seen in training"},
    ]
    operators_of: defaultdict[tuple[int, ...], str] = defaultdict(str)
    for operator, digits in operands.items():
        operators_of[tuple(digits)] += operator
    for (fewest, most), operators in operators_of.items():
        if fewest > 1:
            warning = f"has an operand shorter than any seen in training ({fewest} digits)"
            rules.append({"search": _operand(operators, f"1,{fewest - 1}"), "warning": warning})
        warning = f"has an operand longer than any seen in training ({{length}} digits against {most})"
        rules.append({"search": _operand(operators, f"{most + 1},"), "warning": warning, "long_input": True})
    return rules


def _operand(operators: str, digits: str) -> str:
    """Matches either operand, if it has so many digits."""
    operator, number = f"[{re.escape(operators)}]", f"[0-9]{{{digits}}}"
    return f"^{number}(?={operator})|(?<={operator}){number}$"
