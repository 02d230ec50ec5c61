"""A value as ktui prints it can be typed back as a condition."""

import pytest

from ktui.core.expression.typed_condition import as_expression

VALUES = {"KC": [256, 512], "MC": [64], "T": ["unsigned int", "16", "pair<a, b>"], "pad": [True]}


@pytest.mark.parametrize(
    ("typed", "expression"),
    [
        ("KC=512", "KC == 512"),
        ("KC = 512 and ratio<=1.2", "KC == 512 and ratio<=1.2"),
        ("KC=512 MC=64", "KC == 512 and MC == 64"),
        ("KC=512,MC=64", "KC == 512 and MC == 64"),
        ("KC=256,512 pad=true", "KC in [256, 512] and pad == True"),
        ("not (KC=MC)", "not (KC == MC)"),
        ("KC=2*MC", "KC == 2*MC"),
        ("KC=MX", "KC == MX"),
        ("T=unsigned int KC=256", "T == 'unsigned int' and KC == 256"),
        ("T=pair<a, b>", "T == 'pair<a, b>'"),
        ("T=16 or status=wrong", "T == '16' or status == 'wrong'"),
        ("T='16'", "T == '16'"),
    ],
)
def test_an_equals_sign_compares(typed, expression):
    assert as_expression(typed, VALUES) == expression


@pytest.mark.parametrize("typed", ["KC == 512", "KC>=512 or KC!=MC", "T == 'a=b'", "KC=", "KC=>2"])
def test_other_text_is_left_alone(typed):
    assert as_expression(typed, VALUES) == typed
