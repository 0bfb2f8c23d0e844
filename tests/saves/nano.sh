# shellcheck shell=bash
# Types into nano on a terminal: go to the end, add the line, save, and leave.
python3 - <<'PY'
import os
import pty
import subprocess

ours, theirs = pty.openpty()
environment = dict(os.environ, TERM="xterm")
nano = subprocess.Popen(
    ["nano", "--ignorercfiles", "--locking", os.environ["F"]],
    stdin=theirs, stdout=theirs, env=environment, start_new_session=True,
)


def wait_for(*texts: bytes) -> bytes:
    shown = b""
    while not any(text in shown for text in texts):
        shown += os.read(ours, 4096)
    return shown


wait_for(b"Exit")
os.write(ours, b"\x1b/" + os.environ["LINE"].encode() + b"\x13")
saved = b"Wrote" in wait_for(b"Wrote", b"Error")
os.write(ours, b"\x18" if saved else b"\x18n")
raise SystemExit(nano.wait() if saved else nano.wait() or 1)
PY
