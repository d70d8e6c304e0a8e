import subprocess


def prepare(page, request):
    page.python = request.getfixturevalue("bare_python")
    page.elsewhere["Predictor"] = lambda code: subprocess.check_output([*page.python, "-c", code], text=True)
