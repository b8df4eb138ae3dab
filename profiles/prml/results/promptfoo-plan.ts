// promptfoo records neither the size of a complete run nor most of its --filter options. The configuration in the
// file is the unfiltered one, so the size can be computed from it.

import * as v from "valibot";
import { Count, createStreamingArraySchema, isRecord } from "./json.ts";

const InlineTest = v.object({
  vars: v.nullish(v.record(v.string(), v.union([v.unknown(), v.array(v.unknown())]))),
  options: v.nullish(v.object({ repeat: v.optional(Count), disableVarExpansion: v.optional(v.boolean()) })),
});

/** Null for anything else, such as a `file://` reference. */
const Test = v.fallback(v.nullable(InlineTest), null);
const Tests = v.fallback(v.nullish(v.array(Test), [{}]), [null]);
const Scenario = v.fallback(v.nullable(v.object({ config: Tests, tests: Tests })), null);

/** The members of `config` that the plan depends on, except `tests`, which is streamed. */
export const PlanConfig = v.object({
  defaultTest: v.optional(Test, {}),
  scenarios: v.fallback(v.nullish(v.array(Scenario), []), [null]),
});

type Test = v.InferOutput<typeof Test>;

/** The size of each column of a complete run. Both counts are NaN if they depend on other files. */
export interface Plan {
  /** Tests as written, before lists of values are expanded and scenarios are combined. */
  testCount: number;
  rowCount: number;
}

interface PlanCounter {
  /** A streaming schema for `config.tests`. */
  testsSchema: v.GenericSchema;
  /** Call after `config.tests` has been streamed. */
  getPlan(): Plan;
}

export function createPlanCounter(config: v.InferOutput<typeof PlanConfig>, runRepeat: number): PlanCounter {
  const countRows = (...layers: Test[]): number => countTestRows([config.defaultTest, ...layers], runRepeat);
  let [testCount, rowCount] = [0, 0];
  const addTest = (test: Test, variants: Test[] = [{}]): void => {
    testCount++;
    for (const variant of variants) rowCount += countRows(variant, test);
  };
  for (const scenario of config.scenarios)
    for (const test of scenario?.tests ?? [null]) addTest(test, scenario?.config);

  const Reference = v.pipe(
    v.unknown(),
    v.transform(() => addTest(null)),
  );
  return {
    testsSchema: v.nullish(v.union([createStreamingArraySchema(Test, (test) => addTest(test)), Reference])),
    getPlan() {
      // With no tests at all, promptfoo runs the default test alone.
      if (testCount === 0) addTest({});
      return { testCount: Number.isNaN(rowCount) ? Number.NaN : testCount, rowCount };
    },
  };
}

/** A test runs once for each combination of its variables' values, and again for each repeat. Later layers override. */
function countTestRows(layers: readonly Test[], runRepeat: number): number {
  if (!layers.every(isRecord)) return Number.NaN;
  const vars: Record<string, unknown> = Object.assign({}, ...layers.map((layer) => layer?.vars));
  const options: NonNullable<NonNullable<Test>["options"]> = Object.assign(
    {},
    ...layers.map((layer) => layer?.options),
  );
  const expanded = options.disableVarExpansion ? [] : Object.values(vars);
  return expanded.reduce((rowCount: number, value) => rowCount * countValues(value), options.repeat || runRepeat);
}

function countValues(variable: unknown): number {
  if (Array.isArray(variable)) return typeof variable[0] === "string" ? variable.length : 1;
  const isGlob = typeof variable === "string" && /^file:\/\/.*[*?[{]/.test(variable);
  return isGlob ? Number.NaN : 1;
}
