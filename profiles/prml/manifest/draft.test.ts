import { expect, test } from "vitest";
import { type Draft, draftManifest } from "./draft.ts";
import { catchManifestError, decodeText, HASH } from "./fixtures.ts";
import { readManifest } from "./read.ts";

const DRAFT: Draft = {
  metric: 'pass@1: "hard" #2, it\'s',
  comparator: ">",
  threshold: "0.90",
  dataset: { id: "1e5", hash: HASH },
  seed: 2n ** 64n - 1n,
  producer: "null",
  now: new Date("2026-06-07T08:09:10.987Z"),
};

test.each(["yaml", "json"])("a %s draft is a valid new revision, and contains the given fields", (format) => {
  const bytes = draftManifest({ ...DRAFT, json: format === "json" });
  const manifest = readManifest(bytes, { name: `claim.${format}`, isNewRevision: true });
  const { metric, comparator, dataset, seed } = DRAFT;
  expect(manifest).toMatchObject({ metric, comparator, dataset, threshold: 0.9, createdAt: "2026-06-07T08:09:10Z" });
  expect(manifest.fields.get("seed")).toBe(seed);
  expect(manifest.fields.get("producer")).toEqual(new Map([["id", "null"]]));
  expect(decodeText(bytes)).toContain(": 0.90");
});

test("each draft has its own claim id, which encodes its creation time", () => {
  const [first = "", second] = [DRAFT, DRAFT].map((draft) => readManifest(draftManifest(draft)).claimId);
  expect(first).not.toBe(second);
  expect(Number.parseInt(first.replace("-", "").slice(0, 12), 16)).toBe(DRAFT.now.getTime());
});

test.each<[Partial<Draft>, string]>([
  [{ threshold: "0,9" }, "use a decimal point: 0.9"],
  [{ threshold: ".9" }, "write 0.9"],
  [{ threshold: "1e999" }, "threshold is not a finite number"],
  [{ comparator: "=>" }, "must be one of '>=', '>', '==', '<=', '<'"],
  [{ metric: "a\nseed: 1" }, "metric contains a line break"],
  [{ seed: -1n }, "seed is -1"],
])("rejects %o", (change, expectedText) => {
  const { message, problems } = catchManifestError(() => draftManifest({ ...DRAFT, ...change }));
  expect(problems).toHaveLength(1);
  expect(message).toContain(expectedText);
});
