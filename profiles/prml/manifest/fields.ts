import { formatRfc3339 } from "../../../src/util/text.ts";
import { parseDateTime } from "../../../src/util/time.ts";
import { suggestNumberFix } from "./numbers.ts";
import type { Fault } from "./problems.ts";
import { quoteTruncated, truncateText } from "./quoting.ts";
import { serializeScalar } from "./scalar-format.ts";
import { isCollection, type Value } from "./value.ts";

export const COMPARATORS = [">=", ">", "==", "<=", "<"] as const;
export type Comparator = (typeof COMPARATORS)[number];

/** The validation rule for one field. */
export interface Rule {
  /** Completes the sentence "it must be …". */
  readonly expected: string;
  readonly check: (value: Value) => Fault | undefined;
  readonly optional?: boolean;
  /** The rules for a mapping's own fields. */
  readonly fields?: ReadonlyMap<string, Rule>;
  /** Whether a mapping may contain keys that `fields` does not list. */
  readonly open?: boolean;
}

/** The only format of `created_at` that a new revision may have (PRML §1). */
export const CREATED_AT_FORMAT: RegExp = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$/;

const MAX_SEED: bigint = 2n ** 64n - 1n;

export function describeValue(value: Value): string {
  if (value === null) return "empty";
  if (isCollection(value)) return Array.isArray(value) ? "a sequence" : "a mapping";
  if (typeof value === "string") return value === "" ? "an empty string" : `the string ${quoteTruncated(value)}`;
  return `the ${typeof value === "boolean" ? "boolean" : "number"} ${truncateText(serializeScalar(value))}`;
}

function createTypeFault(value: Value, expected: string, suggestion: string | undefined): Fault {
  return { kind: "wrong-type", message: `is ${describeValue(value)}, but must be ${expected}`, suggestion };
}

function createValueFault(actual: string, expected: string, suggestion?: string): Fault {
  return { kind: "bad-value", message: `is ${actual}, but must be ${expected}`, suggestion };
}

function createStringRule(expected: string, accepts: (text: string) => boolean, suggestion?: string): Rule {
  const check = (value: Value): Fault | undefined => {
    if (typeof value === "string")
      return accepts(value) ? undefined : createValueFault(quoteTruncated(value), expected, suggestion);
    if (value === null) return createTypeFault(value, expected, suggestion ?? "set a value");
    return createTypeFault(value, expected, suggestion ?? (isCollection(value) ? undefined : "put it in quotes"));
  };
  return { expected, check };
}

function createPatternRule(pattern: RegExp, expected: string, suggestion: string): Rule {
  return createStringRule(expected, (text: string): boolean => pattern.test(text), suggestion);
}

function createEnumRule(choices: readonly string[]): Rule {
  const expected = `one of ${choices.map((choice: string): string => `'${choice}'`).join(", ")}`;
  return createStringRule(expected, (text: string): boolean => choices.includes(text));
}

/** Lengths are in code points (PRML §2). The UTF-16 length is an upper bound, so it is checked first. */
function createLengthRule(minLength: number, maxLength: number): Rule {
  const accepts = (text: string): boolean =>
    text.length >= minLength && (text.length <= maxLength || [...text].length <= maxLength);
  return createStringRule(
    `a string of ${minLength === 0 ? "at most" : `${minLength} to`} ${maxLength} characters`,
    accepts,
  );
}

function createMappingRule(fields: Record<string, Rule>, { open }: { open: boolean }): Rule {
  const required = Object.keys(fields).filter((key: string): boolean => !fields[key]?.optional);
  const expected = required.length === 0 ? "a mapping" : `a mapping with ${required.join(", ")}`;
  const check = (value: Value): Fault | undefined =>
    value instanceof Map ? undefined : createTypeFault(value, expected, "write its fields as key: value");
  return { expected, check, fields: new Map(Object.entries(fields)), open };
}

