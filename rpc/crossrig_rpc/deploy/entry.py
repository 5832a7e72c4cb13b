"""The bundle's `__main__`. An old Python must be able to parse it, to say that it is too old."""

import os
import sys

if __name__ == "__main__":
    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        sys.exit("crossrig's agent needs Python 3.11 or later. `crossrig deploy` can bring one.")
    from crossrig_devices.host import exit_unless_linux

    exit_unless_linux()
    # A .pth file on the device may have imported its own, and a setting may ask for its C parts.
    sys.modules.pop("google", None)
    os.environ.pop("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", None)
    if sys.argv[1:2] == ["--supervise"]:
        from crossrig_rpc.deploy import supervisor

        sys.exit(supervisor.main(sys.argv[2:]))
    from crossrig_rpc.agent.main import main

    sys.exit(main())
