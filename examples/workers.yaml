# A server with two ports, and workers that start once it is ready and are told where it is.
#
#   hasched apply examples/workers.yaml --wait
#   hasched logs workers
#   hasched status tickets                    # curl HOST:PORT of `admin` lists who got which
name: tickets
kind: service
ports: [api, admin]
command:
  - python3
  - -uc
  - |
    import pathlib, threading
    from http.server import BaseHTTPRequestHandler, HTTPServer

    issued = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.server is api:
                issued.append(f"ticket {len(issued) + 1} for {self.path[1:]}\n")
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(issued[-1:] if self.server is api else issued).encode())

    api = HTTPServer(("$(HASCHED_HOST)", $(PORT_API)), Handler)
    admin = HTTPServer(("$(HASCHED_HOST)", $(PORT_ADMIN)), Handler)
    threading.Thread(target=admin.serve_forever, daemon=True).start()
    pathlib.Path("listening").touch()
    api.serve_forever()
health: {command: test -e listening, interval: 1s}
---
name: workers
kind: batch
instances: 4
parallelism: 2
needs: [tickets]
command:
  - python3
  - -uc
  - |
    import http.client, time
    server = http.client.HTTPConnection("$(HASCHED_SERVICE_TICKETS__API)")
    server.request("GET", "/worker-$(HASCHED_RANK)")
    print(server.getresponse().read().decode(), end="")
    time.sleep(1)
