import { readdirSync, readFileSync } from "node:fs";

export const MANUAL_PAGES = [
  "README.md",
  ...readdirSync("docs")
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

/**
 * Returns the `sh` blocks of `page`. An HTML comment on the line above a block may be
 * `<!-- given: key, claim -->`, which lists preconditions, or `<!-- not run: REASON -->`.
 */
export function parseExamples(page) {
  const text = readFileSync(page, "utf8");
  return Array.from(text.matchAll(/^(?:<!-- (given|not run): ([^\n]*) -->\n+)?```sh\n(.*?)^```$/gms), (match) => {
    const [, kind, annotation, body] = match;
    return {
      location: `${page}:${text.slice(0, match.index).split("\n").length}`,
      isRunnable: kind !== "not run",
      preconditions: kind === "given" ? annotation.split(", ") : [],
      commands: body
        .replaceAll("\\\n", " ")
        .split("\n")
        .map((line) => line.replace(/(^|\s+)#.*/, "").replace(/^npx (?=beforehand)/, ""))
        .filter(Boolean),
    };
  });
}
