import { LRUCache } from "lru-cache";
import { toBinaryString } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { formatRfc3339 } from "../../util/text.ts";
import { sleep } from "../../util/time.ts";
import { checkChainSize } from "../cose/x5chain.ts";
import type { PublicKey } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import { DID_X509_PREFIX, findNamedCa } from "./did-x509.ts";
import type { Validity } from "./path.ts";

// X.509 issuers. Nothing is fetched, so revocation is not checked. The modules that need pkijs load on first use.

type Chain = readonly Uint8Array[];

/**
 * Returns the leaf's key if the leaf may sign and certifies `iss`. The key is unauthenticated until `validatePath`
 * succeeds.
 */
export async function getLeafSigningKey(chain: Chain, iss: string): Promise<PublicKey> {
  checkChainSize(chain);
  return memoizeKey(chain, iss, async () => (await import("./leaf.ts")).validateLeafCertificate(chain, iss));
}

/** Validates the path from the leaf to `anchor` as of `time` (RFC 5280 §6). The chain is in order, leaf first. */
export async function validatePath(chain: Chain, anchor: Uint8Array, iss: string, time: Date): Promise<void> {
  checkChainSize(chain);
  if (Number.isNaN(time.getTime())) throw new BeforehandError("usage", "a path cannot be validated at an invalid time");
  const periods = await getCachedPathResult(chain, anchor, iss);
  // Validity has one-second resolution, and `notAfter` is inclusive (RFC 5280 §4.1.2.5).
  const second = Math.floor(time.getTime() / 1000) * 1000;
  for (const { label, notBefore, notAfter } of periods) {
    if (second < notBefore.getTime()) {
      throw new BeforehandError("bad-key", `${label} is not valid until ${formatRfc3339(notBefore)}`);
    }
    if (second > notAfter.getTime())
      throw new BeforehandError("bad-key", `${label} expired at ${formatRfc3339(notAfter)}`);
  }
}

/** Returns the certificate in `chain` that a did:x509 `iss` identifies, or `undefined` for any other kind of name. */
export async function findDidX509Anchor(chain: Chain, iss: string): Promise<Uint8Array | undefined> {
  checkChainSize(chain);
  return iss.startsWith(DID_X509_PREFIX) ? findNamedCa(chain, iss) : undefined;
}

/** Parses `der`, and throws unless it is a usable CA certificate. The caller checks expiry. */
export async function readAnchor(der: Uint8Array): Promise<{ subject: string; notAfter: Date }> {
  const { subject, notAfter } = await (await import("./path.ts")).checkAnchor(der);
  return { subject, notAfter };
}

/** Results are also keyed weakly by the `chain` object, so that they outlive LRU eviction while it is referenced. */
function getCachedPathResult(chain: Chain, anchor: Uint8Array, iss: string): Promise<Validity[]> {
  const chainResults = resultsByChain.get(chain) ?? new Map<string, Promise<Validity[]>>();
  const key = computeFingerprint(anchor) + iss;
  const result =
    chainResults.get(key) ??
    memoizePath([...chain, anchor], iss, async () => {
      // Yield to the event loop, so that a batch of new chains does not block other requests.
      await sleep();
      return (await import("./path.ts")).checkPath(chain, anchor, iss);
    });
  resultsByChain.set(chain, chainResults.set(key, result));
  return result;
}

const CACHE_BYTES = 8 * 1024 * 1024;
/** An upper bound on one cached result: an imported RSA key, the validity periods of the longest path, or an error. */
const RESULT_BYTES = 4096;

type CachedResult<T> = { value: T } | { error: BeforehandError };

/** Returns a memoizer for results, including errors, that depend only on a list of certificates and an issuer name. */
function createResultCache<T>(): (certificates: Chain, iss: string, validate: () => Promise<T>) => Promise<T> {
  // Promises are cached, so that a batch with a new chain validates it once.
  const cache = new LRUCache<string, Promise<CachedResult<T>>>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (_, key) => 2 * key.length + RESULT_BYTES,
  });
  return async (certificates, iss, validate) => {
    const key = `${certificates.length} ${certificates.map(computeFingerprint).join("")}${iss}`;
    let pending = cache.get(key);
    if (!pending) {
      pending = validate().then(
        (value) => ({ value }),
        (error) => {
          if (!(error instanceof BeforehandError)) cache.delete(key);
          return { error: toBeforehandError(error) };
        },
      );
      cache.set(key, pending);
    }
    const result = await pending;
    if ("value" in result) return result.value;
    throw result.error;
  };
}

function computeFingerprint(der: Uint8Array): string {
  return toBinaryString(sha256(der));
}

const memoizeKey = createResultCache<PublicKey>();
const memoizePath = createResultCache<Validity[]>();
const resultsByChain = new WeakMap<Chain, Map<string, Promise<Validity[]>>>();
