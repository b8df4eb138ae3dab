import type { ChecksummedTable } from "../../../../src/service/store/checksum.ts";

/** The registry's own tables. Migration n takes them from format n - 1 to n. Once released, one is never edited. */
export const MIGRATIONS: readonly (readonly string[])[] = [
  [
    // `revision` is the event count at the last record change. `hashes` are the tree nodes that the event completes.
    `CREATE TABLE pregen_events (
      idx INTEGER PRIMARY KEY,
      revision INTEGER NOT NULL,
      time_ms INTEGER NOT NULL,
      decision_id TEXT,
      subject_id TEXT,
      hashes BLOB NOT NULL,
      event_hash TEXT NOT NULL,
      event TEXT NOT NULL,
      decision TEXT,
      checksum INTEGER NOT NULL
    )`,
    "CREATE INDEX pregen_events_by_decision ON pregen_events (decision_id)",
    // Random index writes would cost most of the decision throughput. This table is therefore filled at anchoring, and
    // is ordered by subject only within one partition of the chain (`stretch`), which spans few pages.
    "CREATE TABLE pregen_usage (stretch INTEGER NOT NULL, subject_id TEXT NOT NULL, idx INTEGER NOT NULL, PRIMARY KEY (stretch, subject_id, idx))",
    "CREATE TABLE pregen_anchors (size INTEGER PRIMARY KEY, log_index INTEGER NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE pregen_records (kind TEXT NOT NULL, id TEXT NOT NULL, parent TEXT, body TEXT NOT NULL, checksum INTEGER NOT NULL, PRIMARY KEY (kind, id))",
    "CREATE INDEX pregen_records_by_parent ON pregen_records (kind, parent, id) WHERE parent IS NOT NULL",
  ],
];

export const CHECKSUMMED_TABLES: readonly ChecksummedTable[] = [
  { name: "pregen_events", key: ["idx"] },
  { name: "pregen_anchors", key: ["size"] },
  { name: "pregen_records", key: ["kind", "id"] },
];
