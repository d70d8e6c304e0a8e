def prepare(page, request):
    """Fewer steps than the recipe's teach the successor."""
    page.training_options = ["--training.steps", "150", "--data.test_size", "10"]
