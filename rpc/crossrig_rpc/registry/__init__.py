"""Where the agents of a large lab are, kept in etcd. It has no say in leases."""
