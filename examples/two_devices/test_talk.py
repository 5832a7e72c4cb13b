"""A server on a board, and a big-endian client that must agree with it on the wire."""

from pathlib import Path

import crossrig

HERE = Path(__file__).parent


def test_a_big_endian_client_and_the_server_agree(crossrig_lab):
    with crossrig_lab.lease_many(["board", "powerpc"]) as (board, powerpc):
        server = crossrig.build(HERE / "server.c", target=board.target, program=True)
        client = crossrig.build(HERE / "client.c", target=powerpc.target, program=True)
        # The board's prepare command has put this file there.
        start = board.run(crossrig.OnDevice("sh"), ["-c", "cat ~/counter-service/start"])

        with board.start(server) as process:
            process.write(start.stdout)
            port = int(process.wait_for(r"listening on port (\d+)\n")[1])
            # The emulated client shares this machine's network, so it can use the forwarded port.
            host, port = process.forward(port)

            done = powerpc.run(client, [host, str(port), "1", "256"])
            assert done.stdout.split() == [b"1001", b"1257"]

            process.terminate()
            assert process.wait().returncode == 0
            assert process.folder.read("total.txt") == b"1257\n"
