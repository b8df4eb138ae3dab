// Schema validation, and the schemas that JSON and CBOR documents share.

import * as v from "valibot";
import { BeforehandError, type ErrorCode, toBeforehandError } from "./errors.ts";
import { escapeControlCharacters } from "./text.ts";

export function isUint(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

export const uintSchema: v.GenericSchema<number> = v.custom<number>(isUint, "expected an unsigned integer");

export const SHA_256_HEX: RegExp = /^[0-9a-f]{64}$/;
export const hexDigestSchema: v.GenericSchema<string> = v.pipe(
  v.string(),
  v.regex(SHA_256_HEX, "expected 64 lowercase hex digits"),
);

/**
 * Adapts `read` to a valibot transform. A `BeforehandError` becomes an issue, so that the final error names the
 * document.
 */
export function createTransform<Input, Output>(read: (input: Input) => Output): v.RawTransformAction<Input, Output> {
  return v.rawTransform(({ dataset, addIssue, NEVER }) => {
    try {
      return read(dataset.value);
    } catch (error) {
      addIssue({ message: toBeforehandError(error).message });
      return NEVER;
    }
  });
}

/** Parses `value` with `schema`. Throws an error with `code`, in which `description` names the value. */
export function parseWithSchema<T>(
  value: unknown,
  schema: v.GenericSchema<unknown, T>,
  description: string,
  code: ErrorCode,
): T {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const path = v.getDotPath(issue);
  const cause = `${path ? `${path}: ` : ""}${describeIssue(issue)}`;
  throw new BeforehandError(code, `${description} is not valid (${escapeControlCharacters(cause.slice(0, 200))})`);
}

/** Replaces valibot's messages for unknown and missing members, such as "Expected never". */
function describeIssue({ message, expected }: v.BaseIssue<unknown>): string {
  if (!message.startsWith("Invalid key: ")) return message;
  return expected === "never" ? "there is no such member" : "it is missing";
}

export function parseJson<T>(
  bytes: Uint8Array,
  schema: v.GenericSchema<unknown, T>,
  description: string,
  code: ErrorCode,
): T {
  let value: unknown;
  try {
    value = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    // The parser's own message quotes the input, which may be a private key.
    throw new BeforehandError(code, `${description} is not JSON in UTF-8`);
  }
  return parseWithSchema(value, schema, description, code);
}
