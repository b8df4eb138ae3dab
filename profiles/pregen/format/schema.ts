import * as v from "valibot";
import { hexDigestSchema, parseWithSchema } from "../../../src/util/schemas.ts";
import { END_OF_YEAR_9999 } from "../../../src/util/time.ts";
import { isJsonObject, type JsonObject } from "./canonical.ts";

/** Outputs the same object. Valibot's record schemas accept arrays, and drop members such as `__proto__`. */
export const jsonObjectSchema = v.custom<JsonObject>(isJsonObject, "expected an object");
export const integerSchema = v.pipe(v.number(), v.safeInteger());
export const unsignedSchema = v.pipe(integerSchema, v.minValue(0));
/** Limited to the year 9999, which catches a time in milliseconds. */
export const unixSecondsSchema = v.pipe(
  integerSchema,
  v.maxValue(END_OF_YEAR_9999, "expected Unix seconds, not milliseconds"),
);
export const stringListSchema = v.array(v.string());
/** Older clients send "" for an unset member, so empty and absent are equivalent. */
export const optionalTextSchema = v.nullish(v.string(), "");
export const nonEmptyStringSchema = v.pipe(v.string(), v.nonEmpty("expected a string that is not empty"));
export const hashSchema = hexDigestSchema;
/** A hash that a client reports. The error omits the value, which may be the prompt or output itself (§5.2). */
export const reportedHashSchema = v.nullish(
  v.pipe(v.string("expected a string"), v.regex(/^([0-9a-f]{64}|\s*)$/i, "expected a SHA-256 as 64 hex digits")),
  "",
);
export const keyIdSchema = v.pipe(v.string(), v.regex(/^pg-ed25519:[0-9a-f]{32}$/, "expected a key fingerprint"));

/** Also matches the raw text, because a URL parser accepts an empty query, a backslash or a tab. */
export const httpsUrlSchema = v.pipe(
  v.string(),
  v.check(
    (text) => /^https:\/\/[^\s/\\@?#]+(\/[^\s\\?#]*)?$/i.test(text) && URL.canParse(text),
    "expected an https URL with no user, password, query or fragment",
  ),
);

/** Validates `value` and returns the same object, because its signature also covers unknown members. */
export function validateShape<T>(value: unknown, schema: v.GenericSchema<T, unknown>, label: string): T {
  parseWithSchema(value, schema, label, "malformed");
  return value as T;
}
