import sys

from crossrig_devices.host import exit_unless_linux

exit_unless_linux()

from crossrig_rpc.agent.main import main  # noqa: E402  # Windows lacks modules that it imports.

sys.exit(main())
