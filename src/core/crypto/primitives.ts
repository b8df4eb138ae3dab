import { sha384, sha512 } from "@noble/hashes/sha2.js";
import type { Hash } from "./algorithms.ts";
import type { Backend } from "./backend.ts";
import { createNodeBackend } from "./backend-node.ts";
import { webBackend } from "./backend-web.ts";

// `getBuiltinModule` instead of an import, so that a browser bundler has nothing to resolve. workerd may also provide
// node:crypto, but fewer of its functions accept a KeyObject.
const isWorkerd = globalThis.navigator?.userAgent === "Cloudflare-Workers";
const nodeCrypto = isWorkerd ? undefined : globalThis.process?.getBuiltinModule?.("node:crypto");

/** The cryptographic backend for the current runtime. */
export const backend: Backend = nodeCrypto ? createNodeBackend(nodeCrypto) : webBackend;

export const sha256: (data: Uint8Array) => Uint8Array = backend.sha256;

/** Text is hashed as UTF-8. */
export const sha256Hex: (data: Uint8Array | string) => string = backend.sha256Hex;

/** Hashes `data` with `hash`, for formats in which the writer selects the algorithm. */
export function computeHash(hash: Hash, data: Uint8Array): Uint8Array {
  return hash === "SHA-256" ? sha256(data) : hash === "SHA-384" ? sha384(data) : sha512(data);
}
