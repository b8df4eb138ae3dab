import { type BulkReader, parseBulkCommits, parseBulkStatements } from "../../core/scitt/bulk.ts";
import { limitByByteSize } from "../log/reader.ts";
import { type Database, selectRows } from "./database.ts";
import { ENTRY_LENGTH_SQL } from "./entry-filter.ts";
import { SELECT_COMMITS } from "./sql-store.ts";

/**
 * Creates the reader behind the bulk routes.
 * @param database The log's database.
 * @returns A reader whose methods throw `malformed` if a stored row is invalid.
 */
export function createSqlBulkReader(database: Database): BulkReader {
  return {
    async readStatements({ start, end }) {
      const lengths = await selectRows(
        database,
        `SELECT idx, ${ENTRY_LENGTH_SQL} FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx`,
        start,
        end,
      );
      const summaries = lengths.map(([index, length]) => ({ index: index as number, length: length as number }));
      // Stop at the first gap, so that a missing row cannot shift a statement to another index.
      const rowCount = limitByByteSize(summaries.filter(({ index }, i) => index === start + i)).length;
      const sql = "SELECT statement, side_data FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx";
      return parseBulkStatements(
        await selectRows(database, sql, start, start + rowCount),
        `the table of entries from entry ${start}`,
      );
    },

    async readCommits({ start, end }) {
      const sql = `${SELECT_COMMITS} WHERE first >= ? AND first < ? ORDER BY first`;
      return parseBulkCommits(await selectRows(database, sql, start, end), `the table of commits from entry ${start}`);
    },
  };
}

/** Returns the largest log size that any table implies. The tables disagree only in a corrupt database. */
export async function readLogSize(database: Database): Promise<number> {
  // One query, so that every table is read at the same commit.
  const [sizes = []] = await selectRows(
    database,
    `SELECT (SELECT MAX(idx) + 1 FROM entries), (SELECT MAX(idx) + 1 FROM policy_changes),
            (SELECT MAX(first) + 1 FROM commits)`,
  );
  return Math.max(...sizes.map(Number));
}
