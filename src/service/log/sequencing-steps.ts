// The sequencing steps that the sequencer performs and an audit replays.

import { hashLeaf } from "../../core/merkle/hash.ts";
import type { PartialTree } from "../../core/merkle/tree.ts";
import { createPolicyRejection } from "../../core/scitt/policy/change.ts";
import { joinBytes, toHex } from "../../util/bytes.ts";
import type { BeforehandError } from "../../util/errors.ts";
import type { Candidate } from "./admission.ts";
import { policyProfile } from "./profile.ts";
import type { NewEntry, Store } from "./store.ts";

/** Returns the candidates whose predecessor is not in `store`. */
export async function findMissingPredecessors(store: Store, candidates: readonly Candidate[]): Promise<Set<Candidate>> {
  const successors = candidates.filter(({ predecessor }) => predecessor);
  const hasPredecessor = await store.hasDigests(
    successors.map(({ keys, predecessor }) => ({ subjectKey: keys.subjectKey, digest: predecessor as Uint8Array })),
  );
  return new Set(successors.filter((_, i) => !hasPredecessor[i]));
}

export function createMissingPredecessorError({ predecessor }: Candidate): BeforehandError {
  return createPolicyRejection(
    `the prior hash ${toHex(predecessor as Uint8Array)} is not the digest of an already committed entry with this iss and sub; get the predecessor's receipt first`,
  );
}

/** Appends a candidate's leaf to `tree` at `index`, and returns the entry to store. */
export function appendCandidate(
  tree: PartialTree,
  index: number,
  { keys, statement, sideData, profile }: Candidate,
): NewEntry {
  const hashes = joinBytes(tree.append(index, hashLeaf(keys.entry)));
  return { keys, statement, sideData, hashes, changesPolicy: profile === policyProfile.name };
}
