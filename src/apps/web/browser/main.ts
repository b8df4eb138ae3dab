import { MAX_BUNDLE_BYTES } from "../../../../profiles/prml/bundle.ts";
import { splitSequence } from "../../../core/cose/cbor.ts";
import { extendTrust, verifyPolicyChain } from "../../../core/scitt/policy-chain.ts";
import { NO_TRUST, parseFingerprint, parseTrust, type Trust } from "../../../core/scitt/trust.ts";
import { fromBase64Url } from "../../../util/bytes.ts";
import { BeforehandError, getErrorMessage } from "../../../util/errors.ts";
import { parseDecimalNumber, quote } from "../../../util/text.ts";
import { type Content, markup, renderCode } from "../markup.ts";
import { type InputFile, parseIfOnlyManifests, verifyClaimFiles } from "./claims.ts";
import { isPregen, verifyPregenFile } from "./permissions.ts";
import { renderClaimReport, renderErrorReport, renderManifestReport, renderPermissionReport } from "./report.ts";

// The verify page. Its Content-Security-Policy forbids every connection, and nothing here attempts one.

const MAX_FILES = 100;

const getElement = (id: string): HTMLElement => document.getElementById(id) as HTMLElement;
const getInput = (id: string): HTMLInputElement => getElement(id) as HTMLInputElement;

/** Loaded eagerly: a request triggered by a certificate would reveal to the log that the user's files contain one. */
const certificateModules = Promise.all([import("../../../core/x509/leaf.ts"), import("../../../core/x509/path.ts")]);

/** Keyed by name, so that a file that is dropped again replaces the earlier one. */
const files = new Map<string, File>();
let latestRunId = 0;

async function refreshResult(): Promise<void> {
  const runId = ++latestRunId;
  const hasTrustFile = !!getInput("trust").files?.length;
  getInput("fingerprint").disabled = hasTrustFile;
  getElement("distrust").hidden = !hasTrustFile;
  getElement("selection").hidden = files.size === 0;
  setContent(
    "names",
    [...files.keys()].map((name) => markup`${renderCode(name)} `),
  );
  // Clear the previous result, which applies to different files.
  setContent("result", files.size > 0 && markup`<p class="empty">Verifying…</p>`);
  getElement("result").ariaBusy = "true";
  const report = files.size > 0 && (await verifyFiles().catch((error) => renderErrorReport(getErrorMessage(error))));
  if (runId !== latestRunId) return;
  setContent("result", report);
  getElement("result").ariaBusy = "false";
}

function setContent(id: string, content: Content): void {
  getElement(id).innerHTML = `${markup`${content}`}`;
}

async function verifyFiles(): Promise<Content> {
  if (files.size > MAX_FILES)
    throw new BeforehandError("too-large", `${files.size} files are selected, expected at most ${MAX_FILES}`);
  const inputFiles = await Promise.all([...files.values()].map(readFile));
  const pregenFiles = inputFiles.filter(isPregen);
  const claimFiles = inputFiles.filter((file) => !pregenFiles.includes(file));
  await Promise.all([certificateModules, checkBrowser()]);
  return [
    claimFiles.length > 0 && (await verifyClaims(claimFiles)),
    await Promise.all(pregenFiles.map(verifyPermission)),
  ];
}

async function verifyClaims(inputFiles: readonly InputFile[]): Promise<Content> {
  const manifests = parseIfOnlyManifests(inputFiles);
  if (manifests) return manifests.map(renderManifestReport);
  const trust = await readSelectedTrust();
  if (!trust) throw new BeforehandError("usage", "no service is trusted: enter a fingerprint or a trust file below");
  const results = await verifyClaimFiles(inputFiles, {
    trust,
    issuer: getInput("issuer").value.trim() || undefined,
    mode: getInput("bare").checked ? "hash-only" : undefined,
    assumeSequencing: getInput("sequencing").checked,
    observed: parseObservedValue(),
  });
  return results.map(renderClaimReport);
}

