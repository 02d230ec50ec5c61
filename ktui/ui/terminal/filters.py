"""Line filters: the theme's exact colours, and ASCII in place of other glyphs."""

from functools import lru_cache

from rich.cells import cell_len
from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from ktui.ui.theme import ROLES, Theme

UPPER_DOTS = 0x1B
LOWER_DOTS = 0xE4


def _braille_as_ascii(dots: int) -> str:
    if not dots & LOWER_DOTS:
        return "'"
    if not dots & UPPER_DOTS:
        return "."
    return "*"


BRAILLE = {chr(0x2800 + dots): _braille_as_ascii(dots) for dots in range(1, 256)}
ASCII = BRAILLE | dict(
    zip("╭╮╰╯└┬┤─│┃━…·▸◂▲▼●◆█▇▆▅▄▃▂▁≈µ→", "+++++++-|#=~-><^v*o####=___~u>", strict=True)
)
FRAME_GLYPHS = "╭╮╰╯─│"


class ThemeColours(LineFilter):
    """Restores what TCSS cannot say: a colour's number among the 256, and faint frames."""

    def __init__(self, look: Theme) -> None:
        super().__init__()
        styles = [look.style(role) for role in ROLES]
        self._colours = {}
        for style in styles:
            for colour in (style.color, style.bgcolor):
                if colour and not colour.is_system_defined:
                    self._colours[colour.get_truecolor()] = colour
        self._faint = look.style("border") if look.style("border").dim else None
        self._restored = lru_cache(4096)(self._restore)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        faint = self._faint
        if faint:
            segments = [
                s if s.text.strip(FRAME_GLYPHS) or _is_coloured(s) else Segment(s.text, faint)
                for s in segments
            ]
        return [Segment(text, style and self._restored(style)) for text, style, _ in segments]

    def _restore(self, style: Style) -> Style:
        def original(colour: RichColor | None) -> RichColor | None:
            return self._colours.get(colour.triplet) if colour and colour.triplet else None

        ink = original(style.color)
        paper = original(style.bgcolor)
        return style + Style(color=ink, bgcolor=paper) if ink or paper else style


def _is_coloured(segment: Segment) -> bool:
    return bool(segment.style and segment.style.color and not segment.style.color.is_default)


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            s if s.text.isascii() else Segment("".join(map(_ascii, s.text)), s.style)
            for s in segments
        ]


def _ascii(character: str) -> str:
    return character if character.isascii() else ASCII.get(character) or "?" * cell_len(character)
