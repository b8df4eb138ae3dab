// The manifest that the tests share. This file is excluded from the build.
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import type { Manifest } from "./manifest.ts";
import { ManifestError, type Problem, type ProblemKind } from "./problems.ts";
import { readManifest } from "./read.ts";

export const CLAIM_ID = "019a4f3c-7b10-7c55-9d02-6e1f0a8b34c7";
export const HASH: string = "5f".repeat(32);

export const YAML: string = `version: prml/0.1
claim_id: ${CLAIM_ID}
created_at: '2026-03-04T05:06:07Z'
metric: exact_match
comparator: '>='
threshold: 0.75
dataset:
  id: riddles
  hash: ${HASH}
seed: 11
producer:
  id: lab.example
`;

export const FIELDS = {
  version: "prml/0.1",
  claim_id: CLAIM_ID,
  created_at: "2026-03-04T05:06:07Z",
  metric: "exact_match",
  comparator: ">=",
  threshold: 0.75,
  dataset: { id: "riddles", hash: HASH },
  seed: 11,
  producer: { id: "lab.example" },
} as const;

/** Returns `YAML` with each of `entries` replacing the line that has the same key and indent, or else appended. */
export function createYaml(...entries: string[]): string {
  return entries.reduce((text: string, entry: string): string => {
    const key = entry.slice(0, entry.indexOf(":") + 1);
    const existing = text.split("\n").find((line: string): boolean => key !== "" && line.startsWith(key));
    return existing === undefined ? `${text}${entry}\n` : text.replace(existing, (): string => entry);
  }, YAML);
}

export function parseManifestText(text: string, name: string = "claim.yaml"): Manifest {
  return readManifest(encodeUtf8(text), { name });
}

export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
}

export function catchManifestError(action: () => unknown): ManifestError {
  try {
    action();
  } catch (error) {
    if (error instanceof ManifestError) return error;
    throw error;
  }
  throw new Error("expected a ManifestError, but nothing was thrown");
}

export function getProblemKinds(action: () => unknown): ProblemKind[] {
  return catchManifestError(action).problems.map((problem: Problem): ProblemKind => problem.kind);
}
