import subprocess
import sys

IMPATIENT = """
import atexit, contextlib, signal
from fairshare.dev.interrupts import uninterrupted_cleanup

def press(moment):
    signal.raise_signal(signal.SIGINT)
    print(moment)

atexit.register(press, "exit")
with contextlib.suppress(KeyboardInterrupt), uninterrupted_cleanup() as stack:
    stack.callback(press, "clean-up")
    press("work")
"""


def test_ctrl_c_stops_the_work_but_not_the_clean_up_or_the_exit():
    ended = subprocess.run([sys.executable, "-c", IMPATIENT], capture_output=True, text=True, check=True)
    assert (ended.stdout.split(), ended.stderr) == (["clean-up", "exit"], "")
