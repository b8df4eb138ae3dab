import { formatRevision } from "../../../../profiles/prml/chain/revision.ts";
import type { Plan } from "../../../../profiles/prml/files/plan.ts";
import type { SealedStorage } from "../../../../profiles/prml/files/sealed-storage.ts";
import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import { describeChange } from "../../../../profiles/prml/manifest/diff.ts";
import { getRoundTripWarning } from "../../../../profiles/prml/manifest/read.ts";
import { hasSalt } from "../../../../profiles/prml/manifest/salt.ts";
import { describeHeader, describePayload } from "../../../core/scitt/describe.ts";
import type { StatementContent } from "../../../core/scitt/statement.ts";
import { formatOutline, formatRow, type Report } from "../output.ts";
import { serializeChanges } from "./claim.ts";

const GIT_STATUS: Record<SealedStorage["git"], string> = {
  ignored: "ignores the file and its sealed revisions; --track allows them in a private repository",
  tracked: "tracks the file, so keep the repository private",
  allowed: "may track the file and its archive, so keep the repository private",
};

/** Formats the rows that describe `plan`, for the commands that sign a manifest. */
export function formatPlanRows(plan: Plan, extraNotes: readonly string[] = []): string[] {
  const { manifest, changes = [], storage, alsoRevealed, stillSealed } = plan;
  const sealedNames = stillSealed.map(formatRevision);
  return [
    formatRow("claim", manifest.claimId),
    formatRow("digest", manifest.digest),
    formatRow("mode", describeMode(plan)),
    ...(manifest.priorHash === undefined ? [] : [formatRow("amends", abbreviateDigest(manifest.priorHash))]),
    ...formatList("changes", changes.map(describeChange)),
    ...formatList(
      "also reveals",
      alsoRevealed.map(({ digest }) => abbreviateDigest(digest)),
    ),
    ...formatList(
      "still sealed",
      sealedNames.length > 0 ? [...sealedNames, "`register --reveal-all` publishes these too"] : [],
    ),
    ...(storage ? formatStorageRows(storage) : []),
    ...[...getNotes(plan), ...extraNotes].map((note) => formatRow("note", note)),
  ];
}

export function serializePlan(plan: Plan, extraNotes: readonly string[] = []): object {
  const { manifest, form, changes, storage, alsoRevealed, stillSealed } = plan;
  return {
    sub: manifest.claimId,
    digest: manifest.digest,
    mode: form.mode,
    salted: hasSalt(manifest),
    priorHash: manifest.priorHash ?? null,
    changes: serializeChanges(changes),
    alsoRevealed: alsoRevealed.map(({ digest }) => digest),
    stillSealed: stillSealed.map(({ digest }) => digest),
    git: storage?.git ?? null,
    backup: storage?.backup ?? null,
    notes: [...getNotes(plan), ...extraNotes],
  };
}

export function formatStorageRows({ git, backup }: SealedStorage): string[] {
  return [formatRow("git", GIT_STATUS[git]), ...(backup === undefined ? [] : [formatRow("backup", backup)])];
}

function describeMode({ manifest, form }: Plan): string {
  if (form.mode === "full") return "full: the whole manifest is public";
  return hasSalt(manifest)
    ? "hash-only: only the digest of the salted manifest is public"
    : "hash-only, with no salt: criteria that can be guessed are not hidden";
}

function formatList(label: string, items: readonly string[]): string[] {
  return items.map((item, index) => formatRow(index === 0 ? label : "", item));
}

function getNotes({ claim, manifest }: Plan): string[] {
  return [...claim.readErrors, getRoundTripWarning(manifest) ?? []].flat();
}

/** Reports everything that a statement would make public. `details` adds command-specific output. */
export function createDryRunReport(
  subject: string,
  iss: string | undefined,
  { sub, header, payload }: Required<StatementContent>,
  details: Report = { json: {}, lines: [] },
): Report {
  const publicFields = { iss: iss ?? null, sub, header: describeHeader(header), payload: describePayload(payload) };
  return {
    json: { dryRun: true, iss: publicFields.iss, sub, ...details.json, public: publicFields },
    lines: [
      `DRY RUN  ${subject}: nothing was signed, sent or written`,
      ...details.lines,
      "",
      "This would become public permanently, with your key's id or certificates, its signature and the time:",
      ...formatOutline({ ...publicFields, iss: iss ?? "your key, which does not exist yet" }, "  "),
    ],
  };
}
