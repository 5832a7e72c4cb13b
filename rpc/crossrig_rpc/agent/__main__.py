import sys

from crossrig_rpc.agent.main import main

sys.exit(main())
