def prepare(page, request):
    page.skipped.append("^maskdec prove")  # scripts/check_ready_models.sh runs it
