"""A stand-in for the Hugging Face Hub, with just the routes that the real client uses to push and pull."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private = {}
        self.revisions = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def commit(self, repository, files):
        sha = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[repository, "main"] = self.revisions[repository, sha] = (sha, files)
        return sha

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        repository = "/".join(self.path.split("/")[3:5])
        if self.path == "/api/repos/create":
            request = json.loads(body)
            repository = f"{request['organization']}/{request['name']}"
            if repository not in hub.private:
                hub.private[repository] = request.get("private") or request.get("visibility") == "private"
                hub.commit(repository, {})
            self._send({"url": f"{hub.url}/{repository}"})
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self._send({"files": [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in files]})
        elif "/commit/" in self.path:
            files = dict(hub.revisions[repository, "main"][1])
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            sha = hub.commit(repository, files)
            self._send({"commitUrl": f"{hub.url}/{repository}/commit/{sha}", "commitOid": sha})
        else:
            self._send({})

    def do_GET(self):
        route = r"(?:/api)?(?:/models|/datasets)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        found = re.fullmatch(route, unquote(urlsplit(self.path).path))
        revision = found and self.server.revisions.get((found[1], found[3] or "main"))
        if not revision:
            return self._send({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        sha, files = revision
        oids = {path: hashlib.sha1(data).hexdigest() for path, data in files.items()}
        if found[2] == "resolve":
            return self._send(files[found[4]], headers={"X-Repo-Commit": sha, "ETag": oids[found[4]]})
        if found[2] == "tree":
            return self._send([{"type": "file", "path": p, "size": len(files[p]), "oid": oids[p]} for p in files])
        siblings = [{"rfilename": path} for path in files]
        return self._send(
            {"id": found[1], "sha": sha, "private": self.server.private.get(found[1]), "siblings": siblings}
        )

    do_HEAD = do_GET

    def _send(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
