import pytest

import ktui


def test_a_batch_size_with_no_config_is_passed_over(tmp_path):
    (path := tmp_path / "N=64,K=64.json").write_text('{"1": null, "32": {"B": 64}, "8": {"B": 16}, "64": null}')
    assert ktui.load_vllm(path) == [{"B": 16}, {"B": 64}]
    path.write_text('{"1": null}')
    with pytest.raises(ktui.InputError, match="has no entry that is a batch size with a config"):
        ktui.load_vllm(path)
