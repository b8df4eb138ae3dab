import type { Assertion } from "../../format/assertion.ts";
import type { Directory } from "../../format/directory.ts";
import type { LicenseBody, SignedLicense } from "../../format/license.ts";
import type { Observation } from "../../format/observation.ts";
import type { LifecycleEvent, SignedReceipt } from "../../format/receipt.ts";
import type { IntendedUse } from "../../format/request.ts";
import type { EncryptedKey } from "../../format/vault.ts";

// The registry's state, apart from its audit events. A record is immutable and never deleted: a transaction stores a
// new one under the same id. Times are Unix seconds.

export const SUBJECT_KINDS = ["person", "voice", "character", "brand", "work"] as const;
export const STATUSES = ["active", "pending", "paused", "disputed", "withdrawn"] as const;
export const AUTHORITIES = ["self", "agency_asserted", "consented", "verified"] as const;
export const RESTRICTED_STANDINGS = ["suspended", "disputed", "revoked", "archived"] as const;
export const MEMBER_ROLES = ["owner", "admin", "creator"] as const;

export interface Policy {
  readonly opt_out_cooling_seconds: number;
  /** A new subject is `pending` until the operator activates it. */
  readonly review_registrations: boolean;
  /** Commercial use of a high-risk subject requires its rights-holder's approval. */
  readonly review_high_risk: boolean;
  /** A license that is bound to an end user applies only to requests that identify one. */
  readonly require_user_binding: boolean;
  /** Decisions and reports per second for each provider. Absent or 0 is no limit. */
  readonly provider_rate_limit?: number;
  /** Terms that a new license may use in addition to the built-in vocabulary. */
  readonly extra_categories?: readonly string[];
  readonly extra_channels?: readonly string[];
  readonly extra_obligations?: readonly string[];
  readonly extra_rights?: readonly string[];
  readonly extra_territories?: readonly string[];
}

export interface OperatorKey extends EncryptedKey {
  readonly key_id: string;
  readonly activated_at: number | null;
  readonly deactivated_at: number | null;
}

export interface Config {
  readonly name: string;
  readonly prefix: string;
  readonly api: string;
  readonly sandbox: boolean;
  readonly steward_public_key_hex: string;
  readonly directory: Directory;
  readonly current_key: OperatorKey;
  /** Retired keys, and keys that are announced but not yet activated. */
  readonly other_keys: readonly OperatorKey[];
  readonly policy: Policy;
}

export interface Counters {
  readonly next_serial: number;
  /** Incremented whenever the subject index changes. */
  readonly index_version: number;
  /** Set by loss recovery. From then on, the clock bounds the serial; see serials.ts. */
  readonly serials_follow_clock?: true;
}

export interface Caller {
  readonly role: "operator" | "account" | "provider";
  readonly id: string;
}

/** Keyed by the hash of its token. */
export interface Credential extends Caller {
  readonly credential_id: string;
  readonly sandbox: boolean;
  readonly created_at: number;
  /** The actor who issued it. Release 0.1.0 did not record it. */
  readonly issued_by?: string;
  readonly revoked_at: number | null;
}

export interface Provider {
  readonly provider_id: string;
  readonly name: string;
  readonly signing_public_key_hex: string | null;
}

/** A rights-holder, a licensee, or both. */
export interface Account {
  readonly account_id: string;
  readonly name: string;
  readonly verified: boolean;
  /** An account with members is an organization. */
  readonly members: readonly { readonly account_id: string; readonly role: (typeof MEMBER_ROLES)[number] }[];
}

interface OptOut {
  readonly opt_out_id: string;
  readonly scope: string;
  readonly reason_class: string;
  readonly filed_by: Caller["role"];
  readonly effective_from: number;
}

/** A key that a subject no longer uses. */
export interface PreviousKey {
  readonly public_key_hex: string;
  readonly key_custody: "self" | "managed";
  readonly replaced_at: number;
  readonly reason: "replaced" | "transferred";
}

export interface Subject {
  readonly subject_id: string;
  readonly pg_code: string;
  readonly serial: number;
  readonly owner: string;
  readonly kind: (typeof SUBJECT_KINDS)[number];
  readonly aliases: readonly string[];
  readonly visibility: "public" | "private";
  readonly rules_text: string;
  readonly registered_at: number;
  readonly public_key_hex: string;
  /** The encrypted private key under managed custody, otherwise `null`. */
  readonly sealed_key: string | null;
  /** Set by the operator. The owner's pause is a separate member, so that neither can undo the other's. */
  readonly status: (typeof STATUSES)[number];
  readonly paused_by_owner: boolean;
  readonly authority: (typeof AUTHORITIES)[number];
  readonly restriction: (typeof RESTRICTED_STANDINGS)[number] | null;
  readonly high_risk: boolean;
  readonly minor: boolean;
  readonly reference_only: boolean;
  readonly vetoed_providers: readonly string[];
  readonly opt_outs: readonly OptOut[];
  readonly revocation_epoch: number;
  /** Aliases that resemble another subject's name. They are not published until the operator approves them. */
  readonly held_aliases?: readonly string[];
  readonly previous_keys?: readonly PreviousKey[];
  /** When the registry recovered from a loss. Nothing is allowed until the owner's confirmation clears it. */
  readonly unconfirmed_since?: number | undefined;
}

/** With no member set, it covers the whole license. */
export interface Revocation {
  readonly provider_id?: string | undefined;
  readonly modality?: string | undefined;
  readonly channel?: string | undefined;
  readonly territory?: string | undefined;
  readonly revoked_at: number;
}

