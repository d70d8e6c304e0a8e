def prepare(page, request):
    page.skipped += ["distilbert/distilgpt2", "maskdec audit MODEL"]  # a download, and a placeholder