function createOptionalRule(rule: Rule): Rule {
  const check = (value: Value): Fault | undefined =>
    value === null ? createTypeFault(value, rule.expected, "set a value or omit it") : rule.check(value);
  return { ...rule, check, optional: true };
}

const thresholdRule: Rule = {
  expected: "a number",
  check(value: Value): Fault | undefined {
    if (typeof value === "number") return undefined;
    if (typeof value === "bigint") {
      return Number.isFinite(Number(value))
        ? undefined
        : { kind: "non-finite", message: "is too large for a binary64" };
    }
    const suggestion = typeof value === "string" ? suggestNumberFix(value) : undefined;
    return createTypeFault(value, thresholdRule.expected, suggestion ?? "write it like 0.85");
  },
};

const seedRule: Rule = {
  expected: "an integer from 0 to 2^64-1",
  check(value: Value): Fault | undefined {
    // Producers write null for a run that has no seed (PRML §2).
    if (value === null) return undefined;
    if (typeof value !== "bigint")
      return createTypeFault(value, seedRule.expected, "write it in digits alone, without quotes");
    return value >= 0n && value <= MAX_SEED
      ? undefined
      : createValueFault(truncateText(serializeScalar(value)), seedRule.expected);
  },
};

const dateTimeRule: Rule = createStringRule(
  "an RFC 3339 date and time that exists",
  (text: string): boolean => parseDateTime(text) !== undefined,
  "write it like '2026-05-01T12:00:00Z'",
);

const newRevisionDateTimeRule: Rule = {
  expected: "a time like '2026-05-01T12:00:00Z'",
  check(value: Value): Fault | undefined {
    const instant = typeof value === "string" ? parseDateTime(value) : undefined;
    if (typeof value !== "string" || instant === undefined) return dateTimeRule.check(value);
    if (CREATED_AT_FORMAT.test(value)) return undefined;
    const suggestion = `write '${formatRfc3339(new Date(instant))}'`;
    return createValueFault(quoteTruncated(value), "in UTC and whole seconds in a new manifest", suggestion);
  },
};

const UUID_V7 = /^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/i;
const identifierRule: Rule = createStringRule("a non-empty string", (text: string): boolean => text !== "");
const optionalStringRule: Rule = createOptionalRule(createStringRule("a string", (): boolean => true));
const freeFormRule: Rule = createOptionalRule(createMappingRule({}, { open: true }));

/** The table of PRML §1. */
const FIELDS: Record<string, Rule> = {
  version: createEnumRule(["prml/0.1", "prml/0.2"]),
  claim_id: createPatternRule(UUID_V7, "a UUIDv7", "generate a new UUIDv7"),
  created_at: dateTimeRule,
  metric: createLengthRule(1, 256),
  comparator: createEnumRule(COMPARATORS),
  threshold: thresholdRule,
  dataset: createMappingRule(
    {
      id: identifierRule,
      hash: createPatternRule(
        /^[0-9a-f]{64}$/,
        "64 lowercase hex digits",
        "use the dataset's SHA-256, as sha256sum prints it",
      ),
      uri: optionalStringRule,
    },
    { open: false },
  ),
  seed: seedRule,
  producer: createMappingRule({ id: identifierRule, signature: optionalStringRule }, { open: false }),
  metric_args: freeFormRule,
  model: createOptionalRule(
    createMappingRule({ id: optionalStringRule, hash: optionalStringRule, uri: optionalStringRule }, { open: true }),
  ),
  code: freeFormRule,
  compute_envelope: freeFormRule,
  prior_hash: createOptionalRule(
    createPatternRule(/^[0-9a-f]{64}$/i, "64 hex digits", "use the digest of the manifest being amended"),
  ),
  notes: createOptionalRule(createLengthRule(0, 4096)),
};

export const MANIFEST_RULE: Rule = createMappingRule(FIELDS, { open: false });
export const NEW_REVISION_RULE: Rule = createMappingRule(
  { ...FIELDS, created_at: newRevisionDateTimeRule },
  { open: false },
);
