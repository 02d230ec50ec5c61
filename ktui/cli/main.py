"""The `ktui` command.

Each subcommand's module is imported only when it runs, which keeps `--help` instant.
"""

import io
import os
import shutil
import signal
import sys
import traceback
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

import click

import ktui
from ktui.cli._examples import examples_epilog
from ktui.core.errors import KtuiError
from ktui.core.formatting import plain

COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Tune a kernel": {
        "init": ("init:command", "Draft a problem file from a kernel's source."),
        "open": ("open:command", "Tune a problem in the app. `ktui FILE` does this."),
        "run": ("run:command", "Tune with a progress bar instead of the app."),
        "export": ("export:command", "Write the winners: as JSON, a patch, a header and more."),
        "demo": ("open:demo", "Tune the built-in SGEMM, on the GPU where there is one."),
    },
    "Tune a Triton program": {
        "tune": ("capture:tune", "Capture and tune. `ktui -- PROGRAM` does this."),
        "capture": ("capture:capture", "Run it once, and write a problem file for each kernel."),
        "approve": ("steer:approve", "Let knobs take values that their author did not list."),
        "verify": ("apply:verify", "Check and time the winners beside its own launches."),
        "apply": ("apply:apply", "Run it with its kernels' winners."),
    },
    "Steer a search": {
        "ls": ("ls:command", "List studies."),
        "pin": ("steer:pin", "Keep schedules on top, in every final and in the export."),
        "exclude": ("steer:exclude", "Bar a schedule, or all that match an expression."),
        "retime": ("steer:retime", "Race schedules against the best."),
        "try": ("steer:try_", "Measure a schedule of your own next."),
        "widen": ("steer:widen", "Add values to a knob."),
        "hold": ("steer:hold", "Search only some values of a knob."),
        "pause": ("steer:pause", "Pause a search, or with --off let it go on."),
        "extend": ("steer:extend", "Add trials or time."),
        "strategy": ("steer:strategy", "Change the search strategy."),
        "undo": ("steer:undo", "Take back the latest steering action."),
        "stop": ("steer:stop", "End a search. It can be resumed."),
    },
    "Read the results": {
        "report": ("report:command", "Write a study up as Markdown and HTML."),
        "compare": ("compare:command", "Compare studies."),
        "profile": ("profile:command", "Run Nsight Compute on schedules."),
    },
    "Find a fault": {
        "check": ("check:command", "Compile a problem with no device."),
        "space": ("space:command", "Count a problem's schedules, and what each rule removes."),
        "reproduce": ("reproduce:command", "Run one schedule once, for a debugger or a sanitizer."),
        "doctor": ("doctor:command", "Test this machine's set-up."),
        "repair": ("repair:command", "Recover the results from a damaged study."),
    },
    "Predict for new shapes": {
        "train": ("train:command", "Fit a model on studies or recordings."),
        "suggest": ("suggest:command", "Predict good schedules for a new shape."),
        "sample": ("sample:command", "Pick a space-filling plan."),
    },
}
MODULES = {name: path for section in COMMANDS.values() for name, (path, _) in section.items()}


class Commands(click.Group):
    """The group of subcommands, which imports a command's module only to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module, _, name = MODULES[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"ktui.cli.{module}"), name)
        command.epilog = examples_epilog(cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no command, run `ktui open`; or `ktui tune`, where a program follows two dashes."""
        names_command = bool(args) and args[0] in (*MODULES, "-h", "--help", "--version")
        if ctx.resilient_parsing or names_command:
            return super().parse_args(ctx, args)
        if args and args[0].isalpha() and not os.path.exists(args[0]):
            similar = get_close_matches(args[0].lower(), MODULES, n=1, cutoff=0.5)
            hint = f" Did you mean {similar[0]}?" if similar else ""
            ctx.fail(f"{args[0]} is not a command, a file or a study.{hint}")
        command = "tune" if _names_program(args) else "open"
        return super().parse_args(ctx, [command, *args])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])


def _names_program(args: list[str]) -> bool:
    """Whether a program follows two dashes, and not a file whose name starts with a dash."""
    if "--" not in args:
        return False
    after = args[args.index("--") + 1 :]
    if len(after) == 1:
        return shutil.which(after[0]) is not None
    return len(after) > 1


@click.group(
    cls=Commands,
    subcommand_metavar="[FILE | STUDY | COMMAND] [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(ktui.__version__, prog_name="ktui", message="%(prog)s %(version)s")
def group() -> None:
    """An interactive autotuner for GPU kernels.

    \b
    Most people need only these:
      ktui -- python train.py   tune the Triton kernels that a program launches
      ktui init kernel.cu       draft kernel.py, a problem file, from a kernel
      ktui kernel.py            tune it, and steer the search as it runs
      ktui export kernel.py     write the winners, as JSON or as a patch
      ktui demo                 try ktui on a built-in kernel
      ktui                      go back to a study

    `ktui COMMAND --help` has options and examples. --debug, anywhere before a --, shows a
    traceback with any error.
    """


def main() -> NoReturn:
    """Run the command line. An error ends it with one line and an exit status."""
    # What follows two dashes may be a program's.
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    own_words = sys.argv[1:end]
    words = [word for word in own_words if word != "--debug"] + sys.argv[end:]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = group.main(words, prog_name="ktui", standalone_mode=False)
        sys.stdout.flush()
        sys.exit(status if isinstance(status, int) else 0)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if "--debug" in own_words:
            traceback.print_exc()
        click.echo(plain(f"ktui: {_explain(error)}"), err=True)
        sys.exit(error.exit_status if isinstance(error, KtuiError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, KtuiError | OSError):
        return str(error)
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        return f"{error.object[:200]} cannot be written in {error.encoding}. Set PYTHONUTF8=1."
    last_line = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
    return f"this is a bug in ktui ({last_line}). Add --debug to see where."
