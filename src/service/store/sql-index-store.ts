import type { Epoch } from "../../core/scitt/index/epoch.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { IndexStore, StoredEpoch } from "../log/index/indexer.ts";
import type { TrieChanges } from "../log/index/trie.ts";
import { appendChecksum } from "./checksum.ts";
import { type Database, type Row, selectRows, type Write } from "./database.ts";
import { createIssuerIndexWrite } from "./entry-filter.ts";

/** How long the pages of a superseded epoch are retained, for proofs that are still being read from them. */
const PAGE_RETENTION_S = 10;

const SELECT_EPOCHS = "SELECT size, root, time_s, top, idx FROM index_epochs";

function parseEpochRow([size, root, time, top, index]: Row): StoredEpoch {
  return { size, root, time, top, index: index ?? undefined } as StoredEpoch;
}

export class SqlIndexStore implements IndexStore {
  readonly #database: Database;

  constructor(database: Database) {
    this.#database = database;
  }

  readonly readPages = async (pages: readonly number[]): Promise<(Uint8Array | undefined)[]> => {
    const results = await this.#database.select(
      "SELECT items FROM index_pages WHERE page = ?",
      pages.map((page) => [page]),
    );
    return results.map(([row]) => row?.[0] as Uint8Array | undefined);
  };

  async getLatestEpoch(registered: boolean): Promise<StoredEpoch | undefined> {
    const [row] = await selectRows(
      this.#database,
      `${SELECT_EPOCHS} ${registered ? "WHERE idx IS NOT NULL" : ""} ORDER BY size DESC LIMIT 1`,
    );
    return row && parseEpochRow(row);
  }

  /** Returns every stored epoch, in order of size. */
  async listEpochs(): Promise<StoredEpoch[]> {
    return (await selectRows(this.#database, `${SELECT_EPOCHS} ORDER BY size`)).map(parseEpochRow);
  }

  /** Returns, for each of `pages`, whether an epoch of at most `size` entries has marked it for deletion. */
  async areObsolete(pages: readonly number[], size: number): Promise<boolean[]> {
    const sql = "SELECT 1 FROM index_litter WHERE page = ? AND size <= ?";
    const results = await this.#database.select(
      sql,
      pages.map((page) => [page, size]),
    );
    return results.map((rows) => rows.length > 0);
  }

  async saveEpoch(
    { size, root, time, top, pages, replaced }: TrieChanges & Epoch,
    previousSize: number,
  ): Promise<boolean> {
    try {
      await this.#database.write([
        {
          sql: "INSERT INTO index_epochs (size, root, time_s, top, checksum) SELECT ?, ?, ?, ?, ? WHERE ? = (SELECT COALESCE(MAX(size), 0) FROM index_epochs)",
          rows: [[...appendChecksum([size, root, time, top]), previousSize]],
          orFail: "another node has built this epoch",
        },
        { sql: "INSERT INTO index_pages VALUES (?, ?, ?)", rows: pages.map(appendChecksum) },
        {
          sql: "INSERT INTO index_litter VALUES (?, ?, ?)",
          rows: replaced.map((page) => appendChecksum([page, size])),
        },
        createIssuerIndexWrite({ start: previousSize, end: size }),
        ...createCleanupWrites(time - PAGE_RETENTION_S, size),
      ]);
      return true;
    } catch (cause) {
      if (((await this.getLatestEpoch(false))?.size ?? 0) > previousSize) return false;
      throw new BeforehandError("storage", "the index could not be written", { cause, retryAfter: 1 });
    }
  }

  async markRegistered(size: number, index: number): Promise<void> {
    await this.#database.write([{ sql: "UPDATE index_epochs SET idx = ? WHERE size = ?", rows: [[index, size]] }]);
  }
}

/**
 * Returns the writes that delete the pages replaced by epochs older than `time`, and all but the last of those epochs.
 */
function createCleanupWrites(time: number, newestSize: number): Write[] {
  const expiredSize = "(SELECT COALESCE(MAX(size), 0) FROM index_epochs WHERE time_s < ? AND size < ?)";
  return [
    `DELETE FROM index_pages WHERE page IN (SELECT page FROM index_litter WHERE size <= ${expiredSize})`,
    `DELETE FROM index_litter WHERE size <= ${expiredSize}`,
    `DELETE FROM index_epochs WHERE size < ${expiredSize}`,
  ].map((sql) => ({ sql, rows: [[time, newestSize]] }));
}
