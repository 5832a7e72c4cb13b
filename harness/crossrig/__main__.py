"""Where the `crossrig` command starts and ends."""

import sys

_INTERRUPTED = 130


def main() -> int:
    try:
        status = None
        if sys.argv[1:2] == ["exec"] and sys.platform == "linux":
            from crossrig.core import exec_client

            status = exec_client.hand_over(sys.argv[1:])
        if status is None:
            from crossrig import cli

            status = cli.main()
    except KeyboardInterrupt:
        print("crossrig: interrupted", file=sys.stderr)
        return _INTERRUPTED
    if status < 0:
        _die_by(-status)
    return status


def _die_by(number: int) -> None:
    """For `exec`: CTest tells a crash from a failure, and WILL_FAIL makes a pass of a status."""
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.raise_signal(signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main())
