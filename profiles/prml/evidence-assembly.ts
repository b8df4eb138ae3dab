// The evidence selection rules that the file commands, the explorer and the browser verifier share.

import pMap from "p-map";
import type { Registered } from "../../src/core/scitt/history.ts";
import type { Statement } from "../../src/core/scitt/statement.ts";
import type { Revision } from "./chain/revision.ts";
import type { Manifest } from "./manifest/manifest.ts";
import { tryReadCriteria } from "./statement.ts";

export interface ManifestMatch {
  readonly manifest: Manifest;
  readonly statement: Statement;
}

const WITNESS_FETCH_CONCURRENCY = 8;

/** Returns the first of `statements` that commits to the digest of one of `manifests`, with that manifest. */
export function findManifestMatch(
  statements: readonly Statement[],
  manifests: readonly Manifest[],
): ManifestMatch | undefined {
  for (const statement of statements) {
    const digest = tryReadCriteria(statement)?.digest;
    const manifest = manifests.find((candidate) => candidate.digest === digest);
    if (manifest) return { manifest, statement };
  }
  return undefined;
}

/**
 * Returns the encoded witness proofs that a bundle contains: those for the first entry of each revision.
 * @param revisions In log order.
 * @param fetchProofs Returns the encoded proofs for one entry.
 */
export async function collectWitnessProofs(
  [oldest, ...later]: readonly Revision[],
  fetchProofs: (inclusion: Registered["inclusion"]) => Promise<Uint8Array[]>,
): Promise<Uint8Array[]> {
  const fetchRevisionProofs = ({ first }: Revision): Promise<Uint8Array[]> => fetchProofs(first.inclusion);
  const oldestProofs = oldest ? await fetchRevisionProofs(oldest) : [];
  // A checkpoint that covered a later entry would also cover the oldest.
  if (oldestProofs.length === 0) return [];
  const laterProofs = await pMap(later, fetchRevisionProofs, { concurrency: WITNESS_FETCH_CONCURRENCY });
  return [...oldestProofs, ...laterProofs.flat()];
}
