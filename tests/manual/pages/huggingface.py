def prepare(page, request):
    page.elsewhere["trust_remote_code"] = request.getfixturevalue("stranger")


def check(page):
    page.run_command("maskdec push runs/merged me/merged")
