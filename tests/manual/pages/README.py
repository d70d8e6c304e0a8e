def prepare(page, request):
    page.skipped.append("--serve")  # it runs until it is stopped; tests/inspection/test_playground.py runs it


def check(page):
    """The code makes the masks of the picture."""
    real = [True] * 5 + [False] * 2
    assert page.names["pad_mask"].flatten().tolist() == page.names["cross_mask"].flatten().tolist() == real
    assert page.names["causal_mask"].sum(-1).flatten().tolist() == [1, 2, 3, 4, 5]
