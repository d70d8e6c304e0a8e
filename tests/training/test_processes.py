from training.runs import Job
from training.waiting import train_with_a_slow_test_split


def test_no_process_waits_in_a_collective_while_the_test_split_is_scored(tmp_path):
    """NCCL ends a collective after 10 minutes. Here the scoring waits until the other process is in none."""
    assert Job(train_with_a_slow_test_split, tmp_path / "run").succeed().stdout.count("10") == 2
