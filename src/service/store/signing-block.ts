import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { type Database, selectRows, type Write } from "./database.ts";

/** The reasons for which a database must not sign, because signing could fork its log. */
const BLOCK_MESSAGES = {
  unfinished: "this log is a copy that was not finished; delete it, and copy again",
  backup: "this log is a backup, and the original may have later entries; it must be restored before it can sign",
  mirror: "this log is a mirror, and the original may have later entries; it must be restored before it can sign",
  moved: "this log has been moved to another store, and is served from there",
} as const;

export type SigningBlock = keyof typeof BLOCK_MESSAGES;

/**
 * Fails its transaction with a `Conflict` if the log has been moved. This stops a node that reconnects after the move.
 */
export const FAIL_IF_MOVED: Write = {
  sql: "INSERT INTO hold SELECT reason FROM hold WHERE reason = 'moved'",
  rows: [[]],
};

export async function getSigningBlock(database: Database): Promise<SigningBlock | undefined> {
  const [row] = await selectRows(database, "SELECT reason FROM hold");
  if (!row || Object.hasOwn(BLOCK_MESSAGES, row[0] as string)) return row?.[0] as SigningBlock | undefined;
  throw new BeforehandError(
    "bad-proof",
    `the database is damaged: its signing block has the unknown reason ${quote(row[0])}`,
  );
}

export async function setSigningBlock(database: Database, block: SigningBlock | undefined): Promise<void> {
  await database.write([
    { sql: "DELETE FROM hold", rows: [[]] },
    { sql: "INSERT INTO hold (reason) VALUES (?)", rows: block ? [[block]] : [] },
  ]);
}

export async function assertNoSigningBlock(database: Database, allowed: readonly SigningBlock[] = []): Promise<void> {
  const block = await getSigningBlock(database);
  if (!block || allowed.includes(block)) return;
  throw new BeforehandError("storage", BLOCK_MESSAGES[block], { reason: { kind: `database-is-${block}` } });
}
