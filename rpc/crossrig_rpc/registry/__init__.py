"""Where the agents of a large lab are, kept in etcd. Leases do not depend on it."""
