-- Format 2; migrate.rs converts older ones. Bodies are the JSON of the types in stored/. Times are milliseconds since 1970.

-- The live state other than jobs. The account root, its user root and the QOS normal have no rows until they change.
--
--   kind                                                   key
--   group, node, array                                     its id
--   control (a command on many jobs, until it is done)     a number
--   control progress (how far it has come)                 the same
--   account, user, reservation, host                       its name
--   partition, license (what scontrol has set)             its name
--   association                                            ["ACCOUNT","USER"], or ["ACCOUNT","USER","PARTITION"]
--   qos                                                    a number, in order of creation
--   usage                                                  whose it is, as JSON
--   token (one that is spent)                              its id
--   revoked tokens (REST; the second before which)         the uid
--   counters, configured, restore, backup (when taken)     0
--   arch (the cluster's architecture)                      0
--   ledger (what a provider has launched)                  KIND/GROUP
--   configuration (the text of muster.toml)                0
--   replica (a ReplicaState of replication.proto)          0
CREATE TABLE records (
    kind TEXT NOT NULL,
    key NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;

-- What jobs share, stored once: requests, labels, scripts and environments.
CREATE TABLE contents (
    digest BLOB NOT NULL UNIQUE,
    -- The last day on which a job that uses it was stored or went to history, for purging.
    day INTEGER NOT NULL,
    body BLOB NOT NULL
);

-- One row for each attempt of each job.
CREATE TABLE jobs (
    -- The job's id times 2^30, plus the attempt; or for a job from Slurm, plus 2^29 and its ImportRank.
    key INTEGER PRIMARY KEY,
    -- The id of its array or of its first part, and its place there.
    family INTEGER NOT NULL,
    position INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    submitted INTEGER NOT NULL,
    -- The largest integer until it has.
    ended INTEGER NOT NULL,
    -- The controller holds it in memory.
    live INTEGER NOT NULL,
    shape BLOB NOT NULL,
    labels BLOB NOT NULL,
    script BLOB,
    context BLOB,
    status BLOB NOT NULL
);
CREATE INDEX jobs_by_time ON jobs (ended, uid, submitted, family, position);
CREATE INDEX jobs_by_family ON jobs (family, position) WHERE family != key >> 30;
CREATE INDEX jobs_live ON jobs (context) WHERE live;

-- `job` is a key of jobs.
CREATE TABLE steps (
    job INTEGER NOT NULL,
    step INTEGER NOT NULL,
    body BLOB NOT NULL,
    running INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (job, step)
) WITHOUT ROWID;

-- What the jobs in memory still wait for. `job` is an id.
CREATE TABLE conditions (
    job INTEGER NOT NULL,
    -- [WHEN, TARGET]
    condition BLOB NOT NULL,
    -- Its place in the dependency.
    rank INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (job, condition, rank)
) WITHOUT ROWID;

-- The stretches of time in which a node stayed in one condition, and those of reservations for maintenance.
CREATE TABLE periods (
    id INTEGER PRIMARY KEY,
    -- A node's id, or a reservation's name.
    subject NOT NULL,
    started INTEGER NOT NULL,
    -- For a node, the largest integer until it has.
    ended INTEGER NOT NULL,
    -- The node's condition, or the ids of the reservation's nodes.
    body BLOB NOT NULL
);
CREATE INDEX periods_by_subject ON periods (subject);
