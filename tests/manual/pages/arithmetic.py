from pathlib import Path

from manual.brief import train_briefly


def prepare(page, request):
    train_briefly(page, request)
    Path("test_10000.txt").write_text("1+100=101\n58+7=65\n")
    Path("differences.txt").write_text("12-345=-333\n7-7=0\n100-1=99\n")
    page.skipped.append("maskdec evaluate .* --data problems")  # an untrained model takes long over 4,000 of them


def check(page):
    assert all(Path(name).is_file() for name in ("runs/mine/model.safetensors", "problems/dataset_dict.json"))
