from crossrig_rpc import VERSION as VERSION
