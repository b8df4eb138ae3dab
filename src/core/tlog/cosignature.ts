import { encodeUtf8, joinBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { END_OF_YEAR_9999 } from "../../util/time.ts";
import type { Signer } from "../crypto/signature.ts";
import { checkNoteSignature, findSignaturesByKey, type Note, type NoteKey, type NoteSignature } from "./note.ts";

// C2SP tlog-cosignature, Ed25519: a witness's assertion that, at the given time, the checkpoint was consistent with all
// that it had seen.

const TIME_BYTES = 8;

export interface Cosignature {
  readonly signature: NoteSignature;
  /** Epoch seconds, by the witness's clock. */
  readonly seconds: number;
}

export async function cosign(text: string, seconds: number, key: NoteKey, signer: Signer): Promise<NoteSignature> {
  const time = new Uint8Array(TIME_BYTES);
  new DataView(time.buffer).setBigUint64(0, BigInt(seconds));
  return {
    name: key.name,
    id: key.id,
    bytes: joinBytes([time, await signer.sign(encodeUtf8(formatSignedMessage(text, seconds)))]),
  };
}

/** Returns the cosignatures of `witness` on `note`. Throws if one with its name and key ID is invalid. */
export function verifyCosignatures(note: Note, witness: NoteKey): Promise<Cosignature[]> {
  return Promise.all(
    findSignaturesByKey(note, witness).map(async (signature) => {
      const seconds = signature.bytes.subarray(0, TIME_BYTES).reduce((sum, byte) => 256 * sum + byte, 0);
      if (seconds === 0 || seconds >= END_OF_YEAR_9999) {
        throw new BeforehandError(
          "bad-signature",
          `the cosignature of ${quote(witness.name)} has the invalid time ${seconds}`,
        );
      }
      await checkNoteSignature(witness, formatSignedMessage(note.text, seconds), signature.bytes.subarray(TIME_BYTES));
      return { signature, seconds };
    }),
  );
}

function formatSignedMessage(text: string, seconds: number): string {
  return `cosignature/v1\ntime ${seconds}\n${text}`;
}
