import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { sha256 } from "../../../src/core/crypto/primitives.ts";
import { encodeUtf8, toHex } from "../../../src/util/bytes.ts";
import { describeConformance } from "../../../test/support/conformance.ts";
import { readCanonical } from "./canonical-reader.ts";
import { emitCanonical } from "./emit.ts";
import { catchManifestError, getProblemKinds } from "./fixtures.ts";
import { parseJson } from "./parse-json.ts";
import { parseYaml } from "./parse-yaml.ts";
import { readDisclosed, readManifest } from "./read.ts";
import type { Mapping } from "./value.ts";

interface Vector {
  id: string;
  title: string;
  format: "json" | "yaml";
  input: string;
  canonical: string | null;
  sha256: string | null;
  reject: string | null;
}

const VECTOR_COUNTS = {
  "v0.1": 13,
  "v0.1-draft-edition": 13,
  "v0.2": 8,
  edge: 114,
  reject: 62,
  "early-candidates": 6,
  linkage: 3,
};

/** These share the canonical form but are not manifests (PRML §7). */
const LINKAGE_RECORDS = ["LK-start", "LK-final"];

for (const [suite, vectorCount] of Object.entries(VECTOR_COUNTS)) {
  describeConformance(`PRML vectors: ${suite}`, (resolvePath) => {
    const vectors: Vector[] = JSON.parse(readFileSync(resolvePath("vectors", "prml", `${suite}.json`), "utf8"));

    test("are all present", () => expect(vectors).toHaveLength(vectorCount));

    test.each(vectors)("$id $title", ({ id, title, format, input, canonical, sha256: digest, reject }) => {
      const readVector = () => readManifest(encodeUtf8(input), { name: `vector.${format}` });
      if (canonical !== null) {
        const emitted = emitCanonical((format === "json" ? parseJson : parseYaml)(input).root as Mapping);
        expect(emitted).toBe(canonical);
        expect(toHex(sha256(encodeUtf8(emitted)))).toBe(digest);
      }
      if (reject !== null) {
        expect(getProblemKinds(readVector)).toContain(reject);
        const character = reject === "forbidden-character" && /U\+[0-9A-F]+/.exec(title)?.[0];
        if (character) expect(catchManifestError(readVector).message).toContain(`forbidden character ${character}`);
        if (canonical !== null) expect(getProblemKinds(() => readCanonical(encodeUtf8(canonical)))).toContain(reject);
      } else if (!LINKAGE_RECORDS.includes(id)) {
        const bytes = encodeUtf8(canonical as string);
        expect(readVector().digest).toBe(digest);
        expect(readCanonical(bytes)).toEqual(readVector());
        expect(readDisclosed(bytes)[0]?.digest).toBe(digest);
      }
    });
  });
}

describeConformance("third-party manifests", (resolvePath) => {
  const readSample = (name: string) => readManifest(readFileSync(resolvePath("samples", "manifests", name)), { name });
  const published = readFileSync(resolvePath("samples", "SOURCES.md"), "utf8");

  test.each(["acceptance-C1", "prep-eval-v1", "mastra-receipt"])("%s has its published digest", (sample) => {
    const name = `${sample}.prml.yaml`;
    expect(published).toContain(`| \`${name}\` | \`${readSample(name).digest}\``);
  });

  test("cookbook-imagenet is rejected with both of its problems in one error", () => {
    expect(catchManifestError(() => readSample("cookbook-imagenet.yaml")).problems).toMatchObject([
      { kind: "bad-value", path: "dataset.hash", line: 9, mend: expect.stringContaining("SHA-256") },
      { kind: "forbidden-character", path: "notes", line: 17, mend: expect.stringContaining(">-") },
    ]);
  });
});
