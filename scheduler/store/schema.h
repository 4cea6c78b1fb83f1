// The catalog's tables, and the steps from each earlier schema version.
#pragma once

#include <array>

namespace lorafleet::scheduler {

// Step i leads from version i to i + 1, so a new file takes them all. The empty tenant is the operator, whose
// names everyone shares.
inline constexpr std::array<const char*, 5> kSchemaSteps = {
    R"(
  CREATE TABLE starts (count INTEGER NOT NULL);
  INSERT INTO starts VALUES (0);
  CREATE TABLE adapters (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    digest TEXT NOT NULL,
    path TEXT NOT NULL,
    created_s INTEGER NOT NULL,
    PRIMARY KEY (tenant, name));
)",
    R"(
  CREATE TABLE names (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    active INTEGER NOT NULL,       -- 0 for none, as for the canary.
    canary INTEGER NOT NULL,
    canary_share REAL NOT NULL,
    disabled INTEGER NOT NULL,
    last_issued INTEGER NOT NULL,
    flag_digest TEXT,              -- What --adapter last gave for this name.
    PRIMARY KEY (tenant, name)) WITHOUT ROWID;
  CREATE TABLE versions (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    number INTEGER NOT NULL,
    digest TEXT NOT NULL,
    source TEXT NOT NULL,
    created_s INTEGER NOT NULL,
    PRIMARY KEY (tenant, name, number)) WITHOUT ROWID;
  CREATE INDEX versions_by_digest ON versions (digest);
  -- What checking the files showed; it can be made again from them. A NUL ends each item of a list.
  CREATE TABLE content (
    digest TEXT PRIMARY KEY,
    checked_with TEXT NOT NULL,
    tiles INTEGER NOT NULL,
    max_groups INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    ranks BLOB NOT NULL,
    targets BLOB NOT NULL,
    vocab INTEGER NOT NULL,
    runs_alone TEXT NOT NULL,
    text_files BLOB NOT NULL,
    text_digest TEXT NOT NULL,
    own_tokens INTEGER NOT NULL,
    warnings BLOB NOT NULL);
  INSERT INTO names SELECT tenant, name, version, 0, 0, 0, version, NULL FROM adapters;
  INSERT INTO versions SELECT tenant, name, version, digest, path, created_s FROM adapters;
  DROP TABLE adapters;
)",
    R"(
  ALTER TABLE content ADD COLUMN split_tiles BLOB NOT NULL DEFAULT '';
)",
    // From here on, a deleted name keeps its row in `names`, with no versions.
    R"(
  ALTER TABLE starts ADD COLUMN changes INTEGER NOT NULL DEFAULT 0;  -- See stamp.h.
  CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
  ALTER TABLE versions ADD COLUMN served INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE versions ADD COLUMN replaced INTEGER NOT NULL DEFAULT -1;  -- Unknown: see guess_history().
  ALTER TABLE versions ADD COLUMN remarks BLOB NOT NULL DEFAULT '';  -- Remarks of messages/catalog.capnp, or empty.
  -- `id` counts within a tenant, so that it shows nothing of the others.
  CREATE TABLE change_log (
    position INTEGER PRIMARY KEY,
    id INTEGER NOT NULL,
    time_s INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    made_by TEXT NOT NULL,
    what TEXT NOT NULL,
    UNIQUE (tenant, id));
)",
    R"(
  ALTER TABLE content ADD COLUMN task BLOB NOT NULL DEFAULT '';  -- A StoredTask of messages/catalog.capnp, or empty.
)"};

}  // namespace lorafleet::scheduler
