import type { Connection } from "../../../src/client/connection.ts";
import { scanIssuer } from "../../../src/client/connection.ts";
import type { History, Registered, ScanOptions } from "../../../src/core/scitt/history.ts";
import type { Statement } from "../../../src/core/scitt/statement.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { getChild } from "../manifest/value.ts";
import { tryReadCriteria } from "../statement.ts";
import type { Chain } from "./chain.ts";
import { buildClaimChains } from "./chain.ts";

/**
 * An issuer can register ten thresholds under ten claim ids, each with a valid history. Only the issuer's whole history
 * exposes them.
 */
export interface Related {
  /** The issuer's other claims on the same dataset or model, each represented by its latest matching manifest. */
  readonly claims: readonly Manifest[];
  /** The number of other claims with an undisclosed sealed revision, whose dataset and model are unknown. */
  readonly sealed: number;
  /** The number of other claims by the issuer. Renaming a dataset or model does not affect it. */
  readonly total: number;
}

/** Returns the claims related to `chain` among an issuer's `entries`, which must be in log order. */
export function findRelatedClaims({ entries }: Pick<History, "entries">, chain: Chain): Related {
  const search = new RelatedSearch(chain);
  return search.getResult(entries.filter(({ statement }) => search.add(statement)));
}

/**
 * Scans the issuer's entries through `connection` and returns the claims related to `chain`. `history` is the claim's
 * own; `onProgress` receives the scan's progress. Throws if a request or a proof fails.
 */
export async function fetchRelated(
  connection: Connection,
  { history, chain }: { readonly history: History; readonly chain: Chain },
  onProgress?: ScanOptions["onProgress"],
): Promise<Related> {
  const search = new RelatedSearch(chain);
  const shouldKeep = (statement: Statement): boolean => search.add(statement);
  return search.getResult(await scanIssuer(connection, history, { shouldKeep, onProgress }));
}

class RelatedSearch {
  readonly #sub: string | undefined;
  readonly #matchKeys: ReadonlySet<string>;
  readonly #otherSubjects = new Set<string>();
  /** Maps digest and subject to the subject of a sealed revision, or to null once its manifest is published. */
  readonly #sealedSubjects = new Map<string, string | null>();

  constructor({ revisions }: Chain) {
    this.#sub = revisions[0]?.first.statement.sub;
    this.#matchKeys = new Set(revisions.flatMap(({ manifest }) => (manifest ? getMatchKeys(manifest) : [])));
  }

  /** Counts the issuer's next statement, and returns whether it belongs to a related claim. */
  add(statement: Statement): boolean {
    const criteria = statement.sub === this.#sub ? undefined : tryReadCriteria(statement);
    if (!criteria) return false;
    this.#otherSubjects.add(statement.sub);
    const { digest, manifest } = criteria;
    const revision = digest + statement.sub;
    const isKnown = this.#sealedSubjects.has(revision);
    if (manifest) this.#sealedSubjects.set(revision, null);
    else if (!isKnown) this.#sealedSubjects.set(revision, statement.sub);
    return !!manifest && getMatchKeys(manifest).some((key) => this.#matchKeys.has(key));
  }

  getResult(related: readonly Registered[]): Related {
    const sealed = new Set(this.#sealedSubjects.values());
    sealed.delete(null);
    const chains = [...buildClaimChains({ entries: related }).values()];
    const claims = chains.flatMap(({ revisions }) => revisions.at(-1)?.manifest ?? []);
    return { claims, sealed: sealed.size, total: this.#otherSubjects.size };
  }
}

/** Two claims are related if they share one of these keys. The metric is excluded because it is free text. */
function getMatchKeys({ dataset, fields }: Manifest): string[] {
  const [model, metricArgs] = [fields.get("model"), fields.get("metric_args")];
  const modelNames = [
    getChild(model, "id"),
    getChild(model, "hash"),
    ...MODEL_SELECTORS.map((key) => getChild(metricArgs, key)),
  ];
  return [
    `dataset hash ${dataset.hash}`,
    `dataset ${normalizeName(dataset.id)}`,
    ...modelNames.flatMap((name) =>
      typeof name === "string" ? `model ${normalizeName(name.slice(name.lastIndexOf("/") + 1))}` : [],
    ),
  ];
}

const MODEL_SELECTORS = ["inspect_model", "lm_eval_model", "promptfoo_provider"];

/** Ignores letter case, compatibility forms, punctuation and spacing. */
function normalizeName(name: string): string {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "");
}
