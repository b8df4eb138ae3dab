import { createPublicKey, X509Certificate } from "node:crypto";
import * as v from "valibot";
import { decodeCbor, splitSequence } from "../core/cose/cbor.ts";
import { resolveDidKey } from "../core/cose/did-key.ts";
import { decodeCoseKeySet } from "../core/cose/key.ts";
import { decodeJwk, jwkSchema, type PublicKey } from "../core/crypto/keys.ts";
import { isDidKey } from "../core/scitt/authenticate.ts";
import { verifyPolicyChain } from "../core/scitt/policy-chain.ts";
import { parseTrust, type Trust } from "../core/scitt/trust.ts";
import { BeforehandError, getErrorMessage, tryOrUndefined } from "../util/errors.ts";
import { parseJson } from "../util/schemas.ts";
import { readFile } from "./files.ts";
import { MAX_TRUST_BYTES } from "./trust-file.ts";

// Readers for files that contain public keys and certificates.

const SIGN1_TAG_BYTE = 0xd2;
const DER_SEQUENCE = 0x30;
const PEM_BLOCK = /-----BEGIN [^-]+-----[^-]+-----END [^-]+-----/g;

/** Reads the services that a file identifies: a trust file, a service's policy statements, or its receipt keys. */
export function readServiceFile(path: string): Promise<Trust> {
  return parseFile(path, "a trust file, a service's policy, or keys in COSE, JWK or PEM form", async (bytes) => {
    if (bytes[0] === SIGN1_TAG_BYTE)
      return { services: [(await verifyPolicyChain(splitSequence(bytes, "it"))).service] };
    if (/"services"\s*:/.test(new TextDecoder().decode(bytes))) return parseTrust(bytes, "it");
    return { services: [{ urls: [], keys: parseKeys(bytes).map((key) => ({ purpose: "receipt", key })) }] };
  });
}

/** Reads one public key from `source`: a did:key, or the path of a COSE key, a JWK, or a PEM key or certificate. */
export async function readPublicKey(source: string): Promise<PublicKey> {
  if (isDidKey(source)) return resolveDidKey(source);
  return parseFile(source, "one key in COSE, JWK or PEM form", (bytes) => {
    const keys = parseKeys(bytes);
    if (keys.length > 1) throw new Error(`it contains ${keys.length} keys`);
    return keys[0] as PublicKey;
  });
}

/** Returns the certificates of a PEM or DER file, as DER and in file order. */
export function readCertificates(path: string): Promise<Uint8Array[]> {
  return parseFile(path, "a certificate in PEM or DER form", (bytes) => {
    const blocks = findPemBlocks(bytes).filter((block) => block.includes("CERTIFICATE"));
    if (blocks.length === 0 && bytes[0] !== DER_SEQUENCE) throw new Error("it contains no certificate");
    return (blocks.length > 0 ? blocks : [bytes]).map((encoded) => new X509Certificate(encoded).raw);
  });
}

function parseKeys(bytes: Uint8Array): PublicKey[] {
  const [first = 0] = bytes;
  // A CBOR array or map. No UTF-8 text begins with these bytes.
  const keys = first >= 0x80 && first <= 0xbf ? decodeCoseKeySet(decodeCbor(bytes, "it")) : parseTextKeys(bytes);
  if (keys.length === 0) throw new Error("it contains no key that can verify signatures");
  return keys;
}

function parseTextKeys(bytes: Uint8Array): PublicKey[] {
  const blocks = findPemBlocks(bytes);
  if (blocks.length > 0) return blocks.map((pem) => decodeJwk(createPublicKey(pem).export({ format: "jwk" })));
  const { keys } = parseJson(bytes, v.object({ keys: v.optional(v.array(jwkSchema)) }), "it", "usage");
  const jwks = keys ?? [parseJson(bytes, jwkSchema, "it", "usage")];
  // RFC 7517 §5: a set may contain keys of other types or uses. If no key is usable, throw the first key's error.
  const usable = jwks.flatMap((jwk) => tryOrUndefined(() => decodeJwk(jwk)) ?? []);
  return usable.length > 0 ? usable : jwks.map(decodeJwk);
}

function findPemBlocks(bytes: Uint8Array): string[] {
  return new TextDecoder().decode(bytes).replaceAll(/\r\n?/g, "\n").match(PEM_BLOCK) ?? [];
}

async function parseFile<T>(path: string, expected: string, parse: (bytes: Uint8Array) => T | Promise<T>): Promise<T> {
  const bytes = await readFile(path, MAX_TRUST_BYTES);
  try {
    return await parse(bytes);
  } catch (cause) {
    throw new BeforehandError("usage", `${path} is not ${expected}: ${getErrorMessage(cause)}`, { cause });
  }
}
