"""A receiver for a webhook. It checks each signature, drops repeats, and prints the rest.

echo "whsec_$(openssl rand -base64 32)" > pager.secret
python examples/webhooks/receiver.py --secret-file pager.secret --port 8480 &
hasched webhook add pager http://127.0.0.1:8480/ --secret-file pager.secret
hasched run -- false
"""

import argparse
import base64
import hmac
import json
import sqlite3
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

MAX_AGE_S = 300
MAX_BODY_BYTES = 64 * 1024


class Receiver(BaseHTTPRequestHandler):
    timeout = 5
    key: bytes
    seen: sqlite3.Connection

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        body = self.rfile.read(min(int(length), MAX_BODY_BYTES) if length.isdecimal() else 0)
        is_genuine = self.is_genuine(body)
        if is_genuine:
            self.handle_once(json.loads(body))
        # Answer only now. If this program dies before, hasched sends the message again.
        self.send_response(204 if is_genuine else 401)
        self.end_headers()

    def is_genuine(self, body: bytes) -> bool:
        sent_at = self.headers.get("webhook-timestamp", "")
        if not sent_at.isdecimal() or abs(int(time.time()) - int(sent_at)) > MAX_AGE_S:
            return False
        signed = f"{self.headers.get('webhook-id')}.{sent_at}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(self.key, signed, "sha256"))
        return hmac.compare_digest(expected, self.headers.get("webhook-signature", "").encode())

    def handle_once(self, message: dict[str, str]) -> None:
        with self.seen:  # a transaction, so an ID counts as seen only if the work succeeds
            insert = "INSERT OR IGNORE INTO seen VALUES (?)"
            if self.seen.execute(insert, [message["message_id"]]).rowcount:
                print(message["message_id"], message["kind"], message["summary"], flush=True)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Logs nothing, since the path may be a secret."""


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the events that a webhook gets.")
    parser.add_argument("--secret-file", type=Path, required=True)
    parser.add_argument("--port", type=int, default=8480)
    parser.add_argument("--seen", default=":memory:", help="a file that keeps IDs over a restart")
    arguments = parser.parse_args()
    secret = arguments.secret_file.read_text().strip()
    Receiver.key = base64.b64decode(secret.removeprefix("whsec_"))
    Receiver.seen = sqlite3.connect(arguments.seen)
    Receiver.seen.execute("CREATE TABLE IF NOT EXISTS seen (id TEXT PRIMARY KEY)")
    server = HTTPServer(("127.0.0.1", arguments.port), Receiver)
    print(f"listening on http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
