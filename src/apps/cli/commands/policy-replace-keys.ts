import { readChange } from "../../../core/scitt/policy/change.ts";
import { KEY_PURPOSES, type KeyPurpose } from "../../../core/scitt/service-key.ts";
import type { Statement } from "../../../core/scitt/statement.ts";
import { parseFingerprint } from "../../../core/scitt/trust.ts";
import { createFile, createPrivateDirectory, pathExists } from "../../../platform/files.ts";
import { parseKeyState } from "../../../service/log/key-replacement.ts";
import { joinBytes } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import type { OpenLogOptions } from "../../server/open-log.ts";
import { prepareKeyReplacement, type ReplacementRequest, replaceServiceKeys } from "../../server/replace-keys.ts";
import { getKeysDirectory } from "../../server/service-keys.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { formatPolicyChange, toPolicyChangeObject } from "../reports/policy.ts";
import { createServiceClient } from "../session.ts";
import { readRootKey } from "./policy.ts";

type PurposeList = readonly (KeyPurpose | "all")[];

interface ReplaceFlags extends CommonFlags, OpenLogOptions {
  readonly lost?: PurposeList;
  readonly stolen?: PurposeList;
  readonly worker?: boolean;
  readonly out?: string;
}

export async function runReplaceServiceKeys(flags: ReplaceFlags): Promise<Report> {
  const [lost, stolen] = [expandPurposes(flags.lost), expandPurposes(flags.stolen)];
  if (lost.length + stolen.length === 0) {
    throw new BeforehandError("usage", "specify the keys to replace with --lost or --stolen");
  }
  if ((flags.worker === true) !== (flags.out !== undefined)) {
    throw new BeforehandError("usage", "--worker and --out must both be set or both be omitted");
  }
  const root = await readRootKey({ ...flags, keys: getKeysDirectory(flags) });
  const fingerprint = flags.fingerprint === undefined ? undefined : parseFingerprint(flags.fingerprint);
  const request = { root, fingerprint, lost, stolen };
  if (flags.out !== undefined) return signForWorker(request, flags.out, flags);

  const { statements, indexes } = await replaceServiceKeys(flags, request);
  const nextSteps = [`start the service, and back up ${getKeysDirectory(flags)}`];
  if ([...lost, ...stolen].includes("checkpoint")) {
    nextSteps.push("give each witness the new verifier key: beforehand checkpoint --vkey");
  }
  if (stolen.length > 0) nextSteps.push("tell verifiers to run `beforehand trust add URL` again");
  return createReplacementReport("IN FORCE", statements, { indexes }, nextSteps);
}

async function signForWorker(request: ReplacementRequest, out: string, flags: ReplaceFlags): Promise<Report> {
  const outputExistsError = new BeforehandError("usage", `${out} already exists`);
  if (await pathExists(out)) throw outputExistsError;
  const state = parseKeyState(await createServiceClient(flags).get("/operator/keys", "application/json"));
  await createPrivateDirectory(getKeysDirectory(flags));
  const statements = await prepareKeyReplacement(state, getKeysDirectory(flags), request);
  if (!(await createFile(out, joinBytes(statements.map(({ bytes }) => bytes))))) throw outputExistsError;
  return createReplacementReport("SIGNED, NOT YET IN FORCE", statements, { out }, [
    "put the output of `beforehand policy export-keys --no-genesis` in the Worker's secret",
    `within an hour, POST ${out} to /operator/keys`,
  ]);
}

function expandPurposes(list: PurposeList = []): KeyPurpose[] {
  return KEY_PURPOSES.filter((purpose) => list.includes(purpose) || list.includes("all"));
}

function createReplacementReport(status: string, statements: Statement[], result: object, nextSteps: string[]): Report {
  const changes = statements.map(readChange);
  return {
    json: { changes: changes.map(toPolicyChangeObject), ...result },
    lines: [
      ...changes.map((change) => `${status}  ${formatPolicyChange(change)}`),
      ...nextSteps.map((step) => formatRow("next", step)),
    ],
  };
}
