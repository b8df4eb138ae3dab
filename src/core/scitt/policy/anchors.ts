import { BeforehandError, toBeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import { validatePath } from "../../x509/index.ts";
import { checkNamePattern, matchesNamePattern } from "../../x509/names.ts";
import { computeAnchorId, createPolicyRejection } from "./change.ts";

export interface Anchor {
  readonly id: string;
  readonly certificate: Uint8Array;
  /** Patterns for the issuer names that it may certify. */
  readonly names: readonly string[];
  readonly added: number;
  removed?: number | undefined;
}

/** A log's X.509 trust anchors, past and present. A method that throws leaves the state unchanged. */
export class Anchors {
  readonly all: Anchor[] = [];

  /** Adding an anchor again replaces its names. */
  add(certificate: Uint8Array, names: readonly string[], index: number): void {
    names.forEach(checkNamePattern);
    const id = computeAnchorId(certificate);
    const earlier = this.#findActive(id);
    if (earlier) earlier.removed = index;
    this.all.push({ id, certificate, names, added: index });
  }

  remove(id: string, index: number): void {
    const anchor = this.#findActive(id);
    if (!anchor) throw createPolicyRejection(`no active anchor has the SHA-256 ${id}`);
    anchor.removed = index;
  }

  findMatching(iss: string): Anchor[] {
    return this.all.filter(({ names }) => names.some((pattern) => matchesNamePattern(pattern, iss)));
  }

  /**
   * Validates the path from `chain` to an anchor that is active for `iss` at `index` and `time` (RFC 9943 §5.1.1.1).
   */
  async validateChain(iss: string, chain: readonly Uint8Array[], index: number, time: Date): Promise<void> {
    const anchors = this.findMatching(iss).filter(({ added, removed = index }) => added < index && index <= removed);
    let firstError: BeforehandError | undefined;
    for (const { certificate } of anchors) {
      const outcome = await validatePath(chain, certificate, iss, time).catch(toBeforehandError);
      if (!outcome) return;
      firstError ??= outcome;
    }
    throw firstError ?? new BeforehandError("bad-key", `no trust anchor may vouch for the issuer ${quote(iss)}`);
  }

  #findActive(id: string): Anchor | undefined {
    return this.all.find((anchor) => anchor.id === id && anchor.removed === undefined);
  }
}
