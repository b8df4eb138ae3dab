import { hash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ERRORS } from "../../src/util/errors.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { MANUAL_PAGES } from "../support/manual.ts";
import { spawnService } from "../support/service.ts";
import { createTestManifest } from "../support/statements.ts";

const reference = readFileSync("docs/interfaces.md", "utf8");

/** Returns the first code block in `language` after `heading`. */
function getCodeBlock(heading, language) {
  const section = reference.slice(reference.indexOf(`\n${heading}`));
  return new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, "ms").exec(section)[1];
}

test("the table of error codes lists every code with its exit code and HTTP status", () => {
  const rows = reference.matchAll(/^\| `([a-z-]+)` +\| (\d+) +\| (\d+) /gm);
  expect(Array.from(rows, ([, code, exit, status]) => `${code} ${exit} ${status}`).sort()).toEqual(
    Object.entries(ERRORS)
      .map(([code, { exit, status }]) => `${code} ${exit} ${status}`)
      .sort(),
  );
});

test("each JSON example has the members that its command prints", async () => {
  const service = await spawnService();
  const workspace = await CliWorkspace.createForEvaluator(service);
  for (const [command, ...args] of [
    [
      "init",
      "other.yaml",
      "--metric",
      "accuracy",
      "--comparator",
      ">=",
      "--threshold",
      "0.5",
      "--dataset",
      MANIFEST_FILE,
    ],
    ["hash", MANIFEST_FILE],
    ["register", MANIFEST_FILE],
    ["verify", MANIFEST_FILE, "--observed", "1"],
    ["history", MANIFEST_FILE],
    ["bundle", MANIFEST_FILE],
    ["seal", "other.yaml"],
    ["sign", "other.yaml"],
    ["submit", "other.yaml.cose"],
    ["audit", service.url],
  ]) {
    const example = JSON.parse(getCodeBlock(`### \`${command}\``, "json"));
    expect(Object.keys(example), command).toEqual(Object.keys(await workspace.runJson(0, command, ...args)));
  }
});

test("the example of canonical bytes has its stated digest", () => {
  expect(reference).toContain(`\`${hash("sha256", getCodeBlock("## Canonical bytes", "yaml"))}\``);
});

test("the documented quoting rules produce the canonical bytes", async () => {
  const rules = getCodeBlock("### Scalars", "regex")
    .trimEnd()
    .split("\n")
    .map((rule) => new RegExp(rule));
  const tokens = [..."019+-.:_ #'?e=<~[xT", "0x", "yes", "Null", ".inf", "2026-05-01", " 1:02:03", "Z"];
  const strings = fc.array(fc.constantFrom(...tokens), { maxLength: 5 }).map((parts) => parts.join(""));
  await fc.assert(
    fc.property(strings, (text) => {
      const expected = rules.some((rule) => rule.test(text)) ? `'${text.replaceAll("'", "''")}'` : text;
      const { canonical } = createTestManifest({ code: { value: text } });
      expect(new TextDecoder().decode(canonical)).toContain(`\n  value: ${expected}\n`);
    }),
    { numRuns: 3000 },
  );
});

test.each(MANUAL_PAGES)("%s names only source paths that exist", (page) => {
  const paths = readFileSync(page, "utf8").match(/(?<=`)(src|profiles|test|scripts)\/[\w./-]*(?=`)/g) ?? [];
  expect(paths.filter((path) => !existsSync(path) && !path.includes("VERSION"))).toEqual([]);
});
