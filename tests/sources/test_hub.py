"""Loading by name while a mock of the hub, on loopback, is busy or silent."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import fstlm
from tests import tiny

COMMIT = "0" * 40
SCRIPT = """
import json, sys, fstlm
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = fstlm.load(name).logprob("ab")
    except fstlm.Error as error:
        found[name] = str(error)
print(json.dumps(found))
"""


def test_a_cached_model_loads_after_one_request_and_a_rate_limit_is_named(tmp_path):
    requests, done = Counter(), threading.Event()

    class Hub(BaseHTTPRequestHandler):
        """A model's name says how to answer."""

        def do_HEAD(self):
            owner, name = self.path.removeprefix("/api/models").split("/")[1:3]
            requests[f"{owner}/{name}"] += 1
            if name == "silent":
                done.wait()
                return
            if name == "api" and not self.path.startswith("/api"):  # only its API is busy
                self.send_response(200)
                self.send_header("X-Repo-Commit", COMMIT)
            else:
                self.send_response(int(name) if name.isdigit() else 429)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    cached = ["cached/429", "cached/503", "cached/silent", "cached/api"]
    for name in cached:
        folder = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        snapshot = folder / "snapshots" / COMMIT
        tiny.save(snapshot)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(COMMIT)
    names = [*cached, "new/429", "new/503"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
            "PYTHONPATH": str(Path(fstlm.__file__).parent.parent),
        }
        command = [sys.executable, "-c", SCRIPT, *names]
        try:
            output = subprocess.check_output(command, env=os.environ | variables, timeout=120)
        finally:
            done.set()
            hub.shutdown()
    found = json.loads(output)
    assert [found[name] for name in cached] == pytest.approx(
        [fstlm.load(snapshot).logprob("ab")] * 4
    )
    assert "rate limit" in found["new/429"]
    assert "busy or down (HTTP 503)" in found["new/503"]
    assert [requests[name] for name in names] == [1] * len(names)