export interface Usage {
  readonly uses: number;
  /** Allows that have not expired and have no receipt. */
  readonly in_flight: readonly { readonly decision_id: string; readonly expires_at: number }[];
  /** For each volume cap of the license, in order: the number of its latest period, and the uses in it. */
  readonly periods: readonly (readonly [period: number, uses: number])[];
}

export interface License {
  readonly signed: SignedLicense & { readonly signed_body: LicenseBody };
  /** The vault's MAC over `signed`, computed after both signatures were verified. */
  readonly stamp: string;
  readonly issued_at: number;
  readonly revocations: readonly Revocation[];
  readonly entitlement_active: boolean;
  /** Counted only where the license has a limit. */
  readonly usage: Usage;
}

export interface IdentityLink {
  readonly provider_identity_link_id: string;
  readonly provider_id: string;
  readonly provider_user_id: string;
  readonly licensee_id: string;
  readonly revoked: boolean;
}

export interface LicenseRequest {
  readonly request_id: string;
  readonly subject_id: string;
  readonly licensee_id: string;
  readonly use_case: string;
  readonly purpose: string;
  readonly duration_days: number;
  readonly message: string;
  readonly status: "pending" | "approved" | "declined";
  readonly license_id: string | null;
}

export interface Review {
  readonly review_id: string;
  readonly subject_id: string;
  readonly licensee_id: string;
  readonly provider_id: string;
  readonly license_id: string | null;
  readonly prompt_hash: string;
  readonly model: string;
  readonly modality: string;
  readonly intended_use: IntendedUse;
  readonly status: "pending" | "approved" | "declined";
}

/** The result of an allow: released or receipted. */
export type Outcome =
  | { readonly released: true }
  | {
      readonly released?: never;
      readonly receipt: SignedReceipt;
      readonly stages: readonly LifecycleEvent[];
      readonly observations: number;
    };

export interface StoredObservation {
  readonly observation: Observation;
  readonly payload_hash: string;
  readonly audit_event_id: string;
  readonly event_index: number;
}

/** The latest loss of acknowledged data. */
export interface Loss {
  readonly loss_id: string;
  /** The log's size when the registry recovered, or `null` until then. Earlier roots may cover lost events. */
  readonly log_size: number | null;
}

/** The progress of a job over many records. */
export interface JobProgress {
  readonly version: string;
  /** The next page: an index into the job's steps, and the last id that was processed. `null` once it is complete. */
  readonly cursor: { readonly step: number; readonly after: string } | null;
}

/** The record type of each kind. A comment states the key unless it is the record's own id. */
export interface Records {
  /** Keyed by `SINGLETON_ID`. */
  readonly config: Config;
  /** Keyed by `SINGLETON_ID`. */
  readonly counters: Counters;
  /** Keyed by `SINGLETON_ID`. */
  readonly loss: Loss;
  /** Keyed by the job's name. */
  readonly job: JobProgress;
  /** Keyed by the hash of a name's skeleton: the first subjects that used such a name, oldest first. */
  readonly skeleton: { readonly subject_ids: readonly string[] };
  /** Keyed by the subject's id. */
  readonly "subject-review": { readonly subject_id: string; readonly is_open: boolean };
  readonly credential: Credential;
  readonly provider: Provider;
  readonly account: Account;
  readonly subject: Subject;
  /** Keyed by the subject's PG code. */
  readonly code: { readonly subject_id: string };
  readonly license: License;
  /** Keyed by the pair of subject and licensee. */
  readonly grant: { readonly license_ids: readonly string[] };
  /** Keyed by the pair of provider and licensee. */
  readonly connection: { readonly active: boolean };
  /** Keyed by the hash of the code. */
  readonly "connection-code": {
    readonly provider_id: string;
    readonly licensee_id: string;
    readonly expires_at: number;
  };
  readonly link: IdentityLink;
  /** Keyed by the pair of provider and its own id for the user. */
  readonly user: { readonly link_id: string };
  readonly "license-request": LicenseRequest;
  /** Keyed by the pair of subject and licensee. It may include requests that have since been approved or declined. */
  readonly "pending-requests": { readonly request_ids: readonly string[] };
  readonly review: Review;
  /** Keyed by the decision id. */
  readonly outcome: Outcome;
  /** Keyed by the decision id. */
  readonly assertion: Assertion;
  /** Keyed by the pair of provider and event. */
  readonly observation: StoredObservation;
}

export type RecordKind = keyof Records;

export const SINGLETON_ID = "";
/** The parent of each `subject-review` that waits for the operator. */
export const OPEN_REVIEWS = "open";

export interface RecordSource {
  get<K extends RecordKind>(kind: K, id: string): Promise<Records[K] | undefined>;
}

/** Returns the parent key under which a record is listed, by kind. */
const PARENT_KEY_GETTERS: { readonly [K in RecordKind]?: (record: Records[K]) => string | null } = {
  credential: formatActor,
  subject: ({ owner }) => owner,
  "subject-review": ({ is_open }) => (is_open ? OPEN_REVIEWS : null),
  license: ({ signed }) => signed.signed_body.subject_id,
  "license-request": ({ subject_id }) => subject_id,
  review: ({ subject_id }) => subject_id,
};

export function getParentKey<K extends RecordKind>(kind: K, record: Records[K]): string | null {
  return PARENT_KEY_GETTERS[kind]?.(record) ?? null;
}

/** Formats a caller as an audit event's `actor`. */
export function formatActor({ role, id }: Caller): string {
  return `${role}:${id}`;
}

export async function getConfig(records: RecordSource): Promise<Config> {
  return (await records.get("config", SINGLETON_ID)) as Config;
}
