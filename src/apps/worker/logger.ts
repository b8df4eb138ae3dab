import { getErrorMessage } from "../../util/errors.ts";
import type { Logger } from "../shared/service.ts";

/** Writes one JSON record per line, for `wrangler tail`. */
export const logger: Logger = {
  debug: () => {},
  info: (fields, msg) => console.info(formatRecord(fields, msg)),
  error: (fields, msg) => console.error(formatRecord(fields, msg)),
};

function formatRecord(fields: object, msg: string): string {
  return JSON.stringify({ ...fields, msg }, (_, value) => (value instanceof Error ? getErrorMessage(value) : value));
}
