import { findClosestWord } from "../../../src/util/text.ts";
import { MANIFEST_RULE, NEW_REVISION_RULE, type Rule } from "./fields.ts";
import { validateMetricArgs } from "./metric-args.ts";
import { type Fault, type LocatedFault, MAX_PROBLEMS } from "./problems.ts";
import { findTextFault } from "./text.ts";
import { isCollection, MAX_DEPTH, type Mapping, type PathSegment, type Value } from "./value.ts";

export const TOO_DEEP: Fault = {
  kind: "too-deep",
  message: `nests more than ${MAX_DEPTH} deep`,
  suggestion: "flatten it",
};
const NON_FINITE: Fault = { kind: "non-finite", message: "is not a finite number" };
const NESTED_SEQUENCE: Fault = {
  kind: "nested-sequence",
  message: "is a sequence directly inside a sequence",
  suggestion: "wrap it in a mapping, as in {values: [1, 2]}",
};

/** Returns every violation of PRML §1 in `root`. `isNewRevision` adds the rules for a new revision. */
export function validateManifest(root: Value, isNewRevision: boolean): LocatedFault[] {
  const validator = new Validator();
  validator.visit(root, isNewRevision ? NEW_REVISION_RULE : MANIFEST_RULE);
  return isNewRevision && root instanceof Map ? [...validator.faults, ...validateMetricArgs(root)] : validator.faults;
}

class Validator {
  readonly faults: LocatedFault[] = [];
  readonly #path: PathSegment[] = [];

  visit(value: Value, rule: Rule | undefined): void {
    if (isCollection(value) && this.#path.length >= MAX_DEPTH) {
      this.#report(TOO_DEEP);
      return;
    }
    this.#report(findScalarFault(value) ?? rule?.check(value));
    if (value instanceof Map) this.#visitMapping(value, rule);
    else if (Array.isArray(value)) this.#visitSequence(value);
  }

  #visitSequence(items: Value[]): void {
    for (const [index, item] of items.entries()) {
      if (this.faults.length > MAX_PROBLEMS) return;
      this.#path.push(index);
      if (Array.isArray(item)) this.#report(NESTED_SEQUENCE);
      this.visit(item, undefined);
      this.#path.pop();
    }
  }

  #visitMapping(mapping: Mapping, rule: Rule | undefined): void {
    // A misspelled key is one fault, so the intended field is not also reported as missing.
    const misspelled: string[] = [];
    for (const [key, value] of mapping) {
      if (this.faults.length > MAX_PROBLEMS) return;
      this.#path.push(key);
      const field = rule?.fields?.get(key);
      if (field === undefined) this.#report(findKeyFault(key));
      if (field === undefined && rule?.fields !== undefined && !rule.open) {
        const intendedKey = findClosestWord(key, findAbsentKeys(mapping, rule.fields));
        if (intendedKey !== undefined) misspelled.push(intendedKey);
        const suggestion =
          intendedKey === undefined ? "remove it, or move it under metric_args" : `did you mean ${intendedKey}?`;
        this.#report({ kind: "unknown-field", message: "is not a PRML field", suggestion });
      }
      this.visit(value, field);
      this.#path.pop();
    }
    rule?.fields?.forEach(({ optional, expected }: Rule, key: string): void => {
      if (optional || mapping.has(key) || misspelled.includes(key)) return;
      const suggestion = `add it as ${expected}`;
      this.faults.push({ kind: "missing-field", path: [...this.#path, key], message: "is missing", suggestion });
    });
  }

  #report(fault: Fault | undefined): void {
    if (fault !== undefined) this.faults.push({ ...fault, path: [...this.#path] });
  }
}

function findScalarFault(value: Value): Fault | undefined {
  if (typeof value === "string") return findTextFault(value);
  return typeof value === "number" && !Number.isFinite(value) ? NON_FINITE : undefined;
}

function findKeyFault(key: string): Fault | undefined {
  const fault = findTextFault(key);
  return fault && { ...fault, message: `has a key that ${fault.message}` };
}

function findAbsentKeys(mapping: Mapping, fields: ReadonlyMap<string, Rule>): string[] {
  return [...fields.keys()].filter((key: string): boolean => !mapping.has(key));
}
