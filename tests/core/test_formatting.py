"""Times are written in the unit that suits them."""

import pytest

from ktui.core.formatting import duration, time_unit


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        (0.0, "0 ns"),
        (0.00085, "850.0 ns"),
        (0.72, "720.0 µs"),
        (0.99996, "1.000 ms"),
        (4.81, "4.810 ms"),
        (9.9996, "10.00 ms"),
        (1234.0, "1.234 s"),
        (12_345_678.0, "12,346 s"),
    ],
)
def test_a_time_has_four_digits_and_its_own_unit(ms, text):
    assert duration(ms) == text


def test_fewer_digits_can_round_up_into_the_next_unit():
    assert [duration(ms, digits=3) for ms in (0.72, 0.9996)] == ["720 µs", "1.00 ms"]


def test_a_column_shares_the_unit_of_its_least_time():
    unit = time_unit(0.72)
    assert [unit.name, unit.figure(0.72), unit.figure(12.5)] == ["µs", "720.0", "12,500"]
