import { join } from "node:path";
import { formatRegistrationBound } from "../../../../profiles/prml/format.ts";
import type { Connection } from "../../../client/connection.ts";
import { computeExpiry, signChangeAfter, signHandover, signNextChange, signRotation } from "../../../client/policy.ts";
import { encodeDidKey } from "../../../core/cose/did-key.ts";
import { computeThumbprintHex } from "../../../core/cose/key.ts";
import type { Signer } from "../../../core/crypto/signature.ts";
import {
  type Action,
  type Admits,
  computeAnchorId,
  POLICY_TOPIC,
  readChange,
} from "../../../core/scitt/policy/change.ts";
import { checkRootKey } from "../../../core/scitt/policy/state.ts";
import { verifyPolicyChain } from "../../../core/scitt/policy-chain.ts";
import type { KeyPurpose } from "../../../core/scitt/service-key.ts";
import type { Statement } from "../../../core/scitt/statement.ts";
import { parseFingerprint } from "../../../core/scitt/trust.ts";
import { isStringOrUri } from "../../../core/x509/names.ts";
import { createFile, pathExists } from "../../../platform/files.ts";
import { readKeyFile } from "../../../platform/key-file.ts";
import { readCertificates, readPublicKey } from "../../../platform/public-key-files.ts";
import { createGenesis } from "../../../service/log/keyring.ts";
import { encodeUtf8 } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import {
  createServiceKey,
  GENESIS_FILE,
  ROOT_KEY_FILE,
  readOrCreateInitialKeys,
  writeRootSuccessor,
} from "../../server/service-keys.ts";
import { PROFILES } from "../../shared/profiles.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { serializeRegistrationTime } from "../reports/claim.ts";
import { formatPolicyChange, toPolicyChangeObject } from "../reports/policy.ts";
import { connectAndPin, connectToService, createServiceClient } from "../session.ts";
import { findSigner, loadIssuer } from "../signer.ts";

export interface ChangeFlags extends CommonFlags {
  readonly keys: string;
  readonly out?: string;
  /** The signed change's validity period, in hours. */
  readonly validFor?: number;
}

type KeySelectionFlags = ChangeFlags & { readonly all?: boolean; readonly since?: number };

