import type { Signer } from "../../core/crypto/signature.ts";
import { getConsistencySpans, getInclusionSpans, type Span } from "../../core/merkle/spans.ts";
import { readHashes, type StoredHashReader } from "../../core/merkle/tree.ts";
import type { WitnessProof } from "../../core/scitt/witnessed.ts";
import { type Checkpoint, formatCheckpoint, formatOrigin, parseCheckpoint } from "../../core/tlog/checkpoint.ts";
import { createNoteKey, type Note, type NoteKey, parseNote, signNote, verifyNote } from "../../core/tlog/note.ts";
import { encodeEntries, formatTilePath, getTile, getTileSpans, TILE_WIDTH, type Tile } from "../../core/tlog/tile.ts";
import { joinBytes } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import type { Log } from "./log.ts";

/** A checkpoint as a signed note, with one witness's cosignature. */
export interface CosignedCheckpoint {
  readonly size: number;
  readonly note: string;
}

/** The storage that `Tlog` needs. Reads return only durable data. */
export interface TlogStore {
  readonly readStoredHashes: StoredHashReader;
  /** Returns the SHA-256 of each statement in `span`. */
  readEntryHashes(span: Span): Promise<Uint8Array[]>;
  /** Stores `cosigned` unless one exists for that witness and size, so concurrent nodes do not conflict. */
  addCosigned(vkey: string, cosigned: CosignedCheckpoint): Promise<void>;
  /** Returns the largest tree size that the witness `vkey` has cosigned, or 0. */
  getCosignedSize(vkey: string): Promise<number>;
  /** Returns the smallest cosigned checkpoint that covers entry `index`, for each current or former witness. */
  listCoveringCheckpoints(index: number): Promise<CosignedCheckpoint[]>;
}

/** Presents a log as C2SP checkpoints and tiles, over the same Merkle tree as its receipts. */
export class Tlog {
  readonly origin: string;
  readonly store: TlogStore;
  readonly #log: Log;

  constructor(log: Log, store: TlogStore) {
    this.origin = formatOrigin(log.fingerprint);
    this.store = store;
    this.#log = log;
  }

  /** Returns the number of entries in the log. */
  async getSize(): Promise<number> {
    return (await this.#log.reader.getHead()).size;
  }

  /**
   * Returns the verifier key of the active checkpoint key.
   * @throws BeforehandError if that key is missing or signing is disabled.
   */
  async getVkey(): Promise<string> {
    return createNoteKey(this.origin, "log", (await this.#getSigner()).publicKey).vkey;
  }

  /**
   * Returns the current tree size and its signed checkpoint.
   * @throws BeforehandError if the checkpoint key is missing or signing is disabled.
   */
  async signCheckpoint(): Promise<{ size: number; note: Note }> {
    // The head is read before the signer, so that a key never signs a tree that contains its own retirement.
    const { size, root } = await this.#log.reader.getHead();
    await this.#log.rollbackGuard.recordHead({ size, root });
    const text = formatCheckpoint({ origin: this.origin, size, root });
    return { size, note: await signNote(text, this.origin, await this.#getSigner()) };
  }

  /**
   * Checks a checkpoint against the database. Text that this log did not sign is ignored, so `source` alone cannot
   * disable signing.
   * @param note The checkpoint, as a signed note.
   * @param source Names the note's origin in the error message.
   * @throws RollbackError, and disables signing, if this log signed `note` and the database does not extend it.
   */
  async checkCheckpoint(note: string, source: string): Promise<void> {
    const keys = (await this.#log.reader.getPolicy()).serviceKeys
      .filter(({ purpose, compromised }) => purpose === "checkpoint" && !compromised)
      .map(({ key }) => createNoteKey(this.origin, "log", key));
    const checkpoint = await verifyCheckpoint(note, keys).catch(toBeforehandError);
    if (checkpoint instanceof BeforehandError || checkpoint.origin !== this.origin || checkpoint.size === 0) return;
    await this.#log.rollbackGuard.checkSignedHead(checkpoint, source);
  }

  /**
   * Returns the hashes or entries of `tile`.
   * @throws BeforehandError `not-found` if the log is too small to contain it.
   */
  async readTile(tile: Tile): Promise<Uint8Array> {
    if (getTile(tile.level, tile.index, await this.getSize()).width < tile.width) {
      throw new BeforehandError("not-found", `the log does not contain ${formatTilePath(tile)} yet`);
    }
    if (tile.level !== "entries") return joinBytes(await readHashes(this.store.readStoredHashes, getTileSpans(tile)));
    const start = tile.index * TILE_WIDTH;
    return encodeEntries(await this.store.readEntryHashes({ start, end: start + tile.width }));
  }

  /** Returns the consistency proof from `oldSize` to `newSize`, which is empty if `oldSize` is 0. */
  async getConsistencyPath(oldSize: number, newSize: number): Promise<Uint8Array[]> {
    return oldSize === 0 ? [] : readHashes(this.store.readStoredHashes, getConsistencySpans(oldSize, newSize));
  }

  /**
   * Returns each witness's earliest checkpoint that covers entry `index`, with the inclusion proof.
   * @throws BeforehandError `not-found` if there is no such entry.
   */
  async getWitnessProofs(index: number): Promise<WitnessProof[]> {
    if (index >= (await this.getSize())) throw new BeforehandError("not-found", `the log has no entry ${index}`);
    return Promise.all(
      (await this.store.listCoveringCheckpoints(index)).map(async ({ size, note }) => ({
        index,
        path: await readHashes(this.store.readStoredHashes, getInclusionSpans(index, size)),
        checkpoint: note,
      })),
    );
  }

  async #getSigner(): Promise<Signer> {
    return (await this.#log.keyring.getSigner("checkpoint", await this.#log.reader.getPolicy())).signer;
  }
}

async function verifyCheckpoint(note: string, keys: readonly NoteKey[]): Promise<Checkpoint> {
  return parseCheckpoint((await verifyNote(parseNote(note), keys)).text);
}
