"""A webhook's receiver on a free port of this machine."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0-a-throwaway-secret"
HANG_UP, HANG = "hangs up", "never answers"


class Receiver(ThreadingHTTPServer):
    """Gives the `replies` in turn, each a status or one with headers, and then the `usual`."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.replies, self.usual = [], 200
        self.posts, self.taken = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def told(self):
        return [f"{each['id']} {each['state']}" for each in self.taken]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = server.replies.pop(0) if server.replies else server.usual
        if reply == 200:
            server.taken.append(body)
        server.posts.append((time.monotonic(), self.path, self.headers, body))
        if reply == HANG:
            server.closing.wait()
        elif reply != HANG_UP:
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *_):
        pass
