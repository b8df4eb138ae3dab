import type { Context, Hono } from "hono";
import type { Span } from "../../core/merkle/spans.ts";
import { BULK_WIDTH, type BulkReader, encodeCommits, encodeStatements } from "../../core/scitt/bulk.ts";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Log } from "../log/log.ts";
import { recordReadWork } from "./read-cost.ts";
import { parseEntryIndex } from "./request.ts";
import { createResponse, IMMUTABLE, NO_STORE } from "./response.ts";

/** Adds the routes that auditors, mirrors and monitors read. */
export function addBulkRoutes(app: Hono, log: Log, bulk: BulkReader): void {
  app.get("/head", async () => createResponse(await log.histories.getSignedHead(), MEDIA_TYPE.cose, NO_STORE));

  /** A range is served only once it is entirely in the log, so the response is immutable. */
  async function parseRange(c: Context): Promise<Span> {
    const [start, width] = [parseEntryIndex(c.req.param("start") ?? ""), parseEntryIndex(c.req.param("width") ?? "")];
    if (width < 1 || (start % BULK_WIDTH) + width > BULK_WIDTH) {
      throw new BeforehandError(
        "usage",
        `invalid range (start ${start}, width ${width}): it must have at least one entry and cross no multiple of ${BULK_WIDTH}`,
      );
    }
    const end = start + width;
    if (end > (await log.reader.getHead()).size)
      throw new BeforehandError("not-found", `the log has no entry ${end - 1}`);
    return { start, end };
  }

  app.get("/bulk/statements/:start/:width", async (c) => {
    const range = await parseRange(c);
    const statements = await bulk.readStatements(range);
    if (statements.length === 0) throw new Error(`entry ${range.start} is missing from the store`);
    recordReadWork(c, { row: range.end - range.start });
    return createResponse(encodeStatements(statements), MEDIA_TYPE.cbor, IMMUTABLE);
  });

  app.get("/bulk/commits/:start/:width", async (c) => {
    const commits = await bulk.readCommits(await parseRange(c));
    // Each row is fetched, and then validated.
    recordReadWork(c, { row: 2 * commits.length });
    return createResponse(encodeCommits(commits), MEDIA_TYPE.cbor, IMMUTABLE);
  });
}
