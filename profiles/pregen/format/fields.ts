import * as v from "valibot";
import { createTransform } from "../../../src/util/schemas.ts";
import { parseVerifyingKey } from "./keys.ts";
import { includesTerm, MODALITIES } from "./term-matching.ts";

/** An id appears in headers and paths, and composite keys join two ids with a space. */
export const idSchema = v.pipe(
  v.string(),
  v.regex(/^[A-Za-z0-9][\w.@-]{0,99}$/, "expected a letter or digit, then up to 99 of those or . _ @ -"),
);
export const createTextSchema = (maxLength: number): v.GenericSchema<string> =>
  v.pipe(v.string(), v.maxLength(maxLength));
export const shortTextSchema = v.pipe(createTextSchema(200), v.regex(/\S/, "expected a word"));
export const shortTextListSchema = v.pipe(v.array(shortTextSchema), v.maxLength(256));

/** A misspelled term would match no request, so an opt-out or a revocation would have no effect. */
export function createTermSchema(known: readonly string[]): v.GenericSchema<string> {
  return v.pipe(
    shortTextSchema,
    v.check((it) => includesTerm(known, it), `expected one of ${known.join(", ")}`),
  );
}
export const modalitySchema = createTermSchema(MODALITIES);

/** Rejects a key of small order, since anyone can sign under it. */
export const publicKeySchema = v.pipe(
  v.string(),
  createTransform((hex) => parseVerifyingKey(hex).hex),
);

export const emptyBodySchema = v.strictObject({});
