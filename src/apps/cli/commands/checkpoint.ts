import { findActiveKey, type ServiceKey } from "../../../core/scitt/service-key.ts";
import { formatOrigin, parseCheckpoint } from "../../../core/tlog/checkpoint.ts";
import { createNoteKey, parseNote, verifyNote } from "../../../core/tlog/note.ts";
import { toHex } from "../../../util/bytes.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { connectToService } from "../session.ts";

/** The verifier key is taken from the log's registered policy, which the fingerprint authenticates. */
export async function runCheckpoint(flags: CommonFlags & { readonly vkey?: boolean }): Promise<Report> {
  const { client, service } = await connectToService(flags);
  const { key } = findActiveKey(service.keys, "checkpoint") as ServiceKey;
  const logKey = createNoteKey(formatOrigin(service.fingerprint), "log", key);
  const { vkey } = logKey;
  if (flags.vkey) return { json: { vkey }, lines: [vkey] };

  const note = new TextDecoder().decode(await client.get("/checkpoint", "text/plain"));
  const { origin, size, root } = parseCheckpoint((await verifyNote(parseNote(note), [logKey])).text);
  return {
    json: { origin, size, root: toHex(root), vkey, note },
    lines: [
      `CHECKPOINT  ${origin}`,
      formatRow("size", `${size}`),
      formatRow("root", toHex(root)),
      formatRow("vkey", vkey),
    ],
  };
}
