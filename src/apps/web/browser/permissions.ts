import { parseStrictJson } from "../../../../profiles/pregen/format/json.ts";
import { acceptDirectory } from "../../../../profiles/pregen/verify/directory.ts";
import {
  type DocumentVerificationResult,
  toInvalidResult,
  verifyDocument,
} from "../../../../profiles/pregen/verify/document.ts";
import { detectKind } from "../../../../profiles/pregen/verify/kind.ts";
import { parseKeyOption, parseKeySet } from "../../../../profiles/pregen/verify/operators.ts";
import type { Trust } from "../../../core/scitt/trust.ts";
import { BeforehandError } from "../../../util/errors.ts";
import type { InputFile } from "./claims.ts";

/** The trusted PRE-GEN signers, and the logs that are trusted for timestamps. */
export interface RegistryTrust {
  readonly operatorKeys: readonly string[];
  readonly directory: InputFile | undefined;
  readonly keySet: InputFile | undefined;
  readonly trust: Trust;
}

/** Whether the file appears to be a PRE-GEN object. This only selects the verifier, which parses it strictly. */
export function isPregen({ bytes }: InputFile): boolean {
  try {
    const value = JSON.parse(new TextDecoder().decode(bytes));
    return detectKind(value) !== undefined || value.schema_version.startsWith("pg.");
  } catch {
    return false;
  }
}

/** Verifies a signed PRE-GEN object. */
export async function verifyPregenFile(
  { bytes }: InputFile,
  registries: RegistryTrust,
): Promise<DocumentVerificationResult> {
  const { directory, keySet, trust } = registries;
  const operatorKeys = registries.operatorKeys.map((hex) => parseKeyOption("the operator's key", hex));
  if (operatorKeys.length === 0 && !directory) {
    throw new BeforehandError("usage", "no PRE-GEN registry is trusted: enter its key or the signed directory below");
  }
  try {
    return await verifyDocument(bytes, {
      operatorKeys,
      trust,
      directory: directory && (await acceptDirectory(parseStrictJson(directory.bytes, directory.name))),
      keySet: keySet && (await parseKeySet(parseStrictJson(keySet.bytes, keySet.name))),
    });
  } catch (error) {
    return toInvalidResult(error);
  }
}
