import { equalBytes } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import { computeThumbprint, computeThumbprintHex } from "../../cose/key.ts";
import type { PublicKey } from "../../crypto/keys.ts";
import { isStringOrUri } from "../../x509/names.ts";
import { isSameKey } from "../service-key.ts";
import { createPolicyRejection } from "./change.ts";

export interface Compromise {
  /** The index of the compromise notice. */
  readonly notice: number;
  /** The index of the first entry that an attacker may have signed. */
  readonly since: number;
}

export interface IssuerKey {
  readonly key: PublicKey;
  readonly kid: Uint8Array;
  /** The index of the entry that added the key. It is valid from the next index. */
  readonly added: number;
  /** The index of the entry that retired the key, which is the last that it may sign. */
  retired?: number | undefined;
  compromise?: Compromise | undefined;
  /** The key that rotated to this one. */
  readonly parent?: IssuerKey | undefined;
}

/** Bounds the evidence that an issuer can make its verifiers read. The operator can still add keys. */
const MAX_KEYS_BY_ROTATION = 200;

/** Self-certifying names and service names cannot be enrolled. */
const RESERVED_NAME = /^(did:key:|did:x509:|urn:ietf:params:oauth:ckt:)/i;

/** A named issuer's keys, past and present. A method that throws leaves the state unchanged. */
export class Enrollment {
  readonly iss: string;
  readonly keys: IssuerKey[] = [];

  constructor(iss: string) {
    if (RESERVED_NAME.test(iss) || !isStringOrUri(iss))
      throw createPolicyRejection(`${quote(iss)} is not a name that can be enrolled`);
    this.iss = iss;
  }

  /** The key that `kid` names, provided that it may sign the entry at `index`. */
  getSigningKey(kid: Uint8Array | undefined, index: number): IssuerKey {
    const record = this.findKey(kid);
    if (!record || index <= record.added) {
      throw new BeforehandError("bad-key", `the statement's kid names no key that is enrolled for ${quote(this.iss)}`);
    }
    if (record.retired !== undefined && index > record.retired) {
      const status = record.compromise?.notice === record.retired ? "marked compromised" : "retired";
      throw new BeforehandError("bad-key", `this key of ${quote(this.iss)} was ${status} at entry ${record.retired}`);
    }
    return record;
  }

  findKey(kid: Uint8Array | undefined): IssuerKey | undefined {
    return kid && this.keys.find((record) => equalBytes(record.kid, kid));
  }

  add(key: PublicKey, index: number, kid: Uint8Array = computeThumbprint(key), parent?: IssuerKey): void {
    if (this.findKey(kid) || this.keys.some((record) => isSameKey(record.key, key))) {
      throw createPolicyRejection(`${quote(this.iss)} has had this key or kid before; neither can be reused`);
    }
    this.keys.push({ key, kid: Uint8Array.from(kid), added: index, parent });
  }

  rotate(from: IssuerKey, to: PublicKey, index: number): void {
    if (this.keys.length >= MAX_KEYS_BY_ROTATION) {
      throw createPolicyRejection(
        `${quote(this.iss)} has had ${this.keys.length} keys, so only the operator can add another`,
      );
    }
    this.add(to, index, computeThumbprint(to), from);
    from.retired = index;
  }

  retire(keyThumbprint: string | undefined, index: number): void {
    const active = this.#selectKeys(keyThumbprint).filter(({ retired }) => retired === undefined);
    if (active.length === 0) throw createPolicyRejection(`${quote(this.iss)} has no such key in use`);
    for (const record of active) record.retired = index;
  }

  /**
   * Marks the selected keys compromised, and those rotated from them at or after `since`, which may be the attacker's.
   */
  markCompromised(keyThumbprint: string | undefined, since: number, notice: number): void {
    if (since > notice)
      throw createPolicyRejection(
        `a key cannot have been compromised since entry ${since}, which is after this notice at entry ${notice}`,
      );
    const compromisedKeys = new Set(this.#selectKeys(keyThumbprint));
    for (const record of this.keys) {
      if (record.parent && compromisedKeys.has(record.parent) && record.added >= since) compromisedKeys.add(record);
    }
    for (const record of compromisedKeys) {
      record.retired ??= notice;
      if (!record.compromise || since < record.compromise.since) record.compromise = { notice, since };
    }
  }

  #selectKeys(keyThumbprint: string | undefined): IssuerKey[] {
    const selected = this.keys.filter(
      ({ key }) => keyThumbprint === undefined || computeThumbprintHex(key) === keyThumbprint,
    );
    if (selected.length === 0)
      throw createPolicyRejection(`${quote(this.iss)} has no key with the thumbprint ${keyThumbprint}`);
    return selected;
  }
}
