"""Times every feature through each interface, and its peers in the same run.

    python -m benchmarks.speed DATA/context [PART ...]

The first run of `peers` or `start` installs the peers into .tools/peers.
"""

import argparse
from pathlib import Path

from benchmarks.cases import read_cases
from benchmarks.speed import adapters, commands, footprint, history, interfaces, peers, streaming

PARTS = {
    "peers": peers.compare,
    "start": peers.start_up,
    "history": history.report,
    "interfaces": interfaces.report,
    "adapters": adapters.report,
    "commands": commands.report,
    "streaming": streaming.report,
    "memory": footprint.report,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("parts", nargs="*", metavar="part", help=f"Default: all of {', '.join(PARTS)}.")
arguments = parser.parse_args()
cases = read_cases(arguments.data / "dev_cases.jsonl")
for part in arguments.parts or PARTS:
    print(f"\n## {part}\n", flush=True)
    PARTS[part](cases)
