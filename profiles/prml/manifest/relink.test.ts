import * as fc from "fast-check";
import { expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { diffManifests } from "./diff.ts";
import { type Link, relink } from "./edit.ts";
import { createYaml, decodeText, FIELDS, getProblemKinds, parseManifestText, YAML } from "./fixtures.ts";

const OLD_CREATED_AT = FIELDS.created_at;
const NEW_CREATED_AT = "2026-09-08T07:06:05Z";
const PRIOR_HASH = "c0de".repeat(16);
const LINK: Link = { priorHash: PRIOR_HASH, createdAt: NEW_CREATED_AT };

const relinkText = (text: string, name = "claim.yaml", link = LINK) =>
  decodeText(relink(encodeUtf8(text), link, { name }));

test.each([
  [
    `created_at: '${OLD_CREATED_AT}' # drafted`,
    `created_at: '${NEW_CREATED_AT}' # drafted\nprior_hash: '${PRIOR_HASH}'`,
  ],
  [`"created_at":   "${OLD_CREATED_AT}"`, `"created_at":   "${NEW_CREATED_AT}"\n"prior_hash":   "${PRIOR_HASH}"`],
  [`created_at:\n  '${OLD_CREATED_AT}'`, `created_at:\n  '${NEW_CREATED_AT}'\nprior_hash: '${PRIOR_HASH}'`],
  [`created_at: !!str ${OLD_CREATED_AT}`, `created_at: !!str '${NEW_CREATED_AT}'\nprior_hash: ${PRIOR_HASH}`],
  [
    `created_at: >- # ${OLD_CREATED_AT}\n  ${OLD_CREATED_AT}\n`,
    `created_at: >- # ${OLD_CREATED_AT}\n  ${NEW_CREATED_AT}\nprior_hash: ${PRIOR_HASH}\n`,
  ],
  [`? created_at\n: '${OLD_CREATED_AT}'`, `? created_at\n: '${NEW_CREATED_AT}'\nprior_hash: '${PRIOR_HASH}'`],
  [
    `prior_hash: ${"b".repeat(64)} # first\ncreated_at: '${OLD_CREATED_AT}'`,
    `prior_hash: ${PRIOR_HASH} # first\ncreated_at: '${NEW_CREATED_AT}'`,
  ],
])("rewrites %j in its own style", (before, after) => {
  const replaceCreatedAt = (entry: string) => YAML.replace(/created_at.*/, entry);
  expect(relinkText(replaceCreatedAt(before))).toBe(replaceCreatedAt(after));
});

test.each(["", "  ", "\t"])("keeps the layout of JSON indented by %j", (indent) => {
  const { version, claim_id, created_at: _, ...rest } = FIELDS;
  expect(relinkText(JSON.stringify(FIELDS, null, indent), "claim.json")).toBe(
    JSON.stringify({ version, claim_id, created_at: NEW_CREATED_AT, prior_hash: PRIOR_HASH, ...rest }, null, indent),
  );
});

test.each(["1".repeat(64), `12e${"0".repeat(61)}`])("quotes the hash %s, which looks like a number", (priorHash) => {
  const text = createYaml(`prior_hash: ${PRIOR_HASH}`);
  expect(relinkText(text, "claim.yaml", { ...LINK, priorHash })).toContain(`prior_hash: '${priorHash}'\n`);
});

test("rejects a link that would make the manifest invalid", () => {
  const link = { priorHash: "'\nnotes: 'x", createdAt: "2026-09-08T07:06:05.1Z" };
  expect(getProblemKinds(() => relinkText(YAML, "claim.yaml", link))).toEqual(["bad-value", "forbidden-character"]);
});

test("preserves every other byte of any YAML layout", async () => {
  const entries = Object.entries({ ...FIELDS, code: { created_at: "x", prior_hash: "y" } }).map(
    ([key, value]) => `${key}: ${JSON.stringify(value)}`,
  );
  const documents = fc
    .record({
      order: fc.shuffledSubarray(entries, { minLength: entries.length }),
      flow: fc.boolean(),
      bom: fc.constantFrom("", "\uFEFF"),
      head: fc.constantFrom("", "---\n", "%YAML 1.2\n---\n# é😀 created_at: 1\n"),
      indent: fc.constantFrom("", "   "),
      separator: fc.constantFrom("\n", "\n\n", "  # prior_hash: x\n", "\n# aside\n"),
      tail: fc.constantFrom("", "\n", " # end", "\n...\n"),
      lineBreak: fc.constantFrom("\n", "\r\n", "\r"),
    })
    .map(({ order, flow, bom, head, indent, separator, tail, lineBreak }) => {
      const body = order.map((entry) => indent + entry).join(flow ? `,${separator}` : separator);
      return (bom + head + (flow ? `{${body}}` : body) + tail).replaceAll("\n", lineBreak);
    });

  await fc.assert(
    fc.property(documents, (text) => {
      const edited = relinkText(text);
      expect(parseManifestText(edited)).toMatchObject(LINK);
      expect(diffManifests(parseManifestText(text), parseManifestText(edited))).toEqual([]);
      expect(
        edited.replace(new RegExp(`,?\\s*prior_hash: "${PRIOR_HASH}"`), "").replace(NEW_CREATED_AT, OLD_CREATED_AT),
      ).toBe(text);
      expect(relinkText(edited)).toBe(edited);
    }),
    { numRuns: 300 },
  );
});
