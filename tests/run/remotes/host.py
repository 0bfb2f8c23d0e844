"""Serves the repositories in a directory on loopback, to the user `me` only, and prints the port.

  host.py DIR http      git http-backend behind basic authentication. Below /v0/ it speaks only git's
                        old protocol, and below /dumb/ it serves plain files.
  host.py DIR COMMAND   starts COMMAND for each connection, as inetd does

It notes each HTTP request and the size of its answer in DIR/requests, and ends with its input.
"""
import base64, http.server, os, socketserver, subprocess, sys, threading

root, *command = sys.argv[1:]
LOGIN = "Basic " + base64.b64encode(b"me:open-sesame").decode()


class Inetd(socketserver.BaseRequestHandler):
    def handle(self):
        subprocess.run(command, stdin=self.request, stdout=self.request)


class Http(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_known = self.headers.get("Authorization") == LOGIN
        head, content = self.backend(body) if is_known else ("Status: 401\r\nWWW-Authenticate: Basic", b"")
        headers = dict(line.split(": ", 1) for line in head.split("\r\n"))
        with open(f"{root}/requests", "a") as log:
            print("known" if is_known else "stranger", self.path, len(content), file=log)
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def backend(self, body):
        path, _, query = self.path.partition("?")
        env = dict(os.environ, GIT_PROJECT_ROOT=root, GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="me")
        env.update(
            REQUEST_METHOD=self.command,
            PATH_INFO=path.removeprefix("/v0").removeprefix("/dumb"),
            QUERY_STRING="" if path.startswith("/dumb/") else query,
            CONTENT_TYPE=self.headers.get("Content-Type", ""),
            HTTP_CONTENT_ENCODING=self.headers.get("Content-Encoding", ""),
            GIT_PROTOCOL="" if path.startswith("/v0/") else self.headers.get("Git-Protocol", ""),
        )
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = answer.stdout.partition(b"\r\n\r\n")
        return head.decode(), content

    def log_message(self, *_):
        pass


server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Http if command == ["http"] else Inetd)
server.daemon_threads = True
print(server.server_address[1], flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
