import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";
import type { Database } from "../store/database.ts";
import { assertNoSigningBlock, setSigningBlock } from "../store/signing-block.ts";

type OpenDatabase = () => Promise<Database & AsyncDisposable>;

/** Each step opens its own connection, since one that stayed open would count as a running node. */
export interface MoveSteps {
  readonly openSource: OpenDatabase;
  readonly openTarget: OpenDatabase;
  /** Runs `copySnapshot` from the source to the target. */
  copy(): Promise<Commit>;
}

const MAX_RETRIES = 10;
const RETRY_INTERVAL_MS = 100;

/** Throws `usage` if a node is connected to `database`. Retries, since this process's connections close asynchronously. */
export async function assertNotServed(database: Database): Promise<void> {
  for (let retryCount = 0; (await database.isOnlyConnection?.()) === false; retryCount++) {
    if (retryCount === MAX_RETRIES)
      throw new BeforehandError("usage", "the log is being served; stop every node first");
    await sleep(RETRY_INTERVAL_MS);
  }
}

/** Moves a stopped log to an empty database, and returns its last commit. At most one of the two can sign at any time. */
export async function moveDatabase({ openSource, openTarget, copy }: MoveSteps): Promise<Commit> {
  {
    await using source = await openSource();
    await assertNoSigningBlock(source);
    await assertNotServed(source);
    await setSigningBlock(source, "moved");
  }
  // A crash from here on leaves the source complete but blocked, and the target unfinished or marked as a backup.
  let head: Commit;
  try {
    {
      // A node may have started just before the block was set.
      await using source = await openSource();
      await assertNotServed(source);
    }
    head = await copy();
  } catch (error) {
    await clearSigningBlock(openSource);
    throw error;
  }
  await clearSigningBlock(openTarget);
  return head;
}

async function clearSigningBlock(openDatabase: OpenDatabase): Promise<void> {
  await using database = await openDatabase();
  await setSigningBlock(database, undefined);
}
