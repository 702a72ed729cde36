"""A small service: fairhour submit service.yaml

Each replica listens on the port in MASTER_PORT. `fairhour show gID` lists the replicas' hosts and ports.
"""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        answer = {"replica": int(os.environ["FAIRHOUR_INDEX"]), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def main() -> None:
    with ThreadingHTTPServer((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), Handler) as server:
        # On the signal, take no more requests, and finish those that have begun.
        server.daemon_threads = False
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
        print("listening on port", server.server_port, flush=True)
        server.serve_forever()
    print("stopped")


if __name__ == "__main__":
    main()