async function verifyPermission(file: InputFile): Promise<Content> {
  const verification = await verifyPregenFile(file, {
    operatorKeys: getInput("operator-keys")
      .value.split(/[\s,]+/)
      .filter(Boolean),
    directory: await readSelectedFile("directory"),
    keySet: await readSelectedFile("key-set"),
    trust: (await readSelectedTrust()) ?? NO_TRUST,
  });
  return renderPermissionReport(file.name, verification);
}

async function readSelectedFile(id: string): Promise<InputFile | undefined> {
  const file = getInput(id).files?.[0];
  return file && readFile(file);
}

async function readFile(file: File): Promise<InputFile> {
  if (file.size > MAX_BUNDLE_BYTES)
    throw new BeforehandError("too-large", `${file.name} exceeds the limit of ${MAX_BUNDLE_BYTES} bytes`);
  const contents = await file.arrayBuffer().catch(() => {
    throw new BeforehandError(
      "usage",
      `${file.name} cannot be read: it is a directory, or has changed since you chose it`,
    );
  });
  return { name: file.name, bytes: new Uint8Array(contents) };
}

/** Without this check, a browser that lacks Ed25519 would report valid evidence as forged. */
async function checkBrowser(): Promise<void> {
  if (!isSecureContext) {
    throw new BeforehandError(
      "usage",
      "browsers check signatures only on HTTPS pages; use the verifier as one file, linked below",
    );
  }
  await crypto.subtle.generateKey("Ed25519", false, ["sign"]).catch(() => {
    throw new BeforehandError("usage", "this browser cannot check Ed25519 signatures; use a newer one");
  });
}

/** A trust file overrides the fingerprint. A trust file that is dropped with the evidence is never trusted. */
async function readSelectedTrust(): Promise<Trust | undefined> {
  const [file, fingerprint] = [await readSelectedFile("trust"), getInput("fingerprint").value.trim()];
  if (!file && !fingerprint) return undefined;
  const trust = file
    ? parseTrust(file.bytes, file.name)
    : { services: [{ fingerprint: parseFingerprint(fingerprint), urls: [], keys: [] }] };
  const { policy } = getElement("verifier").dataset;
  return policy
    ? extendTrust(trust, await verifyPolicyChain(splitSequence(fromBase64Url(policy), "the policy"), trust))
    : trust;
}

function parseObservedValue(): number | undefined {
  const text = getInput("observed").value.trim();
  const value = parseDecimalNumber(text);
  if (text && value === undefined)
    throw new BeforehandError("usage", `the observed value must be a number such as 0.871, not ${quote(text)}`);
  return value;
}

function addFiles(selectedFiles: FileList | null | undefined): void {
  for (const file of selectedFiles ?? []) files.set(file.name, file);
}

getElement("files").addEventListener("input", () => {
  addFiles(getInput("files").files);
  getInput("files").value = "";
});
getElement("verifier").addEventListener("input", refreshResult);

getElement("clear").addEventListener("click", () => {
  files.clear();
  getElement("files").focus();
  void refreshResult();
});

getElement("distrust").addEventListener("click", () => {
  getInput("trust").value = "";
  getElement("trust").focus();
  void refreshResult();
});

// Handled on the whole page, because the browser would navigate to a file that is dropped outside the drop zone.
addEventListener("dragover", (event) => {
  event.preventDefault();
  getElement("drop").classList.add("over");
});
addEventListener("dragleave", () => getElement("drop").classList.remove("over"));
addEventListener("drop", (event) => {
  getElement("drop").classList.remove("over");
  if ((event.target as Element).matches("[type=file]")) return;
  event.preventDefault();
  addFiles(event.dataTransfer?.files);
  void refreshResult();
});

// Files may have been selected before the script loaded.
addFiles(getInput("files").files);
void refreshResult();
