import { type Credential, getConfig, type RecordSource, type Subject } from "../state/records.ts";
import type { RegistryStore } from "../state/store.ts";
import { getEffectiveStatus } from "../subjects.ts";

const SUBJECT_BATCH_SIZE = 1000;

/** The aliases of a private subject or a minor are for providers, which need them to recognize it in a prompt. */
export function getPublicAliases({ visibility, minor, aliases }: Subject): readonly string[] {
  return visibility === "public" && !minor ? aliases : [];
}

/** True for the operator and for providers. A sandbox credential qualifies only in a sandbox registry. */
export async function mayReadAllAliases(records: RecordSource, caller: Credential | undefined): Promise<boolean> {
  if (caller?.role !== "provider") return caller?.role === "operator";
  return !caller.sandbox || (await getConfig(records)).sandbox;
}

/** The body of `GET /v1/subjects/index`, cached for each index version in its complete and its redacted form. */
export class SubjectIndex {
  readonly #store: RegistryStore;
  readonly #cache = new Map<boolean, { readonly version: number; readonly json: Promise<string> }>();

  constructor(store: RegistryStore) {
    this.#store = store;
  }

  getJson(version: number, isComplete: boolean): Promise<string> {
    const cached = this.#cache.get(isComplete);
    if (cached?.version === version) return cached.json;
    const json = this.#buildJson(version, isComplete);
    this.#cache.set(isComplete, { version, json });
    json.catch(() => this.#cache.delete(isComplete));
    return json;
  }

  async #buildJson(version: number, isComplete: boolean): Promise<string> {
    const subjects: object[] = [];
    for (let after: string | undefined = ""; after !== undefined;) {
      const batch: [string, Subject][] = await this.#store.list("subject", null, after, SUBJECT_BATCH_SIZE);
      for (const [subject_id, subject] of batch) {
        const aliases = isComplete ? subject.aliases : getPublicAliases(subject);
        subjects.push({ subject_id, aliases, status: getEffectiveStatus(subject), visibility: subject.visibility });
      }
      after = batch[SUBJECT_BATCH_SIZE - 1]?.[0];
    }
    return JSON.stringify({ version, count: subjects.length, complete: isComplete, subjects });
  }
}
