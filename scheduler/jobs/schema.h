// The tables of jobs.sqlite, and the steps from each earlier schema version.
#pragma once

#include <array>

namespace lorafleet::scheduler {

// Step i leads from version i to i + 1. Times are Unix seconds, and 0 is never.
inline constexpr std::array<const char*, 1> kJobSchemaSteps = {R"(
  CREATE TABLE files (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    -- 'uploading', 'ready', 'deleted', then 'gone' once its content is. The row stays, since a client may page
    -- on from a file that it has just deleted.
    state TEXT NOT NULL,
    purpose TEXT NOT NULL,
    name TEXT NOT NULL DEFAULT '',
    bytes INTEGER NOT NULL DEFAULT 0,
    created_s INTEGER NOT NULL DEFAULT 0,
    expires_s INTEGER NOT NULL DEFAULT 0);
  CREATE INDEX files_by_tenant ON files (tenant, number);
  CREATE INDEX files_by_state ON files (state, expires_s);

  -- These two index an input file, whose bytes lie beside the database.
  CREATE TABLE choices (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (file, text));
  CREATE INDEX choices_by_file ON choices (file, id);
  CREATE TABLE lines (
    file INTEGER NOT NULL,
    number INTEGER NOT NULL,
    start INTEGER NOT NULL,
    length INTEGER NOT NULL,
    custom_id TEXT NOT NULL,
    choice INTEGER NOT NULL,
    PRIMARY KEY (file, number)) WITHOUT ROWID;
  CREATE INDEX lines_by_custom_id ON lines (file, custom_id, number);

  CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    status INTEGER NOT NULL,       -- A messages::jobs::Status.
    file INTEGER NOT NULL,
    endpoint TEXT NOT NULL,
    window_s INTEGER NOT NULL,
    window_text TEXT NOT NULL,
    output_lifetime_s INTEGER NOT NULL,
    created_s INTEGER NOT NULL,
    stopped_s INTEGER NOT NULL DEFAULT 0,
    ended_s INTEGER NOT NULL DEFAULT 0,
    total INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    prompt_tokens INTEGER NOT NULL DEFAULT 0,
    cached_tokens INTEGER NOT NULL DEFAULT 0,
    completion_tokens INTEGER NOT NULL DEFAULT 0,
    output_file TEXT NOT NULL,     -- These two ids are in `files` once the job has ended, if they have content.
    error_file TEXT NOT NULL,
    metadata TEXT NOT NULL);
  CREATE INDEX jobs_by_tenant ON jobs (tenant, number);
  CREATE INDEX jobs_by_status ON jobs (status, file);
  CREATE TABLE faults (
    job INTEGER NOT NULL,
    line INTEGER NOT NULL,
    code TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (job, line)) WITHOUT ROWID;

  -- These three have rows only for jobs that have not ended.
  CREATE TABLE pins (
    job INTEGER NOT NULL,
    choice INTEGER NOT NULL,
    pin BLOB NOT NULL,             -- A Pin of messages/jobs.capnp.
    PRIMARY KEY (job, choice)) WITHOUT ROWID;
  CREATE TABLE pinned_digests (
    job INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (job, digest)) WITHOUT ROWID;
  -- The lines without a result, in the order that they run in.
  CREATE TABLE pending (
    job INTEGER NOT NULL,
    choice INTEGER NOT NULL,
    line INTEGER NOT NULL,
    PRIMARY KEY (job, choice, line)) WITHOUT ROWID;

  -- The content of output and error files, so that a result and the end of its line's wait commit together.
  CREATE TABLE results (
    file TEXT NOT NULL,
    position INTEGER NOT NULL,     -- The line's number times 2^20, plus that of the piece.
    text BLOB NOT NULL,
    PRIMARY KEY (file, position));
)"};

}  // namespace lorafleet::scheduler
