def prepare(page, request):
    page.skipped.append("^maskdec lesson")  # half a minute; tests/inspection/test_lessons.py runs the command
