import type { Store } from "../log/store.ts";
import type { TlogStore } from "../log/tlog.ts";
import { appendChecksum } from "./checksum.ts";
import { type Database, selectRows } from "./database.ts";

/** Returns the queries of the C2SP tiles and cosignatures, over the log's database. */
export function createSqlTlogStore(database: Database, { readStoredHashes }: Store): TlogStore {
  return {
    readStoredHashes,

    async readEntryHashes({ start, end }) {
      const rows = await selectRows(
        database,
        "SELECT entry FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx",
        start,
        end,
      );
      return rows.map(([entry]) => entry as Uint8Array);
    },

    addCosigned: (vkey, { size, note }) =>
      database.write([
        { sql: "INSERT INTO witnesses VALUES (?, ?) ON CONFLICT DO NOTHING", rows: [appendChecksum([vkey])] },
        {
          sql: "INSERT INTO cosigned VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
          rows: [appendChecksum([vkey, size, note])],
        },
      ]),

    async getCosignedSize(vkey) {
      const [row] = await selectRows(database, "SELECT COALESCE(MAX(size), 0) FROM cosigned WHERE vkey = ?", vkey);
      return row?.[0] as number;
    },

    async listCoveringCheckpoints(index) {
      const witnesses = await selectRows(database, "SELECT vkey FROM witnesses ORDER BY vkey");
      const rows = await database.select(
        "SELECT size, note FROM cosigned WHERE vkey = ? AND size > ? ORDER BY size LIMIT 1",
        witnesses.map((witness) => [...witness, index]),
      );
      return rows.flat().map(([size, note]) => ({ size: size as number, note: note as string }));
    },
  };
}
