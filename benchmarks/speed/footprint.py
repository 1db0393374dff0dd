"""Resident memory after 100,000 distinct turns, in a process that imports only the base install."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from swrouter_sdk import Endpoint, SWRouter

TURNS = 100_000
CHAT = 20


def report(_):
    from benchmarks.upstream import instant_upstream

    with instant_upstream() as upstream:
        subprocess.run([sys.executable, "-m", __name__, upstream.url], check=True)


def main(url):
    router = SWRouter([Endpoint(name=name, model=name, base_url=url, description=name) for name in ("code", "maths")])

    def chat(start):
        said = [(role, f"{role} {n}") for n in range(start, start + CHAT) for role in ("user", "assistant")]
        router.chat([{"role": role, "content": text} for role, text in said[:-1]])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(chat, range(0, TURNS, CHAT)))
    # Not `ru_maxrss`, which starts at the parent's peak.
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(f"Peak after {TURNS:,} turns: {kibibytes * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
