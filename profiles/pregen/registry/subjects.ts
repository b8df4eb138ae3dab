import { quote } from "../../../src/util/text.ts";
import { getNamespace, normalizeCode, parseCode, TEST_SERIAL_FLOOR } from "../format/code.ts";
import { DIRECTORY_PATH } from "../format/directory.ts";
import { createNotFoundError, RegistryHttpError } from "./errors.ts";
import {
  type Caller,
  type Config,
  type Credential,
  getConfig,
  type RecordSource,
  type Subject,
} from "./state/records.ts";

/** Finds a subject by PG code or by id. No id has the format of a code. */
export async function findSubject(records: RecordSource, name: string): Promise<Subject | undefined> {
  if (getNamespace(name) === undefined) return records.get("subject", name);
  const parsed = parseCode(name);
  if (parsed.valid) requireOwnNamespace(await getConfig(records), parsed.namespace);
  const entry = await records.get("code", normalizeCode(name));
  return entry && records.get("subject", entry.subject_id);
}

/** Throws a 421 for a code in another registry's namespace. */
export function requireOwnNamespace({ prefix, api }: Config, namespace: string): void {
  if (namespace === prefix) return;
  const members = { issuer: namespace, registries_url: api + DIRECTORY_PATH };
  throw new RegistryHttpError(
    421,
    "other_registry",
    `this code belongs to another registry: its prefix is ${quote(namespace)}, expected ${quote(prefix)}`,
    members,
  );
}

export async function requireSubject(records: RecordSource, name: string): Promise<Subject> {
  const subject = await findSubject(records, name);
  if (!subject) throw createNotFoundError(`there is no subject ${quote(name)}`);
  return subject;
}

/** Returns the subject if `caller` may manage it, and throws a 404 otherwise. */
export async function requireManagedSubject(records: RecordSource, caller: Caller, name: string): Promise<Subject> {
  const subject = await findSubject(records, name);
  if (!subject || !canManage(caller, subject))
    throw createNotFoundError(`there is no subject ${quote(name)} that the caller can access`);
  return subject;
}

export function canManage({ role, id }: Caller, { owner }: Subject): boolean {
  return role === "operator" || (role === "account" && id === owner);
}

/** A sandbox credential can access test subjects only. */
export function canAccess({ sandbox }: Credential, { serial }: Subject): boolean {
  return !sandbox || serial >= TEST_SERIAL_FLOOR;
}

export function getEffectiveStatus({ status, paused_by_owner, unconfirmed_since }: Subject): Subject["status"] {
  return status === "active" && (paused_by_owner || unconfirmed_since !== undefined) ? "paused" : status;
}

export function getCustody({ sealed_key }: Subject): "self" | "managed" {
  return sealed_key === null ? "self" : "managed";
}

/** A private subject's rules are shown only to callers with a credential. */
export function getVisibleRules({ visibility, rules_text }: Subject, isAuthenticated: boolean): string {
  return isAuthenticated || visibility === "public" ? rules_text : "";
}

/** Returns the public members of `subject`, including its custody. */
export function toPublicView(subject: Subject, isAuthenticated: boolean): Record<string, unknown> {
  const { subject_id, pg_code, visibility, aliases, public_key_hex, registered_at } = subject;
  return {
    ...{ subject_id, pg_code, status: getEffectiveStatus(subject), visibility, aliases, public_key_hex },
    rules_text: getVisibleRules(subject, isAuthenticated),
    key_custody: getCustody(subject),
    previous_keys: subject.previous_keys,
    registered_at: new Date(registered_at * 1000).toISOString(),
  };
}

export function toOwnerView(subject: Subject): Record<string, unknown> {
  const { sealed_key: _secret, serial: _serial, ...rest } = subject;
  return { ...rest, ...toPublicView(subject, true) };
}
