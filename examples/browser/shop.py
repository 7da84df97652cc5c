"""The site that the policy uses. It runs in the sandbox, and notes the last order in a file."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = """<!doctype html>
<style>
  body {{ margin: 0; font: 28px sans-serif; text-align: center }}
  button {{ position: absolute; top: 160px; width: 240px; height: 160px; font: inherit }}
</style>
<p>{heading}</p>
<form method="post">
  <button name="item" value="tea" style="left: 40px; background: lightgreen">Tea</button>
  <button name="item" value="coffee" style="left: 360px; background: tan">Coffee</button>
</form>
"""
ORDERS = {b"item=tea": "tea", b"item=coffee": "coffee"}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.show("What would you like?")

    def do_POST(self):
        item = ORDERS[self.rfile.read(int(self.headers["Content-Length"]))]
        Path("/tmp/order").write_text(item)
        self.show(f"You ordered {item}.")

    def show(self, heading):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE.format(heading=heading).encode())


ThreadingHTTPServer(("127.0.0.1", 8000), Shop).serve_forever()
