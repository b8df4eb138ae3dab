import { encodeAddCheckpoint, MAX_MESSAGE_BYTES } from "../../core/tlog/add-checkpoint.ts";
import { getLatestCheckpointPath, parseSize } from "../../core/tlog/checkpoint.ts";
import { verifyCosignatures } from "../../core/tlog/cosignature.ts";
import { encodeNote, type Note, type NoteKey, parseSignatures } from "../../core/tlog/note.ts";
import { readAtMost } from "../../util/bytes.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { escapeControlCharacters, quote } from "../../util/text.ts";
import { RollbackError } from "./rollback-guard.ts";
import type { Tlog } from "./tlog.ts";

export interface WitnessAddress {
  readonly key: NoteKey;
  /** The URL prefix of `/add-checkpoint`. */
  readonly url: string;
}

export interface WitnessStatus {
  readonly vkey: string;
  readonly url: string;
  /** The number of entries that the witness has not cosigned. */
  readonly lag: number;
  /** The number of consecutive failed attempts by this node. */
  readonly failures: number;
}

export interface CosignatureCollectorOptions {
  readonly fetch?: ((url: string, init: RequestInit) => Response | Promise<Response>) | undefined;
  readonly now?: (() => number) | undefined;
  readonly timeoutMs?: number | undefined;
  readonly onFailure?: ((witness: WitnessAddress, reason: string) => void) | undefined;
}

interface WitnessState extends WitnessAddress {
  failures: number;
  notBefore: number;
  /** Whether it has responded to a request for its latest checkpoint since this process started. */
  isChecked: boolean;
  pendingAttempt?: Promise<void> | undefined;
  request?: AbortController | undefined;
}

const TIMEOUT_MS = 10_000;
const STARTUP_TIMEOUT_MS = 3000;
const BACKOFF_MS = { initial: 1000, max: 60_000 };
/** Another node of the log may advance a witness between two requests from this one. */
const MAX_CONFLICTS = 3;

/**
 * Collects cosignatures, and disables signing if a witness proves that the database was rolled back. Registration never
 * waits for a witness, and no witness waits for another.
 */
export class CosignatureCollector {
  readonly #tlog: Tlog;
  readonly #witnesses: readonly WitnessState[];
  readonly #options: CosignatureCollectorOptions;
  #isStopped = false;

  constructor(tlog: Tlog, witnesses: readonly WitnessAddress[], options: CosignatureCollectorOptions = {}) {
    this.#tlog = tlog;
    this.#witnesses = witnesses.map((witness) => ({ ...witness, failures: 0, notBefore: 0, isChecked: false }));
    this.#options = options;
  }

  /**
   * Checks each witness's latest checkpoint against the database. Call it before the first commit. A witness that does
   * not respond within `STARTUP_TIMEOUT_MS` is checked by a later `step` instead.
   * @throws RollbackError if a witness returns a checkpoint that this log signed and its database does not extend.
   */
  async checkCheckpoints(): Promise<void> {
    const results = await Promise.allSettled(
      this.#witnesses.map((witness) => this.#checkCheckpoint(witness, AbortSignal.timeout(STARTUP_TIMEOUT_MS))),
    );
    for (const result of results) {
      if (result.status === "rejected" && result.reason instanceof RollbackError) throw result.reason;
    }
  }

