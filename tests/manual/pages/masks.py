import re
from pathlib import Path

import modeling_maskdec


def check(page):
    """The lines that the page quotes are the model's own."""
    source = "".join(file.read_text(encoding="utf-8") for file in Path(modeling_maskdec.__file__).parent.glob("*.py"))
    quoted = "".join(re.findall(r"```py\n(.*?)```", page.text, re.DOTALL)).splitlines()
    assert len(quoted) == 5 and [line for line in quoted if line not in source] == []
