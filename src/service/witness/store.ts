import { Conflict, type Database, selectRows } from "../store/database.ts";
import type { WitnessStore } from "./witness.ts";

/** The schema of the witness's own database. */
export const WITNESS_MIGRATIONS: readonly (readonly string[])[] = [
  [
    "CREATE TABLE heads (origin TEXT PRIMARY KEY, size INTEGER NOT NULL, note TEXT NOT NULL)",
    `CREATE TABLE refusals (
      origin TEXT NOT NULL,
      size INTEGER NOT NULL,
      root BLOB NOT NULL,
      conclusive INTEGER NOT NULL,
      held TEXT NOT NULL,
      request TEXT NOT NULL,
      PRIMARY KEY (origin, conclusive, size, root)
    )`,
  ],
];

/**
 * The limit on stored rejections per log and per value of `conclusive`, so that invalid proofs, which anyone can send,
 * cannot displace a proved fork.
 */
const MAX_REJECTIONS = 100;
const CONFLICT_MESSAGE = "a concurrent request has advanced this log's checkpoint";

export function createSqlWitnessStore(database: Database): WitnessStore {
  return {
    async getLatestNote(origin) {
      const [row] = await selectRows<[string]>(database, "SELECT note FROM heads WHERE origin = ?", origin);
      return row?.[0];
    },

    async advanceCheckpoint(oldSize, { origin, size }, note) {
      const sql = `INSERT INTO heads (origin, size, note) VALUES (?, ?, ?)
        ON CONFLICT (origin) DO UPDATE SET size = excluded.size, note = excluded.note WHERE heads.size = ?`;
      try {
        await database.write([{ sql, rows: [[origin, size, note, oldSize]], orFail: CONFLICT_MESSAGE }]);
        return true;
      } catch (error) {
        if (error instanceof Conflict) return false;
        throw error;
      }
    },

    saveRejection({ size, root }, { origin, conclusive, held: storedNote, request }) {
      const sql = `INSERT INTO refusals (origin, conclusive, size, root, held, request) SELECT ?, ?, ?, ?, ?, ?
        WHERE (SELECT COUNT(*) FROM refusals WHERE origin = ? AND conclusive = ?) < ${MAX_REJECTIONS}
        ON CONFLICT DO NOTHING`;
      const groupKey = [origin, Number(conclusive)];
      return database.write([{ sql, rows: [[...groupKey, size, root, storedNote, request, ...groupKey]] }]);
    },

    async listRejections() {
      const sql = "SELECT origin, conclusive, held, request FROM refusals ORDER BY origin, conclusive DESC, size";
      const rows = await selectRows<[string, number, string, string]>(database, sql);
      return rows.map(([origin, conclusive, storedNote, request]) => ({
        origin,
        conclusive: conclusive === 1,
        held: storedNote,
        request,
      }));
    },
  };
}

/** Whether the witness has cosigned any checkpoint. Rejects if `database` lacks the witness's tables. */
export async function hasCosigned(database: Database): Promise<boolean> {
  return (await selectRows(database, "SELECT 1 FROM heads LIMIT 1")).length > 0;
}
