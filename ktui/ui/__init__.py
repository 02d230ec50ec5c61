"""The app, which is built on Textual.

Where a change goes:

- A command is a line in `keymap.py`, and a method `do_NAME` on a screen, page or dialog. Its
  binding, the help, the palette and docs/keys.md follow from that line.
- The layout is in `app.tcss`, where each role of the theme is a variable such as `$role-accent`.
- A page is a `Page` in `pages/`, listed in `screens/study.py`. A dialog is a `Dialog` in `modals/`.
- A chart or other text is a `Panel`, which turns a function's lines into Line API updates.

Widgets do not refresh themselves when the study changes. The app calls `redraw` on those in sight,
after each key and twice a second. A click or a worker's result reaches the app as one of the
messages in `messages.py`. For blocking work, start a worker with `shell.start_worker`, and await
`in_thread` in it.

`KTUI_SNAPSHOTS=write pytest tests/ui -k snapshot` rewrites the snapshots of the screens.
"""
