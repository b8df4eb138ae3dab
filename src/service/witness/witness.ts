import { computeThumbprintHex } from "../../core/cose/key.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { isConsistent } from "../../core/merkle/check.ts";
import { type AddCheckpoint, encodeAddCheckpoint } from "../../core/tlog/add-checkpoint.ts";
import { type Checkpoint, getLatestCheckpointPath, parseCheckpoint } from "../../core/tlog/checkpoint.ts";
import { cosign } from "../../core/tlog/cosignature.ts";
import {
  createNoteKey,
  encodeNote,
  formatSignatureLine,
  type NoteKey,
  type NoteSignature,
  parseNote,
  verifyNote,
} from "../../core/tlog/note.ts";
import { EMPTY_ROOT } from "../../core/tlog/tile-reader.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";

/** A checkpoint that its log signed, but that was not proved to extend the witness's stored checkpoint. */
export interface RejectedCheckpoint {
  readonly origin: string;
  /**
   * Two roots at one size prove a fork. An invalid proof does not, since anyone can send one with a genuine checkpoint.
   */
  readonly conclusive: boolean;
  /** The signed note that the witness had stored. The member name is part of the `GET /refusals` response. */
  readonly held: string;
  /** The request, which contains the rejected signed note. */
  readonly request: string;
}

export interface WitnessStore {
  /** Returns the signed note that was last cosigned for `origin`, without the cosignature. */
  getLatestNote(origin: string): Promise<string | undefined>;
  /** Durably replaces the stored note if its size is still `oldSize`. Returns whether it did. */
  advanceCheckpoint(oldSize: number, next: Checkpoint, note: string): Promise<boolean>;
  saveRejection(rejected: Checkpoint, rejection: RejectedCheckpoint): Promise<void>;
  listRejections(): Promise<RejectedCheckpoint[]>;
}

/** The statuses are those of C2SP tlog-witness. */
export interface WitnessResponse {
  readonly status: 200 | 400 | 403 | 404 | 409 | 422;
  readonly line: string;
}

export interface WitnessOptions {
  readonly store: WitnessStore;
  readonly signer: Signer;
  /** Each key's name is its log's origin. A log that rotates its key is listed under both keys, and keeps its state. */
  readonly logs: readonly NoteKey[];
  readonly clock?: (() => number) | undefined;
  readonly onRejection?: ((rejection: RejectedCheckpoint) => void) | undefined;
}

/**
 * A witness without the HTTP layer. It cosigns a checkpoint only if it extends every checkpoint cosigned for that log.
 */
export class Witness {
  readonly key: NoteKey;
  readonly #options: WitnessOptions;

  constructor(options: WitnessOptions) {
    const { publicKey } = options.signer;
    this.key = createNoteKey(
      `beforehand-witness/${computeThumbprintHex(publicKey).slice(0, 16)}`,
      "witness",
      publicKey,
    );
    this.#options = options;
  }

  readonly listRejections = (): Promise<RejectedCheckpoint[]> => this.#options.store.listRejections();

  /** Returns the latest cosigned checkpoint of the log whose `getLatestCheckpointPath` is `path`, if there is one. */
  async findCheckpoint(path: string): Promise<string | undefined> {
    const { store, logs } = this.#options;
    const origin = logs.find(({ name }) => getLatestCheckpointPath(name) === path)?.name;
    const stored = origin && (await store.getLatestNote(origin));
    if (!stored) return undefined;
    const { text, signatures } = parseNote(stored);
    return encodeNote({ text, signatures: [...signatures, await this.#cosign(text)] });
  }

  async addCheckpoint(request: AddCheckpoint): Promise<WitnessResponse> {
    const { store, logs, onRejection } = this.#options;
    const { oldSize, path } = request;
    const next = parseCheckpoint(request.note.text);
    const { origin } = next;
    const keys = logs.filter(({ name }) => name === origin);
    if (keys.length === 0) return { status: 404, line: `this witness does not follow ${quote(origin)}\n` };
    const note = await verifyNote(request.note, keys).catch(toBeforehandError);
    if (note instanceof BeforehandError) return { status: 403, line: `${note.message}\n` };
    if (oldSize > next.size)
      return { status: 400, line: `old size ${oldSize} exceeds the checkpoint size ${next.size}\n` };

    const storedNote = await store.getLatestNote(origin);
    const last = storedNote ? parseCheckpoint(parseNote(storedNote).text) : { origin, size: 0, root: EMPTY_ROOT };
    const conclusive = last.size === next.size && !equalBytes(last.root, next.root);
    const isUnproved = oldSize === last.size && !extendsCheckpoint(last, next, path);
    if (storedNote && (conclusive || isUnproved)) {
      const rejection = { origin, conclusive, held: storedNote, request: encodeAddCheckpoint({ ...request, note }) };
      await store.saveRejection(next, rejection);
      onRejection?.(rejection);
    }
    if (oldSize !== last.size) return { status: 409, line: `${last.size}\n` };
    if (isUnproved)
      return {
        status: 422,
        line: `the proof does not show that the checkpoint extends the stored checkpoint of size ${last.size}\n`,
      };

    // Of concurrent requests from the same state, only one advances it. The others are evaluated again.
    if (next.size > last.size && !(await store.advanceCheckpoint(last.size, next, encodeNote(note))))
      return this.addCheckpoint(request);
    return { status: 200, line: formatSignatureLine(await this.#cosign(note.text)) };
  }

  #cosign(text: string): Promise<NoteSignature> {
    const { signer, clock = Date.now } = this.#options;
    return cosign(text, Math.floor(clock() / 1000), this.key, signer);
  }
}

function extendsCheckpoint(last: Checkpoint, next: Checkpoint, path: readonly Uint8Array[]): boolean {
  if (last.size === 0) return path.length === 0 && (next.size > 0 || equalBytes(next.root, EMPTY_ROOT));
  return isConsistent(last, next, path);
}
