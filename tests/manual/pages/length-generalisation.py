from maskdec import ready_model


def prepare(page, request):
    page.stand_in("runs/long-addition", ready_model("long-addition"))
    page.skipped.append("^maskdec prove")  # tests/test_proof.py runs it
    page.training_options = ["--training.steps", "2", "--data.validation_size", "4", "--data.test_size", "4"]
