import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { DocsExampleRunner } from "../support/docs-example-runner.ts";
import { MANUAL_PAGES, parseExamples } from "../support/manual.ts";

vi.stubGlobal("VERSION", "0");
const { program } = await import("../../src/apps/cli/program.ts");

const examples = MANUAL_PAGES.flatMap(parseExamples);
const findFlags = (text) => text.match(/(?<![\w-])--[a-z][a-z\d-]*/g) ?? [];
const listCommandTree = (command) => [command, ...command.commands.flatMap(listCommandTree)];
const listFlags = (...commands) => commands.flatMap(({ options }) => options.map(({ long }) => long));
const findSubcommand = (command, name) => command.commands.find((child) => child.name() === name);

describe("the manual's examples", () => {
  test.each(examples.filter(({ isRunnable }) => isRunnable))("run: $location", async ({ preconditions, commands }) => {
    const runner = await DocsExampleRunner.createWithPreconditions(preconditions);
    for (const command of commands) await runner.runExampleCommand(command);
  });

  test.each(examples.filter(({ isRunnable }) => !isRunnable))(
    "use real commands and options: $location",
    ({ commands }) => {
      for (const line of commands.filter((command) => command.startsWith("beforehand "))) {
        const [firstCommand] = line.split(" | ");
        const path = [program];
        for (const argument of firstCommand.split(" ").slice(1)) {
          if (path.at(-1).commands.length === 0) break;
          path.push(findSubcommand(path.at(-1), argument));
          expect(path.at(-1), line).toBeDefined();
        }
        expect(listFlags(...path), line).toEqual(expect.arrayContaining(findFlags(firstCommand)));
      }
    },
  );
});

describe("the manual", () => {
  const readPage = (page) => readFileSync(page, "utf8");
  const readProse = (page) => readPage(page).replace(/^```.*?^```$/gms, "");
  const findLinks = (page) => Array.from(readProse(page).matchAll(/\]\(([^)]+)\)/g), ([, target]) => target);
  /** Computes heading anchors as GitHub does. */
  const findAnchors = (page) =>
    Array.from(readProse(page).matchAll(/^#+ (.*)$/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

  test.each([...MANUAL_PAGES, "vectors/README.md"])("has no broken link or anchor: %s", (page) => {
    for (const link of findLinks(page).filter((target) => !target.startsWith("https:"))) {
      const [file, anchor] = link.split("#");
      const target = file ? join(dirname(page), file) : page;
      expect(existsSync(target), link).toBe(true);
      if (anchor) expect(findAnchors(target), link).toContain(anchor);
    }
  });

  test("has every page listed in the README", () => {
    expect(["README.md", ...findLinks("README.md")]).toEqual(expect.arrayContaining(MANUAL_PAGES));
  });

  test.each(MANUAL_PAGES)("names only options that exist: %s", (page) => {
    const externalFlags = ["--limit", "--samples", "--tests", "--filter-sample", "--minutes", "--seconds"];
    const knownFlags = ["--help", ...listFlags(...listCommandTree(program)), ...externalFlags];
    expect(findFlags(readProse(page)).filter((flag) => !knownFlags.includes(flag))).toEqual([]);
  });

  test("lists each common option with its environment variable", () => {
    for (const { long, envVar } of program.options.filter((option) => option.envVar)) {
      expect(readPage("docs/interfaces.md")).toMatch(new RegExp(`^\\| \`${long} .*\`${envVar}\``, "m"));
    }
  });

  test("has a library example that prints its documented output", async () => {
    const [, source] = /^```js\n(.*?)^```$/ms.exec(readPage("docs/interfaces.md"));
    const runner = await DocsExampleRunner.createWithPreconditions(["claim"]);
    runner.write("example.mjs", source);
    runner.write("node_modules/.keep", "");
    symlinkSync(process.cwd(), runner.resolvePath("node_modules/beforehand"));
    await runner.runExampleCommand("node example.mjs > printed");
    const comments = Array.from(source.matchAll(/^console\.log.* \/\/ (.*\n)/gm), ([, value]) => value);
    expect(readPage(runner.resolvePath("printed"))).toBe(comments.join(""));
  });
});
