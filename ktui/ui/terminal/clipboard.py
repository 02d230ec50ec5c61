"""Copying. A terminal may ignore the request and never says so, so the text also goes to a file."""

from ktui.core.formatting import plain
from ktui.formats.files import write_whole
from ktui.storage.catalog import studies_folder
from ktui.ui.formatting import brief_path
from ktui.ui.widgets.base import Shell


def send(shell: Shell, text: str) -> None:
    """Without control characters, which a shell would obey when the text is pasted."""
    path, text = studies_folder().with_name("copied.txt"), plain(text)
    shell.copy_to_clipboard(text)

    def keep() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text)

    said = f"A terminal may ignore a copy; it is also in {brief_path(path)}"
    shell.lanes.run(keep, lambda _: shell.say(said, "text"), lane="clipboard")
