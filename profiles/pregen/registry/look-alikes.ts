import unhomoglyph from "unhomoglyph";
import { sha256Hex } from "../format/canonical.ts";
import type { Job } from "./state/jobs.ts";
import type { RecordSource, Subject } from "./state/records.ts";
import type { Transaction } from "./state/transaction.ts";

// Two names look alike if they share a skeleton (UTS #39 §4). Each skeleton is one record, so a lookup reads by primary
// key however many subjects there are. A name stays reserved when its subject is withdrawn or drops it.

/**
 * Increment it when `computeSkeletons` or the confusables table changes, so that every registry reindexes its names.
 */
const SKELETON_VERSION = "1";
/** Bounds a skeleton record. The operator's review needs only a few of the similar subjects. */
const MAX_SUBJECTS_PER_SKELETON = 8;
/** Bounds the work for a name, which decomposition can make 18 times longer. */
const MAX_COMPARED_LENGTH = 400;
/** Characters that the standard's SDKs match as letters in a prompt. UTS #39 maps both "I" and "1" to "l". */
const SUBSTITUTIONS: Readonly<Record<string, string>> = {
  i: "l",
  3: "e",
  4: "a",
  5: "s",
  7: "t",
  "@": "a",
  $: "s",
};
const ACCENT_OR_INVISIBLE = /[\u0300-\u036f]|\p{Default_Ignorable_Code_Point}/gu;
const SEPARATOR = /[^\p{L}\p{M}\p{N}]/gu;

/** Indexes the subjects of a registry that is older than SKELETON_VERSION. Look-alikes among them keep their status. */
export const NAME_INDEXING: Job = {
  name: "name_indexing",
  version: SKELETON_VERSION,
  steps: [{ kind: "subject", update: (tx, subject) => indexSubject(tx, subject) }],
};

/** A letter's two cases may resemble different letters (Greek "Ν" and "ν"), so a name has a skeleton for each case. */
function computeSkeletons(name: string): string[] {
  const decomposed = name.normalize("NFKD").replace(ACCENT_OR_INVISIBLE, "").slice(0, MAX_COMPARED_LENGTH);
  const variants = [decomposed.toLowerCase(), decomposed.toUpperCase(), decomposed];
  const skeletons = variants.flatMap((variant) => {
    const mapped = mapConfusables(mapConfusables(variant).toLowerCase()).toLowerCase();
    const applySubstitutions = (text: string): string =>
      text.replace(/[i3457@$]/g, (char) => SUBSTITUTIONS[char] as string);
    // "@" is a separator in an id, and a letter to the SDKs. A name of symbols alone is its own skeleton.
    return [
      applySubstitutions(mapped).replace(SEPARATOR, "") || mapped,
      applySubstitutions(mapped.replace(SEPARATOR, "") || mapped),
    ];
  });
  return [...new Set(skeletons)];
}

/** Returns the other subjects that used a name like `name` before the subject `subjectId` did. */
export async function findLookAlikes(records: RecordSource, subjectId: string, name: string): Promise<string[]> {
  const entries = await Promise.all(getSkeletonIds(name).map((id) => records.get("skeleton", id)));
  const earlier = entries.flatMap((entry) => {
    const subjectIds = entry?.subject_ids ?? [];
    return subjectIds.includes(subjectId) ? subjectIds.slice(0, subjectIds.indexOf(subjectId)) : subjectIds;
  });
  return [...new Set(earlier)];
}

/** Partitions `requested` into accepted aliases and those that need review. Existing aliases are not checked again. */
export async function screenAliases(
  records: RecordSource,
  subject: Pick<Subject, "subject_id" | "aliases">,
  requested: readonly string[],
): Promise<{ aliases: string[]; held_aliases: string[] }> {
  const needsReview = await Promise.all(
    requested.map(
      async (alias) =>
        !subject.aliases.includes(alias) && (await findLookAlikes(records, subject.subject_id, alias)).length > 0,
    ),
  );
  return {
    aliases: requested.filter((_, i) => !needsReview[i]),
    held_aliases: requested.filter((_, i) => needsReview[i]),
  };
}

/** Reserves the names of `subject` that `previous` lacked, and keeps the operator's review list current. */
export async function indexSubject(tx: Transaction, subject: Subject, previous?: Subject): Promise<void> {
  const { subject_id, aliases, held_aliases = [], status } = subject;
  const names = previous ? aliases.filter((alias) => !previous.aliases.includes(alias)) : [subject_id, ...aliases];
  const reserveSkeleton = async (id: string): Promise<void> => {
    const subjectIds = (await tx.get("skeleton", id))?.subject_ids ?? [];
    if (subjectIds.includes(subject_id) || subjectIds.length >= MAX_SUBJECTS_PER_SKELETON) return;
    tx.put("skeleton", id, { subject_ids: [...subjectIds, subject_id] });
  };
  await Promise.all([...new Set(names.flatMap(getSkeletonIds))].map(reserveSkeleton));

  const is_open = status === "pending" || (status !== "withdrawn" && held_aliases.length > 0);
  const wasOpen = (await tx.get("subject-review", subject_id))?.is_open ?? false;
  if (is_open !== wasOpen) tx.put("subject-review", subject_id, { subject_id, is_open });
}

/** Hashed, since decomposition can make a name longer than a PostgreSQL index entry. */
function getSkeletonIds(name: string): string[] {
  return computeSkeletons(name).map((skeleton) => sha256Hex(skeleton).slice(0, 32));
}

function mapConfusables(text: string): string {
  return unhomoglyph(text).normalize("NFKD").replace(ACCENT_OR_INVISIBLE, "");
}
