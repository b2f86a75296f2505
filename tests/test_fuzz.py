from fuzz import try_seed


def test_mutated_input_gives_a_result_or_our_own_error(tmp_path):
    assert {try_seed(seed, tmp_path) for seed in range(400)} == {True, False}
