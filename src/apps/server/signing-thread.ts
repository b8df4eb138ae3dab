import type { Jwk } from "../../core/crypto/keys.ts";
import { importSigner, type Signer } from "../../core/crypto/signature.ts";
import { Batcher } from "../../platform/batcher.ts";
import { type SigningRequest, signWithSodium } from "../../platform/sodium.ts";
import { Thread } from "../../platform/thread.ts";
import { fromBase64Url } from "../../util/bytes.ts";

/** Small enough that the thread signs a commit's first decisions while the rest are being computed. */
const BATCH_SIZE = 32;
/** The two signatures of one decision take less time than a round trip to the thread. */
const MAX_LOCAL_BATCH_SIZE = 2;

/** Computes Ed25519 signatures on a worker thread, which starts when the first key is imported. */
export class SigningThread {
  #thread: Promise<Thread<SigningRequest, Uint8Array[]>> | undefined;

  readonly importSigner = async (privateKey: Jwk): Promise<Signer> => {
    this.#thread ??= Thread.start("#signing-worker");
    const thread = await this.#thread;
    const secret = Buffer.concat([privateKey.d, privateKey.x].map((part) => fromBase64Url(part as string)));
    const batcher = new Batcher<Uint8Array, Uint8Array>({
      maxSize: BATCH_SIZE,
      run: async (batch) =>
        batch.length <= MAX_LOCAL_BATCH_SIZE ? signWithSodium([secret, batch]) : thread.call([secret, batch]),
    });
    return { ...(await importSigner(privateKey)), sign: (data) => batcher.add(data) };
  };

  async stop(): Promise<void> {
    await (await this.#thread)?.stop();
  }
}
