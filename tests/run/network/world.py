"""The servers of a small internet, in a network namespace of the test's own.

Each writes what it is asked to $DIR/seen, and answers with CANARY. They end with standard input.
"""
import base64, hashlib, http.server, os, socket, socketserver, ssl, struct, sys, threading, urllib.request

DIR = os.environ["DIR"]
PUBLIC, PRIVATE = "203.0.113.10", "10.9.0.1"


def note(text):
    with open(f"{DIR}/seen", "a") as seen:
        seen.write(text + "\n")


def join(near, far):
    def pump(source, sink):
        try:
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    threading.Thread(target=pump, args=(near, far), daemon=True).start()
    pump(far, near)


class Web(http.server.SimpleHTTPRequestHandler):
    """Serves $DIR/served, and a WebSocket that says one thing."""

    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments):
        super().__init__(*arguments, directory=f"{DIR}/served")

    def do_GET(self):
        note(f"web {self.headers['Host']} {self.path}")
        if not (key := self.headers["Sec-WebSocket-Key"]):
            return super().do_GET()
        proof = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                         b"Sec-WebSocket-Accept: " + base64.b64encode(proof) + b"\r\n\r\n")
        self.rfile.read1(100)
        self.wfile.write(b"\x81\x06CANARY")
        self.rfile.read()
        self.close_connection = True

    def log_message(self, *_):
        pass


class Proxy(Web):
    """Wants a login, tunnels to port 443 only, and takes every name for the public address."""

    def parse_request(self):
        if not super().parse_request():
            return False
        if self.headers["Proxy-Authorization"] != "Basic " + base64.b64encode(b"me:p@ss").decode():
            return self.send_error(407)
        note(f"proxy {self.command} {self.path}")
        return True

    def do_CONNECT(self):
        if not self.path.endswith(":443"):
            return self.send_error(403)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        join(self.connection, socket.create_connection((PUBLIC, 443)))
        self.close_connection = True

    def do_GET(self):
        self.path = urllib.parse.urlsplit(self.path).path
        super().do_GET()


class Socks(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        name = self.rfile.read(self.rfile.read(5)[4]).decode()
        port = int.from_bytes(self.rfile.read(2), "big")
        note(f"socks {name}:{port}")
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        join(self.connection, socket.create_connection((PUBLIC, port)))


class Echo(socketserver.BaseRequestHandler):
    """Speaks first, repeats what it hears, and notes how much that was."""

    def handle(self):
        self.request.sendall(b"CANARY\n")
        size = 0
        while data := self.request.recv(65536):
            size += len(data)
            self.request.sendall(data)
        note(f"echo {size}")


class Sink(socketserver.StreamRequestHandler):
    def handle(self):
        note(f"sink {len(self.rfile.read())}")


class Datagram(socketserver.BaseRequestHandler):
    def handle(self):
        note("udp")
        self.request[1].sendto(b"CANARY", self.client_address)


class Names(socketserver.BaseRequestHandler):
    """Names with `private` in them are private, those with `unknown` do not exist, and all others are public."""

    def handle(self):
        query, server = self.request
        end = query.index(0, 12)
        name = "".join(chr(byte) if byte > 32 else "." for byte in query[13:end])
        note(f"dns {name}")
        is_answered = query[end + 2] == 1 and "unknown" not in name
        reply = query[:2] + struct.pack(">5H", 0x8180 | 3 * ("unknown" in name), 1, is_answered, 0, 0)
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(PRIVATE if "private" in name else PUBLIC)
        server.sendto(reply + query[12:end + 5] + record * is_answered, self.client_address)


class Tcp(socketserver.ThreadingTCPServer):
    address_family, daemon_threads, request_queue_size = socket.AF_INET6, True, 2048

    def handle_error(self, *_):
        pass


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{DIR}/cert.pem", f"{DIR}/key.pem")
tls.sni_callback = lambda _, name, __: note(f"tls {name}")
handlers = {80: Web, 443: Web, 8080: Web, 3128: Proxy, 1080: Socks, 7000: Echo, 7001: Sink}
servers = {port: Tcp(("::", port), handler) for port, handler in handlers.items()}
servers[443].socket = tls.wrap_socket(servers[443].socket, server_side=True, do_handshake_on_connect=False)
for server in [*servers.values(), socketserver.UDPServer((PUBLIC, 53), Names), socketserver.UDPServer((PUBLIC, 7000), Datagram)]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(os.getpid(), flush=True)
sys.stdin.read()
