"""Stands in for `vllm`, with a child as vLLM has. The model's name is a folder, whose files say how to behave."""

import http.server
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if (folder / "loading").exists() else 200)
        self.end_headers()


folder = Path(sys.argv[2])
if (folder / "stubborn").exists():
    signal.signal(signal.SIGTERM, lambda *_: (folder / "asked").touch())
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
facts = {"pids": [os.getpid(), child.pid], "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "at": time.time()}
(folder / "part").write_text(json.dumps(facts))
(folder / "part").rename(folder / "started")
if (folder / "broken").exists():
    sys.exit(f"CUDA out of memory, with key {os.environ.get('VLLM_API_KEY')}")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Health).serve_forever()
