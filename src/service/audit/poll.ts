import type { Client } from "../../client/client.ts";
import type { Connection } from "../../client/connection.ts";
import { CLAIM } from "../../core/cose/labels.ts";
import { decodeSign1, getCwtClaim } from "../../core/cose/sign1.ts";
import { sha256 } from "../../core/crypto/primitives.ts";
import { isConsistent } from "../../core/merkle/check.ts";
import { HASH_SIZE, hashLeaf } from "../../core/merkle/hash.ts";
import { getInclusionSpans } from "../../core/merkle/spans.ts";
import { PartialTree } from "../../core/merkle/tree.ts";
import type { Registered } from "../../core/scitt/history.ts";
import { parseReceipt } from "../../core/scitt/receipt.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { getReceipts } from "../../core/scitt/transparent.ts";
import { verifyConsistency } from "../../core/scitt/verify-receipt.ts";
import { verifyStatement } from "../../core/scitt/verify-statement.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { AuditFault, toAuditFault } from "./fault.ts";
import { type Contradiction, type ForkEvidence, findContradiction } from "./fork.ts";
import { fetchCurrentHead, type VerifiedHead } from "./signed-head.ts";
import { createHttpBulkReader, readPages } from "./source.ts";

export type PollResult =
  | {
      readonly head: VerifiedHead;
      /** The time of the newest receipt, if the log has grown. */
      readonly receiptTime: Date | undefined;
      readonly entries: AsyncIterable<Registered>;
    }
  | { readonly fork: ForkEvidence & Contradiction };

/**
 * Polls a log once. Returns a head that extends `previous`, with the entries that `iss` has added since, or fork
 * evidence. The entries are read from the log and not from its index, so an incorrect index cannot hide one.
 */
export async function pollLog(connection: Connection, previous: VerifiedHead, iss?: string): Promise<PollResult> {
  const { client } = connection;
  const head = await fetchCurrentHead(connection);
  const consistency =
    head.size > previous.size ? await client.getConsistencyReceipt(previous.size, head.size) : undefined;
  const prefix = consistency && (await fetchPrefix(client, consistency, head, previous));
  const evidence = { first: previous, second: head, prefix };
  const contradiction = findContradiction(evidence);
  if (contradiction) return { fork: { ...evidence, ...contradiction } };
  if (head.size < previous.size) {
    // This may be a cached response. After a real rollback, the next head has a later time and proves it.
    throw new BeforehandError(
      "unavailable",
      `the head has only ${head.size} entries, expected at least ${previous.size}, and is no newer than the previous head`,
      {
        retryAfter: 1,
      },
    );
  }
  const receiptTime = consistency && (await getReceiptTime(consistency, previous, head));
  return { head, receiptTime, entries: readIssuerEntries(connection, previous, head, iss) };
}

/** A consistency receipt has the time of the last commit that it covers. Its key may be newer than `head`, and unknown. */
async function getReceiptTime(
  consistency: Uint8Array,
  previous: VerifiedHead,
  head: VerifiedHead,
): Promise<Date | undefined> {
  const verified = await verifyConsistency(consistency, previous, { services: [head.service] }).catch(
    toBeforehandError,
  );
  return verified instanceof BeforehandError ? undefined : verified.time;
}

/** Returns the root of the first `previous.size` entries of the log under `head`, with its consistency path. */
async function fetchPrefix(
  client: Client,
  consistency: Uint8Array,
  head: VerifiedHead,
  previous: VerifiedHead,
): Promise<ForkEvidence["prefix"]> {
  const path = parseReceipt(consistency).consistency[0]?.path ?? [];
  if (isConsistent(previous, head, path)) return { root: previous.root, path };
  const root = (await fetchRightEdge(client, previous.size)).computeRoot(previous.size);
  if (isConsistent({ size: previous.size, root }, head, path)) return { root, path };
  throw new BeforehandError(
    "bad-proof",
    `the service does not prove that its log of ${head.size} entries extends the previous head of size ${previous.size}, or that it is a fork`,
  );
}

/**
 * Returns the unverified right edge of the tree of `size` entries: its last leaf, and the left siblings in its receipt.
 */
async function fetchRightEdge(client: Client, size: number): Promise<PartialTree> {
  const index = size - 1;
  const statement = parseStatement(await client.getTransparentStatement(`${index}`));
  const [proof] = getReceipts(statement).flatMap((receipt) => parseReceipt(receipt).inclusion);
  if (proof?.index !== index || proof.size < size || proof.path.some(({ length }) => length !== HASH_SIZE)) {
    throw new AuditFault(index, "the service returned no receipt for this entry");
  }
  const hashesByLeaf = new Map<number, Uint8Array>();
  for (const [i, { start, end }] of getInclusionSpans(index, proof.size).entries()) {
    // A span's hash is stored with its last leaf, at the offset of its level. The lower levels are never read.
    const level = Math.log2(end - start);
    if (end > index) continue;
    const hashes = new Uint8Array((level + 1) * HASH_SIZE);
    hashes.set(proof.path[i] ?? [], level * HASH_SIZE);
    hashesByLeaf.set(end - 1, hashes);
  }
  const readHashes = async (leaves: readonly number[]) => leaves.map((leaf) => hashesByLeaf.get(leaf) as Uint8Array);
  const tree = await PartialTree.load(readHashes, [{ start: 0, end: index }]);
  tree.append(index, hashLeaf(statement.entry));
  return tree;
}

async function* readIssuerEntries(
  connection: Connection,
  previous: VerifiedHead,
  head: VerifiedHead,
  iss: string | undefined,
): AsyncGenerator<Registered> {
  if (iss === undefined || head.size === previous.size) return;
  const { client } = connection;
  let tree = await fetchRightEdge(client, previous.size);
  if (!equalBytes(tree.computeRoot(previous.size), previous.root))
    throw new AuditFault(previous.size - 1, "the entry's receipt does not match the root of the previous head");

  const entryHashesByIndex = new Map<number, Uint8Array>();
  for await (const { start, statements } of readPages(createHttpBulkReader(client), {
    start: previous.size,
    end: head.size,
  })) {
    for (const [i, { statement }] of statements.entries()) {
      const entry = sha256(statement);
      tree.append(start + i, hashLeaf(entry));
      if (parseIssuer(start + i, statement) === iss) entryHashesByIndex.set(start + i, entry.slice());
    }
    tree = tree.copyRightEdge(start + statements.length);
  }
  if (!equalBytes(tree.computeRoot(head.size), head.root)) {
    throw new AuditFault(previous.size, "the entries from this index do not hash to the root of the signed head");
  }

  for (const [index, entry] of entryHashesByIndex) {
    const statement = parseStatement(await client.getTransparentStatement(`${index}`));
    const inclusion = await verifyStatement(statement, connection.trust).catch((error) => {
      throw toAuditFault(index, error);
    });
    if (inclusion.index !== index || !equalBytes(statement.entry, entry)) {
      throw new AuditFault(index, "the service returned another statement for this index");
    }
    yield { statement, inclusion };
  }
}

/** Reads `iss` from the protected header only, since a statement cannot be fully parsed without its side data. */
function parseIssuer(index: number, statement: Uint8Array): unknown {
  try {
    return getCwtClaim(decodeSign1(statement, "the statement"), CLAIM.iss);
  } catch (error) {
    throw toAuditFault(index, error);
  }
}
