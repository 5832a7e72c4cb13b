-- Version 1. Never change a migration: add the next one. A new history is made by running them all.
-- Times are seconds since 1970, by the hub's clock.

CREATE TABLE devices (  -- Those that are not retired.
    name TEXT PRIMARY KEY,
    entry TEXT NOT NULL,        -- JSON: its address, target, tags and pool
    description BLOB NOT NULL,  -- The latest Description of agent.proto
    joined REAL NOT NULL,
    seen REAL NOT NULL,
    console BLOB NOT NULL DEFAULT x'',
    console_end INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE agents (  -- One for each start of an agent.
    device TEXT NOT NULL,
    id TEXT NOT NULL,
    sequence INTEGER NOT NULL DEFAULT 0,  -- Of the last event that is stored
    seen REAL NOT NULL,
    PRIMARY KEY (device, id)
);

CREATE TABLE leases (
    device TEXT NOT NULL,
    agent TEXT NOT NULL,
    serial INTEGER NOT NULL,
    holder TEXT NOT NULL,
    user TEXT NOT NULL,
    started REAL NOT NULL,
    ended REAL,
    reason TEXT NOT NULL DEFAULT '',
    failed INTEGER NOT NULL DEFAULT 0,  -- The device or its link failed during it
    lost INTEGER NOT NULL DEFAULT 0     -- Its agent vanished, and has not told how it ended
);
CREATE UNIQUE INDEX leases_by_serial ON leases (device, agent, serial);
CREATE INDEX leases_by_device ON leases (device, started);
CREATE INDEX leases_by_end ON leases (ended, device, started, failed, lost);

CREATE TABLE outages (
    device TEXT NOT NULL,
    kind TEXT NOT NULL,  -- missing, quarantined or drained; or unrecorded, for events that were lost
    started REAL NOT NULL,
    ended REAL,
    reason TEXT NOT NULL
);
CREATE UNIQUE INDEX outages_open ON outages (device, kind) WHERE ended IS NULL;
CREATE INDEX outages_by_device ON outages (device, started);
CREATE INDEX outages_by_end ON outages (ended);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- So that a link to a pruned run never shows another
    time REAL NOT NULL,
    user TEXT NOT NULL,
    verdict TEXT NOT NULL,
    seconds REAL NOT NULL,
    subject TEXT NOT NULL,
    command TEXT NOT NULL,
    revision TEXT NOT NULL
);
CREATE INDEX runs_by_time ON runs (time);

CREATE TABLE run_devices (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    device TEXT NOT NULL,
    passed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (run, device)
) WITHOUT ROWID;
CREATE INDEX run_devices_by_device ON run_devices (device, run);

CREATE TABLE parts (  -- The latest result of each part of a suite on each device.
    key TEXT NOT NULL,  -- Equal for the same cases, run by the same artifact
    device TEXT NOT NULL,
    name TEXT NOT NULL,
    failed INTEGER NOT NULL,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    PRIMARY KEY (key, device)
) WITHOUT ROWID;
CREATE INDEX parts_by_run ON parts (run);
CREATE INDEX parts_failed ON parts (device) WHERE failed;

CREATE TABLE reports (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    format TEXT NOT NULL,
    data BLOB NOT NULL,  -- UTF-8, compressed by zlib
    PRIMARY KEY (run, format)
);
