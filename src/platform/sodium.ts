import sodium from "sodium-native";
import type { SignatureCheck } from "../core/crypto/backend.ts";
import { backend } from "../core/crypto/primitives.ts";

/** libsodium verifies Ed25519 twice as fast as OpenSSL. It is a native module, so only the server loads it. */
export const verifyWithSodium: SignatureCheck = async (algorithm, key, data, signature) =>
  key.type === "Ed25519"
    ? sodium.crypto_sign_verify_detached(signature as Buffer, data as Buffer, key.x as Buffer)
    : backend.verify(algorithm, key, data, signature);

/** An Ed25519 seed followed by its public key, and the messages to sign. */
export type SigningRequest = readonly [secret: Uint8Array, messages: readonly Uint8Array[]];

/** Returns the Ed25519 signature of each message. libsodium signs twice as fast as OpenSSL. */
export function signWithSodium([secret, messages]: SigningRequest): Uint8Array[] {
  return messages.map((message) => {
    const signature = Buffer.allocUnsafe(sodium.crypto_sign_BYTES);
    sodium.crypto_sign_detached(signature, message as Buffer, secret as Buffer);
    return signature;
  });
}