  /**
   * Submits the latest checkpoint to each witness that lacks it and is neither busy nor in backoff. Call it about once
   * a second, without awaiting the previous call. Failures are passed to `onFailure`, not thrown.
   */
  async step(): Promise<void> {
    const { now = Date.now } = this.#options;
    const dueWitnesses = this.#witnesses.filter(
      ({ pendingAttempt, notBefore }) => !this.#isStopped && !pendingAttempt && notBefore <= now(),
    );
    for (const witness of dueWitnesses)
      witness.pendingAttempt = this.#attemptUpdate(witness).finally(() => (witness.pendingAttempt = undefined));
    await Promise.all(dueWitnesses.map(({ pendingAttempt }) => pendingAttempt));
  }

  /** Returns the lag and failure count of each configured witness. */
  getStatus(): Promise<WitnessStatus[]> {
    return Promise.all(
      this.#witnesses.map(async ({ key: { vkey }, url, failures }) => {
        const cosignedSize = await this.#tlog.store.getCosignedSize(vkey);
        return { vkey, url, lag: (await this.#tlog.getSize()) - cosignedSize, failures };
      }),
    );
  }

  /** Aborts the requests in progress. Once it resolves, the store may be closed. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    for (const { request } of this.#witnesses) request?.abort();
    await Promise.all(this.#witnesses.map(({ pendingAttempt }) => pendingAttempt));
  }

  async #attemptUpdate(witness: WitnessState): Promise<void> {
    const { now = Date.now, timeoutMs = TIMEOUT_MS, onFailure } = this.#options;
    const request = new AbortController();
    const timer = setTimeout(() => request.abort(new Error(`no response within ${timeoutMs} ms`)), timeoutMs);
    witness.request = request;
    try {
      if (!witness.isChecked) await this.#checkCheckpoint(witness, request.signal);
      await this.#updateWitness(witness, request.signal);
      witness.failures = 0;
    } catch (error) {
      witness.notBefore = now() + Math.min(BACKOFF_MS.initial * 2 ** witness.failures++, BACKOFF_MS.max);
      if (!this.#isStopped)
        onFailure?.(
          witness,
          escapeControlCharacters(getErrorMessage((error as Error).cause ?? error) || getErrorMessage(error)),
        );
    } finally {
      clearTimeout(timer);
    }
  }

  async #updateWitness(witness: WitnessState, signal: AbortSignal): Promise<void> {
    const rejection = await this.#requestCosignature(witness, signal);
    if (rejection === undefined) return;
    // A rollback is one cause of a rejection, but only the log's own signature can prove it.
    await this.#checkCheckpoint(witness, signal);
    throw new Error(rejection);
  }

  /** Returns the reason if the witness does not cosign. */
  async #requestCosignature({ key, url }: WitnessState, signal: AbortSignal): Promise<string | undefined> {
    const tlog = this.#tlog;
    let oldSize = await tlog.store.getCosignedSize(key.vkey);
    if (oldSize === (await tlog.getSize())) return undefined;
    for (let conflictCount = 0; conflictCount <= MAX_CONFLICTS; conflictCount++) {
      const { size, note } = await tlog.signCheckpoint();
      if (oldSize > size) return `the witness has cosigned ${oldSize} entries, but this log has only ${size}`;
      const request = encodeAddCheckpoint({ oldSize, path: await tlog.getConsistencyPath(oldSize, size), note });
      const { status, body } = await this.#sendRequest(`${url}/add-checkpoint`, {
        method: "POST",
        body: request,
        signal,
      });
      if (status === 200) {
        // A crash before this write loses only time: the witness responds with 409, and then cosigns again.
        await tlog.store.addCosigned(key.vkey, { size, note: await appendCosignature(note, body, key) });
        return undefined;
      }
      if (status !== 409) return `the witness responded with status ${status}: ${quote(body.trim())}`;
      oldSize = parseSize(body.trimEnd());
    }
    return `the witness responded with status 409 to ${MAX_CONFLICTS + 1} consecutive requests`;
  }

  /** The route is optional, so a status other than 200 is not a failure. */
  async #checkCheckpoint(witness: WitnessState, signal: AbortSignal): Promise<void> {
    const { status, body } = await this.#sendRequest(witness.url + getLatestCheckpointPath(this.#tlog.origin), {
      signal,
    });
    if (status === 200) await this.#tlog.checkCheckpoint(body, `the witness ${witness.key.name}`);
    witness.isChecked = status !== 429 && status < 500;
  }

  async #sendRequest(url: string, init: RequestInit): Promise<{ status: number; body: string }> {
    const { fetch = globalThis.fetch } = this.#options;
    const response = await fetch(url, { ...init, redirect: "manual" });
    const body = await readAtMost(response.body, MAX_MESSAGE_BYTES);
    if (!body) throw new Error(`the witness's response exceeds ${MAX_MESSAGE_BYTES} bytes`);
    return { status: response.status, body: new TextDecoder().decode(body) };
  }
}

/** Returns the note with the valid cosignature by `witness` from `responseBody` appended. */
async function appendCosignature({ text, signatures }: Note, responseBody: string, witness: NoteKey): Promise<string> {
  const [cosignature] = await verifyCosignatures({ text, signatures: parseSignatures(responseBody) }, witness);
  if (!cosignature) throw new Error(`the response has no cosignature by the configured key ${witness.name}`);
  return encodeNote({ text, signatures: [...signatures, cosignature.signature] });
}
