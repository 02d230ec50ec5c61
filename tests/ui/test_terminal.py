"""The command on a real terminal, and through a real sshd on loopback."""

import getpass
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import termios

import psutil
import pytest

from benchmarks.app.terminal import Terminal
from ktui.client.study import Study
from ktui.storage.catalog import folder_for
from ktui.storage.lease import holder
from tests import fake_gpu
from tests.support import ROOT, command, need, wait_for
from tests.toy import ENDLESS, QUICK, edit, fresh, is_alive, write_toy
from tests.ui import fixed_study
from tests.ui.driving import WAIT_FOR_GO

SSHD = "/usr/sbin/sshd"
LEAVE_SCREEN, MOUSE_ON, MOUSE_OFF = b"\x1b[?1049l", b"\x1b[?1000h", b"\x1b[?1000l"


@pytest.fixture
def finished(tmp_path):
    return fixed_study.write(tmp_path / "study", fixed_study.events(True))


@pytest.fixture
def ssh(tmp_path):
    """Makes the command that logs in to a server of this test's own, and runs ktui there."""
    need(os.path.exists(SSHD) and shutil.which("ssh"), "needs openssh-server and openssh-client")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\n"
        f"HostKey {tmp_path}/host\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\n"
        "PidFile none\n"
        "StrictModes no\n"
        "UsePAM no\n"
        "PasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\n"
    )
    options = ["-F", "none", "-i", f"{tmp_path}/user", "-o", f"UserKnownHostsFile={tmp_path}/known"]
    options += ["-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none"]
    settings = [
        f"{name}={os.environ[name]}"
        for name in ("KTUI_HOME", "KTUI_CACHE", "XDG_CONFIG_HOME", "PATH")
    ]

    def log_in(*words):
        remote = shlex.join(
            ["env", *settings, f"PYTHONPATH={ROOT}", "LC_ALL=C.UTF-8", *command(*words)]
        )
        return [
            "ssh",
            "-tt",
            *options,
            "-p",
            str(port),
            f"{getpass.getuser()}@127.0.0.1",
            f"cd {tmp_path} && {remote}",
        ]

    with subprocess.Popen(
        [SSHD, "-D", "-e", "-f", tmp_path / "sshd.conf"], stderr=subprocess.PIPE
    ) as server:
        try:
            assert b"listening" in server.stderr.readline()
            log_in.server = psutil.Process(server.pid)
            yield log_in
        finally:
            server.terminate()


def tried(terminal):
    return int((re.findall(r"(\d+) tried", terminal.line(1)) or [0])[0])


@pytest.mark.slow
def test_a_search_survives_a_dropped_ssh_connection(tmp_path, ssh):
    problem = write_toy(tmp_path, **ENDLESS)
    with Terminal(ssh(problem, "--trials", 5000, *QUICK)) as terminal:
        terminal.until(lambda: tried(terminal) >= 4)
        terminal.send("jjp")
        terminal.until("pinned 1")
        pinned = re.search(r"\* (\w{8})", terminal.text)[1]
        study = Study(problem)
        engine = psutil.Process(study.engine.pid)
        login = set(ssh.server.children(recursive=True)) - {
            engine,
            *engine.children(recursive=True),
        }
        login = [process for process in login if is_alive(process) and process.terminal()]
        terminal.process.kill()
    assert MOUSE_ON in terminal.received, (
        "clicks are reported, but nothing that would now flood the local shell"
    )
    assert not re.search(rb"\x1b\[(\?100[234]h|>\d+u)", terminal.received)
    assert login
    wait_for(lambda: not any(map(is_alive, login)), "the viewer to end with its connection")
    dropped_at = fresh(study).revision.trial_count
    wait_for(lambda: fresh(study).revision.trial_count >= dropped_at + 5, "the search to go on")

    with Terminal(ssh()) as terminal:
        terminal.until("Running")
        terminal.send("\r")
        terminal.until(f"* {pinned}")
        assert (
            tried(terminal) >= dropped_at + 5
            and "SEARCHING" in terminal.text
            and study.engine.pid == engine.pid
        )
        terminal.resize((80, 24))
        terminal.until(lambda: "q quit" in terminal.line(23) and "Best so far" not in terminal.text)
        terminal.send("qk")
        assert terminal.wait() == 0
        assert b"The search goes on. Reattach: ktui " in terminal.received and study.engine


