import { BeforehandError } from "../../../util/errors.ts";
import { formatRfc3339, quote } from "../../../util/text.ts";
import { encodeDidKey, resolveDidKey } from "../../cose/did-key.ts";
import { computeThumbprintHex } from "../../cose/key.ts";
import type { PublicKey } from "../../crypto/keys.ts";
import { sha256Hex } from "../../crypto/primitives.ts";
import {
  findActiveKey,
  getKeyTypeForPurpose,
  isSameKey,
  KEY_PURPOSES,
  type KeyPurpose,
  type ServiceKey,
} from "../service-key.ts";
import type { Statement } from "../statement.ts";
import { Anchors } from "./anchors.ts";
import {
  type Action,
  type Admits,
  type Change,
  createPolicyRejection,
  formatAnchorTopic,
  formatIssuerTopic,
  getTopic,
  readChange,
  SERVICE_KEYS_TOPIC,
} from "./change.ts";
import { Enrollment } from "./enrollment.ts";
import type { Handover } from "./handover.ts";

/** An entry's position in the log. */
export interface Position {
  readonly index: number;
  /** The first index of its commit. */
  readonly first: number;
  /** Its receipt's time. */
  readonly time: Date;
}

interface Topic {
  readonly indexes: number[];
  last: string;
  lastByRoot: string;
}

/**
 * The policy state that results from a log's changes: who may register what, and the service's keys. The service,
 * auditors and verifiers all replay changes through this class. It verifies no signature.
 */
export class PolicyState {
  /** The did:key of the current root key. */
  root: string;
  /** Every root key that the log has had, oldest first. */
  readonly rootKeys: PublicKey[];
  /** The thumbprint of the first root key. */
  readonly fingerprint: string;
  /** The payload digests of entry 0 and of each change on the `keys` topic. */
  readonly keyChain: string[];
  /** The latest change of root key. */
  handover: Handover | undefined;
  admits: Admits;
  serviceKeys: readonly ServiceKey[];
  readonly enrollments = new Map<string, Enrollment>();
  readonly anchors = new Anchors();
  /** The index of the last change applied. */
  lastIndex = 0;
  readonly #genesis: string;
  readonly #topics = new Map<string, Topic>();

  /** Creates the initial state from entry 0, which RFC 9943 §5.1.2 admits without a policy check. */
  static async fromGenesis(genesis: Statement): Promise<PolicyState> {
    const change = readChange(genesis);
    if (change.action !== "begin") throw new BeforehandError("malformed", "the statement does not begin a policy");
    return new PolicyState(genesis, change, await resolveDidKey(genesis.iss));
  }

