import { openExistingDatabase } from "../../src/apps/server/database.ts";

/** Calls `callback` with the database of the log that `options` locates, then closes it. */
export async function withDatabase(options, callback) {
  await using database = await openExistingDatabase(options);
  return await callback(database);
}
