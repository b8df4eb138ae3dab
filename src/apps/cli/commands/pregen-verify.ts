import { STEWARD_KEYS } from "../../../../profiles/pregen/format/directory.ts";
import { parseStrictJson } from "../../../../profiles/pregen/format/json.ts";
import { acceptDirectory } from "../../../../profiles/pregen/verify/directory.ts";
import {
  type DocumentVerificationResult,
  MAX_DOCUMENT_BYTES,
  toInvalidResult,
  verifyDocument,
} from "../../../../profiles/pregen/verify/document.ts";
import { parseSentRequest } from "../../../../profiles/pregen/verify/echo.ts";
import type { DocumentKind } from "../../../../profiles/pregen/verify/kind.ts";
import { parseKeyOption, parseKeySet } from "../../../../profiles/pregen/verify/operators.ts";
import { readFile } from "../../../platform/files.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { type CommonFlags, isSetOnCommandLine } from "../flags.ts";
import { printDiagnostic, type Report } from "../output.ts";
import { readCachedDirectory, writeCachedDirectory } from "../pregen-directory-cache.ts";
import { createPregenReport } from "../reports/pregen-verification.ts";
import { loadTrust } from "../session.ts";
import { readJsonObjectFile } from "./pregen-inputs.ts";

export interface PregenVerifyFlags extends CommonFlags {
  readonly operatorKey?: readonly string[];
  readonly directory?: string;
  readonly stewardKey?: readonly string[];
  readonly keySet?: string;
  readonly subjectKey?: string;
  readonly providerKey?: string;
  readonly request?: string;
  readonly at?: number;
  readonly anchored?: boolean;
  readonly selfCustody?: boolean;
}

/** The kinds that an operator signs and that contain no key set of their own. */
const KINDS_WITHOUT_KEYS: readonly DocumentKind[] = ["decision", "license", "assertion", "audit-chain"];

export async function runPregenVerify(path: string, flags: PregenVerifyFlags): Promise<Report> {
  return createPregenReport(await verifyFile(path, flags).catch(toInvalidResult));
}

async function verifyFile(path: string, flags: PregenVerifyFlags): Promise<DocumentVerificationResult> {
  const { at, anchored, selfCustody } = flags;
  const operatorKeys = flags.operatorKey?.map((hex) => parseKeyOption("--operator-key", hex));
  const stewardKeys = flags.stewardKey?.map((hex) => parseKeyOption("--steward-key", hex)) ?? STEWARD_KEYS;
  const subjectKey = flags.subjectKey && parseKeyOption("--subject-key", flags.subjectKey);
  const providerKey = flags.providerKey && parseKeyOption("--provider-key", flags.providerKey);
  const request =
    flags.request === undefined ? undefined : parseSentRequest(await readJsonObjectFile(flags.request), flags.request);
  const [document, trust] = [await readDocument(path), await loadTrust(flags)];
  const keySet = flags.keySet === undefined ? undefined : await parseKeySet(await readJsonDocument(flags.keySet));

  let previousDirectory = await readCachedDirectory(stewardKeys);
  if (flags.directory !== undefined) {
    previousDirectory = await acceptDirectory(await readJsonDocument(flags.directory), {
      stewardKeys,
      previous: previousDirectory,
    });
    await writeCachedDirectory(previousDirectory, stewardKeys);
  }
  // A key pinned on its own may be that of a registry which the public directory does not list.
  const isPinnedOnly = operatorKeys && !flags.directory && !flags.stewardKey;
  if (flags.stewardKey && operatorKeys && !previousDirectory) {
    throw new BeforehandError("usage", "no directory of this --steward-key is known yet: specify one with --directory");
  }
  const directory = isPinnedOnly ? undefined : previousDirectory;
  if (keySet && !directory) {
    throw new BeforehandError("usage", "--key-set needs --directory: a key set alone makes no key trusted");
  }
  const keys = { operatorKeys, directory, keySet, subjectKey, providerKey };
  const requirements = { request, at, anchored, selfCustody };

  const verification = await verifyDocument(document, {
    ...keys,
    ...requirements,
    stewardKeys,
    previous: previousDirectory,
    trust,
  });
  const { kind } = verification;
  const uncheckedOption = kind && findUncheckedRequirement(kind, flags);
  if (uncheckedOption) {
    const message = `${uncheckedOption} was given, but does not apply to a document of the kind ${kind}`;
    return toInvalidResult(new BeforehandError("off-profile", message), kind);
  }
  if (kind) warnOfUnusedInputs(kind, flags);
  if (verification.directory) await writeCachedDirectory(verification.directory, stewardKeys);
  return verification;
}

/** Returns a trust option that is set but is not checked for `kind`. `verifyDocument` reports the other options. */
function findUncheckedRequirement(kind: DocumentKind, flags: PregenVerifyFlags): string | undefined {
  if (flags.operatorKey && (kind === "receipt" || kind === "directory")) return "--operator-key";
  if (flags.directory && kind === "receipt") return "--directory";
  if (flags.stewardKey && kind === "receipt") return "--steward-key";
  return isSetOnCommandLine(flags, "fingerprint") && kind !== "evidence" ? "--fingerprint" : undefined;
}

function warnOfUnusedInputs(kind: DocumentKind, flags: PregenVerifyFlags): void {
  if (flags.keySet && (flags.operatorKey || !KINDS_WITHOUT_KEYS.includes(kind))) {
    printDiagnostic(
      `warning: --key-set has no effect ${flags.operatorKey ? "with --operator-key" : `on the kind ${kind}`}`,
    );
  }
  if (isSetOnCommandLine(flags, "trust") && kind !== "evidence")
    printDiagnostic(`warning: --trust has no effect on the kind ${kind}`);
}

function readDocument(path: string): Promise<Uint8Array> {
  return readFile(path, MAX_DOCUMENT_BYTES);
}

async function readJsonDocument(path: string): Promise<unknown> {
  return parseStrictJson(await readDocument(path), path);
}
