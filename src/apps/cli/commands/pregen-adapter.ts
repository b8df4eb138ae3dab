import { handleLevel1Request } from "../../../../profiles/pregen/verify/adapter.ts";
import { MAX_DOCUMENT_BYTES } from "../../../../profiles/pregen/verify/document.ts";
import { encodeUtf8, readAtMost } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import type { Report } from "../output.ts";

export async function runPregenAdapter(): Promise<Report> {
  const request = await readAtMost(process.stdin, MAX_DOCUMENT_BYTES);
  if (!request) throw new BeforehandError("too-large", `the request exceeds the limit of ${MAX_DOCUMENT_BYTES} bytes`);
  const response = await handleLevel1Request(request);
  return { json: response, lines: [], bytes: encodeUtf8(`${JSON.stringify(response)}\n`) };
}
