import { findPayloadFile, loadStatement } from "../../../../profiles/general/payload-file.ts";
import { MAX_BUNDLE_BYTES } from "../../../../profiles/prml/bundle.ts";
import { detectFileKind } from "../../../../profiles/prml/file-kind.ts";
import { inspectBundle } from "../../../../profiles/prml/inspect-bundle.ts";
import { inspectMessage } from "../../../core/scitt/inspect.ts";
import { readFile } from "../../../platform/files.ts";
import { BeforehandError } from "../../../util/errors.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { formatOutline, type Report } from "../output.ts";
import { loadTrust } from "../session.ts";

export async function runInspect(path: string, flags: CommonFlags): Promise<Report> {
  const bytes = await readFile(path, MAX_BUNDLE_BYTES);
  const kind = detectFileKind(path, bytes);
  if (kind === "manifest") throw new BeforehandError("usage", `${path} is neither a COSE message nor a bundle`);
  const options = { trust: await loadTrust(flags), formatError: formatErrorMessage };
  const inspection =
    kind === "bundle"
      ? await inspectBundle(bytes, options)
      : await inspectMessage(bytes, {
          ...options,
          loadStatement: async () => loadStatement(bytes, await findPayloadFile(path)),
        });
  return {
    json: inspection,
    lines: [
      `${path}: decoded, with each part checked independently. For a verdict, run \`beforehand verify\`.`,
      ...formatOutline(inspection),
    ],
  };
}
