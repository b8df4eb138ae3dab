import { resolve } from "node:path";
import { describe, test } from "vitest";

const dataDirectory = process.env.CONFORMANCE_DATA;

/** Declares a suite that reads third-party test data. If CONFORMANCE_DATA is not set it is skipped (fails in CI). */
export function describeConformance(title: string, suite: (resolvePath: (...parts: string[]) => string) => void): void {
  describe(title, () => {
    if (dataDirectory) return suite((...parts) => resolve(dataDirectory, ...parts));
    test("needs CONFORMANCE_DATA", ({ skip }) => {
      if (process.env.CI)
        throw new Error("CONFORMANCE_DATA must name the directory that contains vectors/ and samples/");
      skip("skipped: CONFORMANCE_DATA is not set");
    });
  });
}
