// Signing is offline and uses only local files, so these checks against the log run at submission.

import pMap from "p-map";
import type { Client } from "../../../src/client/client.ts";
import { Connection, type Registrar } from "../../../src/client/connection.ts";
import { fetchEnrolledNames } from "../../../src/client/enrolled-issuer.ts";
import { resolveDidKey } from "../../../src/core/cose/did-key.ts";
import { HEADER } from "../../../src/core/cose/labels.ts";
import { isDidKey } from "../../../src/core/scitt/authenticate.ts";
import { readHistoryPage } from "../../../src/core/scitt/history-page.ts";
import type { HistoryScope } from "../../../src/core/scitt/index/keys.ts";
import { parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import { BeforehandError, createUsageError, toBeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { type Criteria, getDeclaredMode, tryReadCriteria } from "../statement.ts";
import { chooseMode } from "./rules.ts";

export interface SubmitOptions {
  /** Also submit statements that publish a sealed manifest. */
  readonly reveal?: boolean | undefined;
  /** Also submit a new subject that an enrolled key signed as its did:key. */
  readonly allowDidKey?: boolean | undefined;
}

interface Preflight {
  /** The statements that must not be sent, each with the reason. */
  readonly rejected: Map<Statement, BeforehandError>;
  /** The statements that publish a manifest whose digest is registered as sealed. */
  readonly reveals: Set<Statement>;
}

/** Requesting a page with an explicit `size` lets the service skip its proof. This value exceeds any log size. */
const ANY_SIZE = 1e14;
const REQUEST_CONCURRENCY = { concurrency: 4 };
/** One page of an issuer's history costs about as much as this many per-claim requests. */
const CLAIMS_PER_PAGE = 40;

/** Checks signed statements against the log and each other. A third-party service has no history endpoint. */
export async function runPreflight(
  registrar: Registrar,
  statements: readonly Statement[],
  { reveal, allowDidKey }: SubmitOptions,
): Promise<Preflight> {
  const connection = registrar instanceof Connection ? registrar : undefined;
  const preflight: Preflight = { rejected: new Map(), reveals: new Set() };

  const checkIssuer = async ([iss, group]: [string, Statement[]]): Promise<void> => {
    for (const [statement, earlier] of await fetchEarlierCriteria(connection?.client, iss, group)) {
      const error = reveal ? undefined : findUnsealingError(statement, earlier);
      if (error) preflight.rejected.set(statement, error);
      const isSealedRegistration = ({ mode, digest }: Criteria): boolean =>
        mode === "hash-only" && digest === tryReadCriteria(statement)?.digest;
      if (earlier.some(isSealedRegistration)) preflight.reveals.add(statement);
    }
    if (!connection || allowDidKey) return;
    for (const [statement, error] of await findEnrolledDidKeyErrors(connection, iss, group))
      preflight.rejected.set(statement, error);
  };
  await pMap(
    Map.groupBy(statements, ({ iss }) => iss),
    checkIssuer,
    REQUEST_CONCURRENCY,
  );
  return preflight;
}

/** Returns an error if `statement` would publish a manifest that its salt, or an `earlier` statement, marks as sealed. */
export function findUnsealingError(statement: Statement, earlier: readonly Criteria[]): BeforehandError | undefined {
  const criteria = tryReadCriteria(statement);
  // A statement with a receipt is already public, and is only being registered with another service.
  const known =
    criteria && statement.message.unprotected.has(HEADER.receipts) && earlier.length === 0 ? [criteria] : earlier;
  if (!criteria?.manifest || chooseMode(criteria.manifest, known, {}) === "full") return undefined;
  return createUsageError("it would publish a claim that is sealed, so it was not sent", { kind: "reveal-required" });
}

/** Pairs each full-payload statement with its claim's logged statements and its sealed ones in `statements`. */
async function fetchEarlierCriteria(
  client: Client | undefined,
  iss: string,
  statements: readonly Statement[],
): Promise<[Statement, Criteria[]][]> {
  const { full = [], other = [] } = Object.groupBy(statements, (item) =>
    getDeclaredMode(item) === "full" ? "full" : "other",
  );
  const pending = groupBySubject(other);
  const issuerStatements = client
    ? await fetchStatements(client, { iss }, Math.ceil((full.length - 1) / CLAIMS_PER_PAGE))
    : [];
  const logged = issuerStatements && groupBySubject(issuerStatements);
  const pairWithEarlier = async (statement: Statement): Promise<[Statement, Criteria[]]> => {
    const { sub } = statement;
    const earlier = logged ? logged.get(sub) : client && (await fetchStatements(client, { iss, sub }));
    return [
      statement,
      [...(earlier ?? []), ...(pending.get(sub) ?? [])].flatMap((item) => tryReadCriteria(item) ?? []),
    ];
  };
  return pMap(full, pairWithEarlier, REQUEST_CONCURRENCY);
}

/** Returns the statements that would start a history under the did:key `iss` although that key is enrolled. */
async function findEnrolledDidKeyErrors(
  connection: Connection,
  iss: string,
  statements: readonly Statement[],
): Promise<[Statement, BeforehandError][]> {
  // The service rejects a malformed did:key.
  const key = isDidKey(iss) ? await resolveDidKey(iss).catch(toBeforehandError) : undefined;
  if (!key || key instanceof BeforehandError) return [];
  const names = await fetchEnrolledNames(connection, key);
  if (names.length === 0) return [];
  const error = createUsageError(
    `it is signed as a did:key, but that key is enrolled as ${names.map((name) => quote(name.iss)).join(", ")}, so it was not sent`,
    { kind: "enrolled-did-key" },
  );
  const checkSubject = async ([sub, group]: [string, Statement[]]): Promise<[Statement, BeforehandError][]> =>
    (await fetchStatements(connection.client, { iss, sub }))?.length
      ? []
      : group.map((statement) => [statement, error]);
  return (await pMap(groupBySubject(statements), checkSubject, REQUEST_CONCURRENCY)).flat();
}

function groupBySubject(statements: readonly Statement[]): Map<string, Statement[]> {
  return Map.groupBy(statements, ({ sub }) => sub);
}

/**
 * Returns the statements in `scope`, or undefined if they exceed `maxPages`. They are not verified, since the service
 * would receive the manifest anyway.
 */
async function fetchStatements(
  client: Client,
  scope: HistoryScope,
  maxPages = Number.POSITIVE_INFINITY,
): Promise<Statement[] | undefined> {
  const statements: Statement[] = [];
  for (let [from, pages] = [0, 0]; pages < maxPages; pages++) {
    const { entries, next } = readHistoryPage(
      (await client.createHistoryPageSource(scope)({ from, size: ANY_SIZE })) as Uint8Array,
    );
    statements.push(...entries.map(parseStatement));
    if (next === undefined || next <= from) return statements;
    from = next;
  }
  return undefined;
}
