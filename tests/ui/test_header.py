"""The header's chance that more trials gain."""

from ktui.cli._summary import summary
from ktui.core.study import events as e
from tests.ui.driving import SMALL, using
from tests.ui.fixed_study import SHAPES
from tests.ui.plain_study import add, plain_study


async def test_the_chance_to_gain_is_shown_once_there_is_an_estimate(tmp_path):
    async with using(plain_study(tmp_path)) as user:
        await user.pilot.resize_terminal(*SMALL)
        assert "more gain" not in await add(user, e.Deferred("0" * 16, user.session.shape, {}, 4.0))
        screen = await add(user, e.Stopped("settled", gain_chance=0.07))
        assert "more gain unlikely" in screen.splitlines()[1] and "the search has settled" in screen


async def test_an_exhausted_space_has_no_chance_to_gain_though_its_budget_ended_too(tmp_path):
    async with using(plain_study(tmp_path, valid=6, shapes=SHAPES[:1])) as user:
        screen = await add(user, e.Stopped("trials", gain_chance=0.09))
        assert "the space is exhausted" in screen and "searches on" not in screen
        printed = summary(user.state, tmp_path)
        assert "the space is exhausted" in printed
        assert "more gain" not in (screen + printed).lower()
