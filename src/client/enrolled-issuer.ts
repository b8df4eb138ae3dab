// A key can sign as its did:key or under any name that it is enrolled for. Each of those has a separate history.

import { splitSequence } from "../core/cose/cbor.ts";
import { encodeDidKey } from "../core/cose/did-key.ts";
import { computeThumbprintHex } from "../core/cose/key.ts";
import type { PublicKey } from "../core/crypto/keys.ts";
import type { IssuerKey } from "../core/scitt/policy/enrollment.ts";
import { MEDIA_TYPE } from "../core/scitt/scrapi.ts";
import { isSameKey } from "../core/scitt/service-key.ts";
import type { Issuer } from "../core/scitt/statement.ts";
import { BeforehandError } from "../util/errors.ts";
import { quote } from "../util/text.ts";
import type { Connection } from "./connection.ts";

export interface EnrolledName extends Pick<IssuerKey, "kid" | "retired"> {
  readonly iss: string;
}

/** Returns every name that `key` is or was enrolled for at the service, from verified policy statements. */
export async function fetchEnrolledNames(connection: Connection, key: PublicKey): Promise<EnrolledName[]> {
  const body = await connection.client.get("/policy", MEDIA_TYPE.sequence, { key: computeThumbprintHex(key) });
  const { policyState } = await connection.applyPolicyStatements(splitSequence(body, "the service's policy"));
  return [...policyState.enrollments.values()].flatMap(({ iss, keys }) =>
    keys.filter((record) => isSameKey(record.key, key)).map(({ kid, retired }) => ({ iss, kid, retired })),
  );
}

/**
 * Returns `issuer` with `iss` set. For a `sub` that this key has already registered, that is the name used then.
 * Otherwise it is the key's enrolled name; a key that was never enrolled keeps its did:key.
 * @throws BeforehandError `usage` if several names apply, or the key is retired under all of them.
 * @example const { iss } = await resolveIssuer(connection, { signer }, manifest.claimId);
 */
export async function resolveIssuer(connection: Connection, issuer: Issuer, sub: string): Promise<Issuer> {
  if (issuer.iss !== undefined) return issuer;
  const names = await fetchEnrolledNames(connection, issuer.signer.publicKey);
  if (names.length === 0) return issuer;

  const didKey = encodeDidKey(issuer.signer.publicKey);
  const identities = [{ iss: didKey, kid: issuer.kid }, ...names];
  const histories = await Promise.all(identities.map(({ iss }) => connection.getHistory({ iss, sub })));
  const used = identities.filter((_, index) => histories[index]?.entries.length);
  const candidates = used.length > 0 ? used : names.filter(({ retired }) => retired === undefined);
  const [chosen] = candidates;
  if (chosen && candidates.length === 1) return { ...issuer, iss: chosen.iss, kid: chosen.kid };

  const listNames = (list: readonly { iss: string }[]): string => list.map(({ iss }) => quote(iss)).join(", ");
  if (chosen) {
    throw new BeforehandError("usage", `this key can sign as ${listNames(candidates)}`, {
      reason: { kind: "issuer-ambiguous", didKey },
    });
  }
  throw new BeforehandError("usage", `this key was retired for ${listNames(names)}`, {
    reason: { kind: "issuer-key-retired", didKey },
  });
}
