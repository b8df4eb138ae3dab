import { Connection, type Registrar } from "../../../src/client/connection.ts";
import type { Registered } from "../../../src/core/scitt/history.ts";
import { MAX_BATCH_BYTES, MAX_BATCH_STATEMENTS } from "../../../src/core/scitt/scrapi.ts";
import type { Statement } from "../../../src/core/scitt/statement.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { buildChain } from "../chain/chain.ts";
import { withEarliestRegistration } from "../earliest-registration.ts";
import { tryReadCriteria } from "../statement.ts";
import { runPreflight, type SubmitOptions } from "./preflight.ts";

export interface Submitted {
  readonly statement: Statement;
  readonly outcome: Registered | BeforehandError;
}

/**
 * Registers signed `statements` through `connection` in batches, and yields each batch's outcomes: a verified
 * registration or an error per statement. A successor is deferred until its predecessor has a receipt, regardless of
 * input order. Without `options.reveal`, a statement that would publish a sealed claim is not sent. Throws if a request
 * fails as a whole.
 * @example for await (const batch of submitStatements(connection, statements)) await save(batch);
 */
export async function* submitStatements(
  connection: Registrar,
  statements: readonly Statement[],
  options: SubmitOptions = {},
): AsyncGenerator<Submitted[]> {
  const { rejected, reveals } = await runPreflight(connection, statements, options);
  if (rejected.size > 0) yield [...rejected].map(([statement, outcome]) => ({ statement, outcome }));

  const links = new Map(statements.map((statement) => [statement, getLinkKeys(statement)]));
  const submittedKeys = new Set([...links.values()].map(({ own }) => own));
  const deferred = new Map<string, Statement[]>();
  let ready: Statement[] = [];
  for (const [statement, { prior }] of links) {
    if (rejected.has(statement)) continue;
    if (prior === undefined || !submittedKeys.has(prior)) ready.push(statement);
    else deferred.set(prior, [...(deferred.get(prior) ?? []), statement]);
  }

  while (ready.length > 0) {
    const released: Statement[] = [];
    for (const batch of splitIntoBatches(ready)) {
      const outcomes = await connection.registerBatch(batch);
      const submitted: Submitted[] = [];
      for (const [index, statement] of batch.entries()) {
        const outcome = outcomes[index] as Submitted["outcome"];
        const isReveal = reveals.has(statement) && !(outcome instanceof BeforehandError);
        submitted.push({
          statement,
          outcome: isReveal ? await attachSealedRegistration(connection, outcome) : outcome,
        });
      }
      for (const { statement, outcome } of submitted) {
        const own = links.get(statement)?.own;
        if (own === undefined || outcome instanceof BeforehandError) continue;
        released.push(...(deferred.get(own) ?? []));
        deferred.delete(own);
      }
      yield submitted;
    }
    ready = released;
  }
  const outcome = new BeforehandError("rejected", "it was not sent, since its predecessor got no receipt");
  if (deferred.size > 0) yield [...deferred.values()].flat().map((statement) => ({ statement, outcome }));
}

/** Attaches the earliest registration of the revealed digest, from the claim's verified history. */
async function attachSealedRegistration(
  registrar: Registrar,
  { statement, inclusion }: Registered,
): Promise<Registered> {
  if (!(registrar instanceof Connection)) return { statement, inclusion };
  const { entries } = await registrar.getHistory({ iss: statement.iss, sub: statement.sub });
  const revision = buildChain(entries, { listed: true }).byDigest.get(tryReadCriteria(statement)?.digest ?? "");
  return { statement: withEarliestRegistration(statement, revision?.first.statement), inclusion };
}

/**
 * Links are scoped to one issuer and subject. A statement that violates the profile has none; the service rejects it.
 */
function getLinkKeys(statement: Statement): { own?: string; prior?: string | undefined } {
  const criteria = tryReadCriteria(statement);
  if (!criteria) return {};
  const toKey = (digest: string): string => JSON.stringify([statement.iss, statement.sub, digest]);
  return { own: toKey(criteria.digest), prior: criteria.priorHash && toKey(criteria.priorHash) };
}

function* splitIntoBatches(statements: readonly Statement[]): Generator<Statement[]> {
  let [batch, byteCount]: [Statement[], number] = [[], 0];
  for (const statement of statements) {
    if (batch.length === MAX_BATCH_STATEMENTS || byteCount + statement.bytes.length > MAX_BATCH_BYTES) {
      yield batch;
      [batch, byteCount] = [[], 0];
    }
    batch.push(statement);
    byteCount += statement.bytes.length;
  }
  yield batch;
}