def test_bad_input_leaves_the_app_with_one_message_and_status_2(tmp_path):
    with Terminal(command(write_toy(tmp_path, rules=["UZ > 1"]))) as terminal:
        assert terminal.wait() == 2
        after = terminal.received.rpartition(LEAVE_SCREEN)[2].decode()
        assert (
            "STARTING" in terminal.received.decode()
            and after.count("ktui:") == 1
            and "Did you mean US?" in after
        )


def test_no_color_ascii_and_no_mouse(finished):
    with Terminal(command(finished, "--ascii", "--no-mouse"), env={"NO_COLOR": "1"}) as terminal:
        terminal.until("all have TN == 16")
        terminal.until(lambda: re.search(r"^\|> +\w{8} .* winner", terminal.text, re.MULTILINE))
        terminal.send("q")
        assert terminal.wait() == 0
        styles = {
            code
            for codes in re.findall(rb"\x1b\[([\d;]*)m", terminal.received)
            for code in codes.split(b";")
        }
        assert styles <= {b"", b"0", b"1", b"2", b"7", b"39", b"49"} and b"7" in styles
        assert terminal.received.isascii() and MOUSE_ON not in terminal.received
        assert b"Winner at" in terminal.received and b"ms synthetic" in terminal.received


@pytest.mark.parametrize(
    ("settings", "coloured"),
    [({"TERM": "linux"}, True), ({"LC_ALL": "C", "NO_COLOR": "1"}, False)],
    ids=["linux", "C"],
)
def test_a_plain_console_gets_ascii_and_no_more_than_its_own_16_colours(
    finished, settings, coloured
):
    with Terminal(command(finished), env=settings) as terminal:
        terminal.until("all have TN == 16")
        terminal.send("j")
        terminal.until(
            lambda: all(
                re.search(mark, terminal.text) for mark in (r"\|>= \w{8}.* tied", r"\| \* \w{8}")
            )
        )
        assert terminal.received.isascii() and not re.search(rb"[34]8;[25];", terminal.received)
        assert bool(re.search(rb"\[([\d;]*;)?32(;[\d;]*)?m", terminal.received)) == coloured


def test_redirected_errors_a_stale_size_and_a_latin_1_key_do_no_harm(finished, tmp_path):
    line = f"exec {shlex.join(command(finished, '--theme', 'light'))} 2>errors"
    with Terminal(
        ["sh", "-c", line], (80, 24), {"COLUMNS": "132", "LINES": "50", "NO_COLOR": "1"}
    ) as terminal:
        terminal.until(lambda: "q quit" in terminal.line(23) and "FINISHED" in terminal.line(0))
        # --theme counts before NO_COLOR.
        terminal.until(lambda: terminal.screen.buffer[10][0].bg != "default")
        os.write(terminal.master, b"\xe9/TN\xff == 4")
        terminal.until("> TN == 4")
        terminal.send("\x03\x03")
        assert terminal.wait() == 0 and b"Traceback" not in terminal.received
    assert (tmp_path / "errors").read_text() == ""


def test_a_bug_in_the_app_leaves_the_terminal_as_it_was_with_one_line(finished):
    code = (
        "from ktui.cli.main import main; from ktui.ui.model.session import Session; del "
        "Session.check_for_edits; main()"
    )
    with Terminal([sys.executable, "-c", code, str(finished)]) as terminal:
        assert terminal.wait() == 1
        after = terminal.received.rpartition(LEAVE_SCREEN)[2]
        assert (
            b"this is a bug in ktui (AttributeError" in after
            and b"Traceback" not in terminal.received
        )
        assert terminal.received.rfind(MOUSE_OFF) > terminal.received.rfind(MOUSE_ON) > 0


@pytest.mark.slow
def test_the_running_app_starts_an_engine_and_names_the_step_that_is_slow(tmp_path):
    """Under Textual, standard error has no file number, which breaks children started by
    `multiprocessing`.
    """
    edit(
        write_toy(tmp_path, **ENDLESS), "def args(rng, n):", f"def args(rng, n):\n    {WAIT_FOR_GO}"
    )
    with Terminal(command()) as terminal:
        terminal.until("toy.py")
        terminal.send("\r")
        terminal.until(lambda: re.search(r"`args`.*… 00:0\d", terminal.text))
        terminal.send("q")
        terminal.until("The search is starting. Keep it running")
        terminal.send("\x1b")
        terminal.until(lambda: "Keep it running" not in terminal.text)
        terminal.send("o")
        terminal.until("Running")
        terminal.send("\r")
        terminal.until("Waiting for")
        (tmp_path / "go").touch()
        terminal.until(lambda: tried(terminal) >= 1)
        terminal.send("\x03s")
        assert terminal.wait() == 0 and not Study(tmp_path / "toy.py").engine


