"""Makes a real adb server see an unauthorized, an offline and an old device, which adbd cannot.

It runs in a rig's network namespace, until its input ends.
"""

import socket
import struct
import sys
import threading

HEADER = struct.Struct("<4s5I")


def never_accepts_a_key(connection):
    """Answers each greeting or signature with a new challenge, as a phone does for a new host."""
    with connection.makefile("rb") as packets:
        while header := packets.read(HEADER.size):
            command, kind, _, size, _, _ = HEADER.unpack(header)
            packets.read(size)
            if command == b"CNXN" or (command, kind) == (b"AUTH", 2):
                magic = int.from_bytes(b"AUTH", "little") ^ 0xFFFFFFFF
                connection.sendall(HEADER.pack(b"AUTH", 1, 0, 20, 0, magic) + bytes(20))


def never_answers(connection):
    while connection.recv(4096):
        pass


def has_no_features(connection):
    """Greets as the adbd of Android 5 does, which many Linux boards still ship."""
    connection.recv(4096)
    banner, magic = b"device::\0", int.from_bytes(b"CNXN", "little") ^ 0xFFFFFFFF
    header = HEADER.pack(b"CNXN", 0x01000000, 4096, len(banner), sum(banner), magic)
    connection.sendall(header + banner)
    never_answers(connection)


def serve(port, behaviour):
    with socket.create_server(("127.0.0.1", port)) as listener:
        for _ in range(20):
            with listener.accept()[0] as connection:
                behaviour(connection)


if __name__ == "__main__":
    for phone in ((5602, never_accepts_a_key), (5603, never_answers), (5604, has_no_features)):
        threading.Thread(target=serve, args=phone, daemon=True).start()
    sys.stdin.read()
