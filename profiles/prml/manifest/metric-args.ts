// PRML leaves `metric_args` free-form. These rules cover the keys that Beforehand reads, in a new revision only: a
// registered manifest cannot be corrected, and must keep verifying.

import { findClosestWord } from "../../../src/util/text.ts";
import { describeValue } from "./fields.ts";
import { resemblesCommitId, suggestNumberFix } from "./numbers.ts";
import { parsePlainScalar } from "./plain-scalar.ts";
import type { LocatedFault } from "./problems.ts";
import { hasSalt, hasStrongSalt, SALT_KEY, SALT_PATH } from "./salt.ts";
import type { Mapping, Scalar, Value } from "./value.ts";

/** The `metric_args` keys that select one value in each harness's result file. */
export const SELECTORS = {
  inspect: ["inspect_task", "inspect_model", "inspect_scorer", "inspect_reducer"],
  lmEval: ["lm_eval_task", "lm_eval_model", "lm_eval_filter"],
  promptfoo: ["promptfoo_provider", "promptfoo_prompt", "promptfoo_column"],
} as const;

interface ArgumentType {
  /** Completes "it must be …". */
  readonly expected: string;
  readonly accepts: (value: Value) => boolean;
}

const SELECTOR_KEYS: readonly string[] = Object.values(SELECTORS).flat();

const SELECTOR: ArgumentType = {
  expected: "one name",
  accepts: (value) => (typeof value === "string" && value !== "") || typeof value === "bigint",
};

const ARGUMENT_TYPES: ReadonlyMap<string, ArgumentType> = new Map<string, ArgumentType>([
  ...SELECTOR_KEYS.map((key): [string, ArgumentType] => [key, SELECTOR]),
  ["sample_count", { expected: "a positive integer", accepts: (value) => typeof value === "bigint" && value > 0n }],
  [
    "tolerance",
    {
      expected: "a non-negative number",
      accepts: (value) => (typeof value === "number" || typeof value === "bigint") && value >= 0,
    },
  ],
]);

const KNOWN_KEYS: readonly string[] = [...ARGUMENT_TYPES.keys(), SALT_KEY];

/** The message omits the value, which may be a secret that is only malformed. */
const WEAK_SALT: LocatedFault = {
  kind: "bad-value",
  path: SALT_PATH,
  message: "is not 128 random bits in lowercase hex, so it would not hide the criteria",
  suggestion: "seal the manifest again to replace it",
  reason: { kind: "weak-salt" },
};

/** Parses a `metric_args` value given as text. Selectors, commit ids and invalid numbers remain strings. */
export function parseMetricArg(key: string, text: string): Scalar {
  const result = parsePlainScalar(text);
  return result.fault || SELECTOR_KEYS.includes(key) || resemblesCommitId(text) ? text : result.value;
}

/** Returns a fault for each misspelled key and wrongly typed value in the `metric_args` of `fields`. */
export function validateMetricArgs(fields: Mapping): LocatedFault[] {
  const args = fields.get("metric_args");
  if (!(args instanceof Map)) return [];
  const faults = hasSalt({ fields }) && !hasStrongSalt({ fields }) ? [WEAK_SALT] : [];
  for (const [key, value] of args) {
    const path = ["metric_args", key];
    const type = ARGUMENT_TYPES.get(key);
    if (type && !type.accepts(value)) {
      const message = `is ${describeValue(value)}, but must be ${type.expected}`;
      faults.push({
        kind: "wrong-type",
        path,
        message,
        suggestion: typeof value === "string" ? suggestNumberFix(value) : undefined,
      });
    }
    // A key is not a misspelling if the correctly spelled key is also present.
    const intendedKey = findClosestWord(key, KNOWN_KEYS);
    if (intendedKey !== undefined && !args.has(intendedKey)) {
      faults.push({
        kind: "unknown-field",
        path,
        message: "would have no effect",
        suggestion: `did you mean ${intendedKey}?`,
      });
    }
  }
  return faults;
}
