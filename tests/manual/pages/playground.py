def prepare(page, request):
    page.skipped.append("--serve")  # it runs until it is stopped; tests/inspection/test_playground.py runs it
