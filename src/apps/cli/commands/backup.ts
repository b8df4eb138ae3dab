import type { Commit } from "../../../core/scitt/receipt.ts";
import { toHex } from "../../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../../util/errors.ts";
import { formatCount } from "../../../util/text.ts";
import { type BackupOptions, backUpLog, moveLog } from "../../server/backup.ts";
import type { DatabaseOptions } from "../../server/database.ts";
import { saveRecoveryKey } from "../../server/key-backup.ts";
import { type RestoreOptions, restoreLog } from "../../server/restore.ts";
import { getKeysDirectory } from "../../server/service-keys.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { formatRow, printDiagnostic, printEvent, type Report } from "../output.ts";
import { readSecretFile } from "../session.ts";

export async function runBackup(directory: string, flags: BackupOptions & CommonFlags): Promise<undefined> {
  const { head, recoveryKey } = await backUpLog(flags, directory);
  const secret = recoveryKey?.secret;
  if (!recoveryKey)
    printDiagnostic(`warning: ${getKeysDirectory(flags)} has none of this log's keys; pass --keys to back them up`);
  const rows = [
    formatRow("keys", recoveryKey ? "encrypted with the recovery secret" : "not included"),
    ...(secret
      ? [
          formatRow("secret", secret),
          formatRow("", "shown only now: store it separately from the backups and this machine"),
        ]
      : []),
  ];
  const json = { keysIncluded: !!recoveryKey, recoverySecret: secret ?? null };
  await printEvent(createReport(`BACKED UP  to ${directory}`, head, { json, lines: rows }), flags.json === true);
  // Later backups must not be encrypted to a secret that was never shown.
  const failure = secret && (await saveRecoveryKey(getKeysDirectory(flags), recoveryKey).catch(toBeforehandError));
  if (failure) printDiagnostic(`warning: ${formatErrorMessage(failure)}; this secret decrypts only this backup`);
  return undefined;
}

export async function runRestore(
  backup: string | undefined,
  flags: RestoreOptions & { readonly recoverySecretFile?: string },
): Promise<Report> {
  const recoverySecret =
    flags.recoverySecretFile === undefined
      ? process.env.BEFOREHAND_RECOVERY_SECRET || undefined
      : await readSecretFile(flags.recoverySecretFile, "--recovery-secret-file");
  const { head, hasRegistry, missingKeys } = await restoreLog({ ...flags, backup, recoverySecret });
  const isReady = missingKeys.length === 0;
  const lines = [
    formatRow("tokens", "all revoked; create them again"),
    ...(hasRegistry
      ? [
          formatRow(
            "registry",
            "its tokens are revoked too, and each subject is on hold; begin with: beforehand pregen operator-token",
          ),
        ]
      : []),
    ...(isReady
      ? []
      : [
          formatRow(
            "missing keys",
            `replace them with: beforehand policy replace-service-keys --lost ${missingKeys.join(" ")}`,
          ),
        ]),
  ];
  const headline = isReady ? "RESTORED  and ready to serve" : "RESTORED  but it cannot sign yet";
  return createReport(headline, head, { json: { missingKeys }, lines });
}

export async function runMove({
  data,
  databaseUrl,
  to,
}: DatabaseOptions & { readonly to: "postgres" | "sqlite" }): Promise<Report> {
  if (!databaseUrl) throw new BeforehandError("usage", "specify the PostgreSQL database with --database-url");
  const [sqlite, postgres] = [{ data }, { data, databaseUrl }];
  const head = await (to === "postgres" ? moveLog(sqlite, postgres) : moveLog(postgres, sqlite));
  const lines = [formatRow("next", "serve the log from the new database, with the same keys")];
  return createReport(`MOVED  to ${to === "postgres" ? "PostgreSQL" : data}`, head, { json: {}, lines });
}

function createReport(headline: string, { size, root }: Commit, { json, lines }: Report): Report {
  return {
    json: { size, root: toHex(root), ...json },
    lines: [headline, formatRow("root", `${toHex(root)}, over ${formatCount(size, "entry", "entries")}`), ...lines],
  };
}
