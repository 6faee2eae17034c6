from support.soak import assert_kills_change_nothing
from support.trainee import Trainee


def test_random_kills_change_nothing(tmp_path):
    assert_kills_change_nothing(Trainee(tmp_path))