@pytest.mark.slow
def test_a_start_that_hangs_can_be_left_running_and_then_stopped_by_another_viewer(tmp_path):
    toy = write_toy(tmp_path, **ENDLESS)
    edit(toy, "def args(rng, n):", f"def args(rng, n):\n    {WAIT_FOR_GO}")
    for sign, answer in (("`args`", "k"), ("Waiting for", "s")):
        with Terminal(command(toy)) as terminal:
            terminal.until(sign)
            terminal.send(f"q{answer}")
            assert terminal.wait() == 0
        assert bool(holder(folder_for(toy))) == (answer == "k")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, 137), (signal.SIGTERM, 130), (signal.SIGHUP, 129)]
)
def test_a_killed_app_leaves_the_terminal_as_it_was(finished, number, status):
    with Terminal(
        ["sh", "-c", f"{shlex.join(command(finished))}; echo status $?; exec sleep 600"]
    ) as terminal:
        terminal.until("Candidates")
        assert not termios.tcgetattr(terminal.master)[3] & termios.ECHO
        psutil.Process(terminal.process.pid).children()[0].send_signal(number)
        terminal.until(lambda: LEAVE_SCREEN in terminal.received and b"status" in terminal.received)
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
        assert terminal.received.rfind(MOUSE_OFF) > terminal.received.rfind(MOUSE_ON) > 0
        assert f"status {status}".encode() in terminal.received


def test_suspending_to_the_shell_and_coming_back(finished):
    need(shutil.which("bash"), "needs bash")
    with Terminal(["bash", "--norc", "-i"], env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.send(f"{shlex.join(command(finished))}\r")
        terminal.until("Candidates")
        terminal.send("\x1a")
        terminal.until(lambda: b"Stopped" in terminal.received)
        terminal.send("printf '\\033[2J'; fg\r")
        terminal.until(
            lambda: terminal.received.count(MOUSE_ON) > 2 and "q quit" in terminal.line(35)
        )
        terminal.until("Candidates")
        terminal.send("q")
        terminal.until(lambda: b"Open it again" in terminal.received)


def test_the_app_ends_with_its_terminal_even_where_hang_ups_are_ignored(finished):
    with Terminal(["sh", "-c", f"trap '' HUP; exec {shlex.join(command(finished))}"]) as terminal:
        terminal.until("Candidates")
        children = psutil.Process(terminal.process.pid).children()
        terminal.hang_up()
        wait_for(
            lambda: terminal.process.poll() is not None and not any(map(is_alive, children)),
            "the app to end",
        )


@pytest.mark.slow
def test_cuda_resources_listings_and_the_profile_key_on_the_test_gpu():
    example = ROOT / "examples" / "affine_cuda.py"
    settings = fake_gpu.environment() | {"KTUI_NCU": "/no/such/ncu"}
    with Terminal(
        command(example, "--shape", "N=1000", "--trials", 2, *QUICK), (160, 40), settings
    ) as terminal:
        terminal.until("FINISHED")
        terminal.until(
            lambda: (
                "s emulated" in terminal.line(1)
                and re.search(r"\d+ regs, \S+ smem, no spills, \d+% occupancy", terminal.text)
            )
        )
        terminal.send("v")
        terminal.until("PTX")
        terminal.send("l")
        terminal.until(".version")
        terminal.send("l")
        terminal.until(
            lambda: "SASS" in terminal.text and re.search(r"│ /\*0000\*/ {1,8}[A-Z]", terminal.text)
        )
        terminal.send("qN\r")
        terminal.until("Nsight Compute was not found")


def test_the_first_frame_needs_no_heavy_library():
    code = (
        "import json, sys, ktui.cli.open, ktui.ui.run; early = [*sys.modules]; import ktui.ui.app\n"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code + "print(json.dumps([early, [*sys.modules]]))"]
    )
    early, all_of_them = json.loads(printed)
    assert "textual" not in early and not {"numpy", "pandas", "lightgbm", "scipy"} & set(
        all_of_them
    )