const HEX_DIGEST = /^[0-9a-f]{64}$/i;
const MEDIA_TYPE = /^(\*|\d+|[\w!#$&^.+-]+\/[\w!#$&^.+-]+)$/;

export async function runPolicyInit(flags: ChangeFlags): Promise<Report> {
  const root = await findSigner(flags);
  if (!root || flags.key === undefined) throw new BeforehandError("usage", "specify the root key with --key");
  const genesis = await createGenesis({ ...(await readOrCreateInitialKeys(flags.keys)), root }, PROFILES);
  const path = join(flags.keys, GENESIS_FILE);
  if (!(await createFile(path, genesis.bytes))) throw new BeforehandError("usage", `${path} already exists`);
  const fingerprint = computeThumbprintHex(root.publicKey);
  return {
    json: { keys: flags.keys, fingerprint },
    lines: [
      `WROTE  ${flags.keys}: everything that a new service needs, except its root key`,
      formatRow("fingerprint", fingerprint),
    ],
  };
}

export function runPolicyAdmit(kinds: string[], flags: ChangeFlags): Promise<Report> {
  const { profiles, contentTypes } = classifyKinds(kinds);
  return editAdmissionRules(flags, (current) => ({
    ...current,
    profiles: [...new Set([...current.profiles, ...profiles])],
    contentTypes: [...new Set([...current.contentTypes, ...contentTypes])],
  }));
}

export function runPolicyReject(kinds: string[], flags: ChangeFlags): Promise<Report> {
  const removedKinds = Object.values(classifyKinds(kinds)).flat();
  return editAdmissionRules(flags, (current) => {
    const unlisted = removedKinds.find((kind) => ![...current.profiles, ...current.contentTypes].includes(kind));
    if (unlisted) throw new BeforehandError("usage", `the policy does not list ${quote(unlisted)}`);
    const isKept = (kind: string): boolean => !removedKinds.includes(kind);
    return { ...current, profiles: current.profiles.filter(isKept), contentTypes: current.contentTypes.filter(isKept) };
  });
}

export function runPolicyDidKey(state: "on" | "off", flags: ChangeFlags): Promise<Report> {
  return editAdmissionRules(flags, (current) => ({ ...current, didKey: state === "on" }));
}

export async function runPolicyEnrol(
  iss: string,
  keyFile: string,
  flags: ChangeFlags & { kid?: string },
): Promise<Report> {
  if (!isStringOrUri(iss))
    throw new BeforehandError("usage", `${quote(iss)} is not a name or a URI, such as https://evals.example`);
  const kid = flags.kid === undefined ? undefined : encodeUtf8(flags.kid);
  return applyPolicyChange({ action: "add-key", iss, key: await readPublicKey(keyFile), kid }, flags);
}

export async function runRetireKey(iss: string, key: string | undefined, flags: KeySelectionFlags): Promise<Report> {
  return applyPolicyChange({ action: "retire-key", iss, thumbprint: await getSelectedThumbprint(key, flags) }, flags);
}

export async function runCompromiseKey(
  iss: string,
  key: string | undefined,
  flags: KeySelectionFlags,
): Promise<Report> {
  return applyPolicyChange(
    { action: "compromise-key", iss, thumbprint: await getSelectedThumbprint(key, flags), since: flags.since },
    flags,
  );
}

export async function runAddAnchor(path: string, names: string[], flags: ChangeFlags): Promise<Report> {
  return applyPolicyChange({ action: "add-anchor", certificate: await readSingleCertificate(path), names }, flags);
}

export async function runRemoveAnchor(anchor: string, flags: ChangeFlags): Promise<Report> {
  const id = HEX_DIGEST.test(anchor) ? anchor.toLowerCase() : computeAnchorId(await readSingleCertificate(anchor));
  return applyPolicyChange({ action: "remove-anchor", anchor: id }, flags);
}

export function runRotateServiceKey(
  keyFile: string | undefined,
  flags: ChangeFlags & { purpose: KeyPurpose },
): Promise<Report> {
  const { purpose } = flags;
  return signAsRoot(flags, async (connection, root) => {
    const key =
      keyFile === undefined ? (await createServiceKey(flags.keys, purpose)).publicKey : await readPublicKey(keyFile);
    return signNextChange(connection, { action: "rotate-service-key", purpose, key }, root, getValidityOptions(flags));
  });
}

export async function runCompromiseServiceKey(key: string, flags: ChangeFlags): Promise<Report> {
  return applyPolicyChange({ action: "compromise-service-key", thumbprint: await resolveThumbprint(key) }, flags);
}

export async function runRotateRootKey(successorFile: string, flags: ChangeFlags): Promise<Report> {
  const successor = await readNewKey(successorFile);
  const iss = encodeDidKey(successor.publicKey);
  const report = await signAsRoot(flags, async (connection, root) => {
    const statement = await signHandover(connection, root, successor, getValidityOptions(flags));
    // On another machine there is no keys directory. The service's error then explains how to approve the key.
    if (await pathExists(flags.keys)) await writeRootSuccessor(flags.keys, successor.publicKey);
    return statement;
  });
  const nextStep = formatRow("next", `once it is in force, sign changes with --key ${successorFile} (${iss})`);
  return { ...report, lines: [...report.lines, nextStep] };
}

/** The only policy change that an issuer signs, rather than the root key. */
export async function runRotateKey(newKeyFile: string, flags: ChangeFlags): Promise<Report> {
  if (flags.issuer === undefined) throw new BeforehandError("usage", "specify your enrolled name with --issuer");
  const [issuer, newKey] = [await loadIssuer(flags), await readNewKey(newKeyFile)];
  const connection = await connectAndPin(flags);
  return registerOrWriteChange(
    await signRotation(connection, issuer, newKey, getValidityOptions(flags)),
    connection,
    flags,
  );
}

async function readNewKey(path: string): Promise<Signer> {
  const key = await readKeyFile(path);
  if (!key) throw new BeforehandError("usage", `there is no ${path}; create it with: beforehand keygen --out FILE`);
  return key;
}

export async function readRootKey(flags: CommonFlags & { readonly keys: string }): Promise<Signer> {
  const path = join(flags.keys, ROOT_KEY_FILE);
  const root = await (flags.key === undefined ? readKeyFile(path) : findSigner(flags));
  if (!root) throw new BeforehandError("usage", `there is no root key at ${path}; specify it with --key`);
  return root;
}

function applyPolicyChange(action: Action, flags: ChangeFlags): Promise<Report> {
  return signAsRoot(flags, (connection, root) => signNextChange(connection, action, root, getValidityOptions(flags)));
}

function editAdmissionRules(flags: ChangeFlags, edit: (current: Admits) => Admits): Promise<Report> {
  return signAsRoot(flags, async (connection, root) => {
    const { policyState } = await connection.getPolicyChain({ topic: POLICY_TOPIC });
    const action = { action: "admit", admits: edit(policyState.admits) } as const;
    return signChangeAfter(policyState, action, root, await computeExpiry(connection, getValidityOptions(flags)));
  });
}

/** Signs with the root key. No trust file is needed: a log cannot list a root key without that key's signature. */
async function signAsRoot(
  flags: ChangeFlags,
  sign: (connection: Connection, root: Signer) => Promise<Statement>,
): Promise<Report> {
  const root = await readRootKey(flags);
  const { policyState } = await verifyPolicyChain(await createServiceClient(flags).getPolicyStatements());
  checkRootKey(policyState, root.publicKey);
  const { fingerprint } = policyState;
  if (flags.fingerprint !== undefined && parseFingerprint(flags.fingerprint) !== fingerprint) {
    throw new BeforehandError(
      "usage",
      `the root key's log has the fingerprint ${fingerprint}, not ${flags.fingerprint}`,
    );
  }
  const connection = await connectToService({ ...flags, fingerprint });
  return registerOrWriteChange(await sign(connection, root), connection, flags);
}

async function registerOrWriteChange(
  statement: Statement,
  connection: Connection,
  { out }: ChangeFlags,
): Promise<Report> {
  const change = readChange(statement);
  if (out !== undefined) {
    if (!(await createFile(out, statement.bytes))) throw new BeforehandError("usage", `${out} already exists`);
    return {
      json: { change: toPolicyChangeObject(change), out },
      lines: [`SIGNED, NOT YET IN FORCE  ${formatPolicyChange(change)}`, formatRow("next", `beforehand submit ${out}`)],
    };
  }
  const registered = await connection.register(statement);
  return {
    json: {
      change: toPolicyChangeObject(change),
      index: registered.inclusion.index,
      registeredNoLaterThan: serializeRegistrationTime(registered),
    },
    lines: [`IN FORCE  ${formatPolicyChange(change)}`, formatRow("registered", formatRegistrationBound(registered))],
  };
}

function getValidityOptions({ validFor }: ChangeFlags): { validForMs?: number } {
  return validFor === undefined ? {} : { validForMs: validFor * 3_600_000 };
}

function classifyKinds(kinds: readonly string[]): Pick<Admits, "profiles" | "contentTypes"> {
  const names = kinds.map((kind) => kind.toLowerCase());
  const profiles = names.filter((kind) => PROFILES.some(({ name }) => name === kind));
  const contentTypes = names.filter((kind) => !profiles.includes(kind));
  const invalidType = contentTypes.find((type) => !MEDIA_TYPE.test(type));
  if (invalidType === undefined) return { profiles, contentTypes };
  throw new BeforehandError("usage", `${quote(invalidType)} is not a profile, a media type without parameters, or '*'`);
}

async function getSelectedThumbprint(
  key: string | undefined,
  { all = false }: KeySelectionFlags,
): Promise<string | undefined> {
  if (all === (key !== undefined)) throw new BeforehandError("usage", "specify either one key or --all");
  return key === undefined ? undefined : resolveThumbprint(key);
}

async function resolveThumbprint(key: string): Promise<string> {
  return HEX_DIGEST.test(key) ? key.toLowerCase() : computeThumbprintHex(await readPublicKey(key));
}

async function readSingleCertificate(path: string): Promise<Uint8Array> {
  const [certificate, extraCertificate] = await readCertificates(path);
  if (extraCertificate)
    throw new BeforehandError("usage", `${path} contains several certificates, but an anchor must be exactly one`);
  return certificate as Uint8Array;
}
