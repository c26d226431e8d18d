"""A minimal RTSP camera on loopback, which plays an MPEG transport stream over and over."""

import contextlib
import itertools
import re
import socketserver
import struct
import threading
import time

_SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\n"
_PACKET_BYTES = 7 * 188


@contextlib.contextmanager
def camera(stream, port=0):
    stop = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while request := b"".join(iter(self.read_line, b"")).decode():
                    body = _SDP * request.startswith("DESCRIBE")
                    sequence = re.search(r"CSeq: \d+", request)[0]
                    self.wfile.write(
                        f"RTSP/1.0 200 OK\r\n{sequence}\r\nSession: 1\r\n"
                        "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                    )
                    if request.startswith("PLAY"):
                        return self.play()

        def read_line(self):
            line = self.rfile.readline()
            return line if line.strip() else b""

        def play(self):
            starts = itertools.cycle(range(0, len(stream), _PACKET_BYTES))
            for count, start in enumerate(starts):
                if stop.wait(0.002):
                    return
                stamp = int(time.monotonic() * 90_000) % 2**32
                packet = struct.pack(">BBHII", 0x80, 33, count % 2**16, stamp, 1)
                packet += stream[start : start + _PACKET_BYTES]
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            stop.set()
            server.shutdown()
