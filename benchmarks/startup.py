"""How long the command takes to start, beside a bare interpreter: `python -m benchmarks.startup`.

It counts CPU time, which a busy machine disturbs little. With FAIRSHARE_URL and FAIRSHARE_API_KEY set, it
also times a whole call.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 21
HELP_LIMIT = 10

FAIRSHARE = str(Path(sys.executable).with_name("fairshare"))
BARE, HELP = "python -c pass", "fairshare --help"


def cpu_ms(command: str, variables: dict[str, str]) -> float:
    program, *arguments = command.split()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    path = sys.executable if program == "python" else FAIRSHARE
    subprocess.run([path, *arguments], env=variables, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1_000


def main() -> None:
    commands = [BARE, HELP, "fairshare submit --help"]
    if {"FAIRSHARE_URL", "FAIRSHARE_API_KEY"} <= os.environ.keys():
        commands.append("fairshare list")
    with tempfile.TemporaryDirectory() as cache:
        # Bytecode is cached, as it is after an ordinary install.
        variables = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [[cpu_ms(command, variables) for command in commands] for _ in range(RUNS)]
    medians = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for command, median in medians.items():
        print(f"{command:25}{median:5.0f} ms {median / medians[BARE]:5.1f}x")
    if medians[HELP] > HELP_LIMIT * medians[BARE]:
        sys.exit(f"{HELP} takes more than {HELP_LIMIT} times as long as a bare interpreter")


if __name__ == "__main__":
    main()
