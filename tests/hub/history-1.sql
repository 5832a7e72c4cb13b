PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = 1668442471;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE agents (  -- One for each start of an agent.
    device TEXT NOT NULL,
    id TEXT NOT NULL,
    sequence INTEGER NOT NULL DEFAULT 0,  -- Of the last event that is stored
    seen REAL NOT NULL,
    PRIMARY KEY (device, id)
);
INSERT INTO "agents" VALUES('board','first',2,1000000.0);
CREATE TABLE devices (  -- Those that are not retired.
    name TEXT PRIMARY KEY,
    entry TEXT NOT NULL,        -- JSON: its address, target, tags and pool
    description BLOB NOT NULL,  -- The latest Description of agent.proto
    joined REAL NOT NULL,
    seen REAL NOT NULL,
    console BLOB NOT NULL DEFAULT x'',
    console_end INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "devices" VALUES('board','{"name": "board", "address": "", "target": "aarch64", "tags": [], "pool": null, "tls": false}',X'4205666972737448015001',1.0,1.0,X'',0);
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
INSERT INTO "leases" VALUES('board','first',1,'','',10.0,20.0,'',0,0);
CREATE TABLE outages (
    device TEXT NOT NULL,
    kind TEXT NOT NULL,  -- missing, quarantined or drained; or unrecorded, for events that were lost
    started REAL NOT NULL,
    ended REAL,
    reason TEXT NOT NULL
);
INSERT INTO "outages" VALUES('board','missing',30.0,NULL,'its link closed');
CREATE TABLE parts (  -- The latest result of each part of a suite on each device.
    key TEXT NOT NULL,  -- Equal for the same cases, run by the same artifact
    device TEXT NOT NULL,
    name TEXT NOT NULL,
    failed INTEGER NOT NULL,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    PRIMARY KEY (key, device)
) WITHOUT ROWID;
INSERT INTO "parts" VALUES('k','board','p',0,1);
CREATE TABLE reports (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    format TEXT NOT NULL,
    data BLOB NOT NULL,  -- UTF-8, compressed by zlib
    PRIMARY KEY (run, format)
);
INSERT INTO "reports" VALUES(1,'html',X'789CB329B0CBC8040004E401BC');
INSERT INTO "reports" VALUES(1,'json',X'789CABAE0500017500F9');
CREATE TABLE run_devices (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    device TEXT NOT NULL,
    passed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (run, device)
) WITHOUT ROWID;
INSERT INTO "run_devices" VALUES(1,'board',1,0);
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
INSERT INTO "runs" VALUES(1,1000000.0,'ci','pass',1.5,'mine.c','crossrig check','');
CREATE UNIQUE INDEX leases_by_serial ON leases (device, agent, serial);
CREATE INDEX leases_by_device ON leases (device, started);
CREATE INDEX leases_by_end ON leases (ended, device, started, failed, lost);
CREATE UNIQUE INDEX outages_open ON outages (device, kind) WHERE ended IS NULL;
CREATE INDEX outages_by_device ON outages (device, started);
CREATE INDEX outages_by_end ON outages (ended);
CREATE INDEX runs_by_time ON runs (time);
CREATE INDEX run_devices_by_device ON run_devices (device, run);
CREATE INDEX parts_by_run ON parts (run);
CREATE INDEX parts_failed ON parts (device) WHERE failed;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