  private constructor({ iss, payload }: Statement, { admits, keys }: Change & { action: "begin" }, root: PublicKey) {
    this.root = iss;
    this.fingerprint = computeThumbprintHex(root);
    this.admits = admits;
    this.rootKeys = [root];
    this.#genesis = sha256Hex(payload);
    this.keyChain = [this.#genesis];
    this.serviceKeys = [];
    for (const { purpose, key } of keys) this.#rotateServiceKey(purpose, key, 0);
    const missingPurpose = KEY_PURPOSES.find((purpose) => !findActiveKey(this.serviceKeys, purpose));
    if (missingPurpose) throw new BeforehandError("malformed", `the policy names no ${missingPurpose} key`);
  }

  /**
   * Returns the `previous` value for `action`. Root-signed changes link only to one another, so that an attacker who
   * keeps rotating an issuer's key cannot invalidate them.
   */
  getPreviousDigest(action: Action): string {
    const topic = this.#topics.get(getTopic(action));
    return (action.action === "rotate-key" ? topic?.last : topic?.lastByRoot) ?? this.#genesis;
  }

  /** Applies an authenticated change, effective from the next index. If it throws, the state is unchanged. */
  apply(statement: Statement, position: Position): Change {
    const change = readChange(statement);
    const signerError = this.findSignerError(change, statement.iss);
    if (signerError) throw signerError;
    if (change.previous !== this.getPreviousDigest(change)) {
      throw createPolicyRejection(
        `this change does not follow the latest on ${quote(statement.sub)}; it is out of date, or for another log`,
      );
    }
    const expires = new Date(1000 * (change.expires ?? 0));
    if (position.time > expires)
      throw createPolicyRejection(`this change expired at ${formatRfc3339(expires)}; sign it again`);
    this.#applyAction(change, statement, position);

    const digest = sha256Hex(statement.payload);
    const topic = this.#topics.get(statement.sub) ?? { indexes: [], last: digest, lastByRoot: digest };
    this.#topics.set(statement.sub, topic);
    topic.indexes.push(position.index);
    topic.last = digest;
    if (change.action !== "rotate-key") topic.lastByRoot = digest;
    if (statement.sub === SERVICE_KEYS_TOPIC) this.keyChain.push(digest);
    if (change.action === "rotate-root-key") {
      this.handover = {
        rootKey: computeThumbprintHex(change.key),
        index: position.index,
        keyChain: [...this.keyChain],
      };
    }
    this.lastIndex = position.index;
    return change;
  }

  /** Returns the rejection if `iss` may not sign `change` now. */
  findSignerError(change: Change, iss: string): BeforehandError | undefined {
    const signer = change.action === "rotate-key" ? change.iss : this.root;
    if (iss === signer) return undefined;
    const expectedSigner = signer === this.root ? "the service's root key" : quote(signer);
    return createPolicyRejection(`only ${expectedSigner} may sign this policy statement, not ${quote(iss)}`);
  }

  getEnrollment(iss: string): Enrollment {
    const enrollment = this.enrollments.get(iss);
    if (enrollment) return enrollment;
    throw new BeforehandError("bad-key", `the issuer ${quote(iss)} is not enrolled, and is not a did:key`);
  }

  /** Returns the indexes of the policy statements for the service's keys, the keys of `iss`, and `topics`. */
  getEvidenceIndexes(iss?: string, ...topics: string[]): number[] {
    const anchors = iss === undefined ? [] : this.anchors.findMatching(iss).map(({ id }) => formatAnchorTopic(id));
    const requiredTopics = new Set([
      SERVICE_KEYS_TOPIC,
      ...(iss === undefined ? [] : [formatIssuerTopic(iss)]),
      ...anchors,
      ...topics,
    ]);
    return [0, ...[...requiredTopics].flatMap((topic) => this.#topics.get(topic)?.indexes ?? [])].sort((a, b) => a - b);
  }

  #applyAction(change: Change, { kid }: Statement, { index, first }: Position): void {
    switch (change.action) {
      case "begin":
        throw createPolicyRejection('the "begin" action is valid only at entry 0');
      case "admit":
        this.admits = change.admits;
        break;
      case "rotate-service-key":
        this.#rotateServiceKey(change.purpose, change.key, first);
        break;
      case "compromise-service-key":
        this.#compromiseServiceKey(change.thumbprint);
        break;
      case "rotate-root-key":
        this.#checkKeyUnused(change.key);
        this.root = encodeDidKey(change.key);
        this.rootKeys.push(change.key);
        break;
      case "add-key": {
        const enrollment = this.enrollments.get(change.iss) ?? new Enrollment(change.iss);
        enrollment.add(change.key, index, change.kid);
        this.enrollments.set(change.iss, enrollment);
        break;
      }
      case "retire-key":
        this.getEnrollment(change.iss).retire(change.thumbprint, index);
        break;
      case "compromise-key":
        this.getEnrollment(change.iss).markCompromised(change.thumbprint, change.since ?? index, index);
        break;
      case "rotate-key": {
        const enrollment = this.getEnrollment(change.iss);
        enrollment.rotate(enrollment.getSigningKey(kid, index), change.key, index);
        break;
      }
      case "add-anchor":
        this.anchors.add(change.certificate, change.names, index);
        break;
      case "remove-anchor":
        this.anchors.remove(change.anchor, index);
        break;
    }
  }

  #checkKeyUnused(key: PublicKey): void {
    if ([...this.rootKeys, ...this.serviceKeys.map((record) => record.key)].some((record) => isSameKey(record, key))) {
      throw createPolicyRejection("the service has used this key before, and keys cannot be reused");
    }
  }

  /** The new key signs the commit that registers it, so that an attacker with the old key cannot move the boundary. */
  #rotateServiceKey(purpose: KeyPurpose, key: PublicKey, from: number): void {
    this.#checkKeyUnused(key);
    const type = getKeyTypeForPurpose(purpose);
    if (key.type !== type) throw createPolicyRejection(`a ${purpose} key must be ${type}, not ${key.type}`);
    const old = findActiveKey(this.serviceKeys, purpose);
    if (old?.from === from) {
      const message = `the ${purpose} key has already changed in this commit; send the statement again`;
      throw new BeforehandError("rejected", message, { retryAfter: 1 });
    }
    const kept = this.serviceKeys.map((record) => (record === old ? { ...old, until: from } : record));
    this.serviceKeys = [...kept, { purpose, key, from }];
  }

  #compromiseServiceKey(thumbprint: string): void {
    const target = this.serviceKeys.find(({ key }) => computeThumbprintHex(key) === thumbprint);
    if (!target) throw createPolicyRejection(`the service has no key with the thumbprint ${thumbprint}`);
    if (target.until === undefined)
      throw createPolicyRejection(`this is the ${target.purpose} key in use; rotate it first`);
    this.serviceKeys = this.serviceKeys.map((record) =>
      record === target ? { ...target, compromised: true } : record,
    );
  }
}

/** Throws unless `key` is the current root key. */
export function checkRootKey({ root }: Pick<PolicyState, "root">, key: PublicKey): void {
  if (encodeDidKey(key) !== root)
    throw new BeforehandError("usage", `this is not the service's root key, which is ${root}`);
}
