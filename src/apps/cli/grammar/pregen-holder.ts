import { type Command, InvalidArgumentError } from "commander";
import { createIntegerParser, parseNonEmpty } from "../flags.ts";
import { createLazyAction } from "./action.ts";
import { addApiCommand, addListCommand, parseCommaList, parseYesOrNo } from "./pregen-api-commands.ts";

const SUBJECT_PATH = "/v1/subjects/:subject";
const STATUS_FILTER = [
  "--status <status,...>",
  "only those that are pending, approved or declined",
  parseNonEmpty,
] as const;
const LICENSEE_FILTER = ["--licensee-id <id,...>", "only those for these licensees", parseNonEmpty] as const;

export function addHolderCommands(pregen: Command): void {
  pregen.commandsGroup("For rights-holders, licensees and providers:");
  addSubjectCommands(pregen.command("subject").description("register and protect what you hold the rights to"));
  addLicenseCommands(pregen.command("license").description("issue, revoke and ask for licenses"));
  addReviewCommands(pregen.command("review").description("decide the uses that are held for review"));
  addConnectionCommands(pregen.command("connection").description("connect a licensee to a provider"));
  addTokenCommands(pregen.command("token").description("manage your account's own tokens"));
  addApiCommand(
    pregen,
    "evidence <decision>",
    "GET /v1/audit/evidence/:decision",
    "print a decision's evidence bundle",
    "signed",
  );
  pregen
    .command("public-key")
    .description("print the public key of --key in hex, the format that registries and verifiers accept")
    .action(createLazyAction(async () => (await import("../commands/pregen-inputs.ts")).runPregenPublicKey));
}

function addSubjectCommands(subject: Command): void {
  const addDescriptionOptions = (command: Command): Command =>
    command
      .option("--aliases <name,...>", "other names by which providers may look it up", parseCommaList)
      .option("--visibility <public|private>")
      .option("--rules-text <text>", "shown to providers, and not enforced");
  addDescriptionOptions(
    addApiCommand(subject, "register <subject_id>", "POST /v1/subjects", "register a subject", "callWithSubjectKey"),
  )
    .option("--kind <kind>", "person (the default), voice, character, brand or work")
    .option("--self-custody", "licenses are signed with your --key, which the registry never sees")
    .option("--minor", "apply the protections for minors")
    .option("--high-risk", "require proven authority for commercial use")
    .option("--reference-only", "keep it on record, with no licenses");
  addDescriptionOptions(
    addApiCommand(subject, "edit <subject>", `PATCH ${SUBJECT_PATH}`, "change a subject's description"),
  );
  addListCommand(subject, "list", "/v1/subjects", "show your subjects");
  addApiCommand(subject, "show <subject>", `GET ${SUBJECT_PATH}`, "show a subject, by id or PG code");
  addApiCommand(
    subject,
    "replace-key <subject>",
    `PUT ${SUBJECT_PATH}/key`,
    "replace its key, and revoke its licenses",
    "callWithSubjectKey",
  ).option("--self-custody", "the new key is your --key, which the registry never sees");
  addApiCommand(
    subject,
    "confirm <subject>",
    `POST ${SUBJECT_PATH}/confirm`,
    "after a restore, allow requests again",
  ).requiredOption(
    "--licenses <id[:uses],...>",
    'the licenses to keep, or ""; all others are revoked',
    parseConfirmedLicenses,
  );
  addApiCommand(
    subject,
    "pause <subject>",
    `POST ${SUBJECT_PATH}/pause`,
    "refuse every request, effective immediately",
  );
  addApiCommand(subject, "resume <subject>", `POST ${SUBJECT_PATH}/resume`, "end your pause");
  addApiCommand(
    subject,
    "withdraw <subject>",
    `POST ${SUBJECT_PATH}/withdraw`,
    "refuse every request; only the operator can undo it",
  );
  addApiCommand(
    subject,
    "opt-out <subject>",
    `POST ${SUBJECT_PATH}/opt-outs`,
    "opt out, once the cooling period has passed",
  )
    .option("--scope <modality>", "image, video, audio, voice, text or 3d (default: all_modalities)", parseNonEmpty)
    .option("--reason-class <class>", "personal (the default), estate, safety or legal");
  addApiCommand(subject, "cancel-opt-out <subject> <id>", `DELETE ${SUBJECT_PATH}/opt-outs/:id`, "cancel an opt-out");
  addApiCommand(
    subject,
    "veto <subject> <provider>",
    `PUT ${SUBJECT_PATH}/vetoes/:provider`,
    "block a provider, regardless of licenses",
  );
  addApiCommand(
    subject,
    "lift-veto <subject> <provider>",
    `DELETE ${SUBJECT_PATH}/vetoes/:provider`,
    "unblock a provider",
  );
  addListCommand(
    subject,
    "usage <subject>",
    `${SUBJECT_PATH}/usage`,
    "show its decisions, receipts, observations and changes",
    "listEvents",
  )
    .option("--action <name,...>", "only these actions, such as verify_allowed or receipt_recorded", parseNonEmpty)
    .option("--actor <role:id,...>", "only events by these callers, such as provider:ID or anonymous", parseNonEmpty)
    .option(...LICENSEE_FILTER);
}

function addLicenseCommands(license: Command): void {
  addApiCommand(
    license,
    "issue <subject> <licensee_id>",
    `POST ${SUBJECT_PATH}/licenses`,
    "issue a license",
    "issueLicense",
  )
    .option("--scope <modality,...>", "of image, video, audio, voice, text and 3d", parseCommaList)
    .option("--license-class <class>", "PRM (the default) or RND")
    .option("--max-uses <n>", "the maximum number of allow decisions", createIntegerParser(0))
    .option("--terms <file>", "any members of the license body, as JSON", parseNonEmpty)
    .option("--request-id <id>", "the license request that it fulfills", parseNonEmpty);
  addListCommand(license, "list <subject>", `${SUBJECT_PATH}/licenses`, "show a subject's licenses");
  addApiCommand(license, "show <id>", "GET /v1/licenses/:id", "print a license, with its signatures", "signed");
  addApiCommand(
    license,
    "revoke <id>",
    "POST /v1/licenses/:id/revoke",
    "revoke a license; the options limit the revocation's scope",
  )
    .option("--provider-id <id>")
    .option("--modality <modality>")
    .option("--channel <channel>")
    .option("--territory <territory>");
  addApiCommand(
    license,
    "entitlement <id>",
    "PUT /v1/licenses/:id/entitlement",
    "set whether the purchase behind a license is active",
  ).requiredOption("--active <yes|no>", "whether the purchase is active", parseYesOrNo);
  addApiCommand(license, "request <subject_id>", "POST /v1/license-requests", "ask a rights-holder for a license")
    .option("--use-case <use>")
    .option("--purpose <text>")
    .option("--duration-days <n>", "(default: 365)", createIntegerParser(1))
    .option("--message <text>");
  addListCommand(license, "requests <subject>", `${SUBJECT_PATH}/requests`, "show a subject's license requests")
    .option(...STATUS_FILTER)
    .option(...LICENSEE_FILTER);
  addApiCommand(
    license,
    "decline <subject> <request>",
    `POST ${SUBJECT_PATH}/requests/:request/decline`,
    "decline a request",
  );
}

function parseConfirmedLicenses(text: string): object[] {
  return parseCommaList(text).map((item) => {
    const [, license_id, uses] = /^([^:]+)(?::(\d+))?$/.exec(item) ?? [];
    if (!license_id) throw new InvalidArgumentError("Expected each license as ID or ID:USES.");
    return { license_id, uses: uses && Number(uses) };
  });
}

function addTokenCommands(token: Command): void {
  addListCommand(token, "list", "/v1/credentials", "show your tokens, and who issued each");
  addApiCommand(token, "issue", "POST /v1/credentials", "create another token, and show it once");
  addApiCommand(token, "rotate", "POST /v1/credentials", "create a new token, and revoke all others", "rotateToken");
  addApiCommand(token, "revoke <id>", "DELETE /v1/credentials/:id", "revoke a token by its credential_id");
}

function addReviewCommands(review: Command): void {
  addListCommand(review, "list <subject>", `${SUBJECT_PATH}/reviews`, "show a subject's reviews")
    .option(...STATUS_FILTER)
    .option(...LICENSEE_FILTER);
  addApiCommand(
    review,
    "approve <subject> <id>",
    `POST ${SUBJECT_PATH}/reviews/:id/approve`,
    "allow that request when it is made again",
  );
  addApiCommand(
    review,
    "decline <subject> <id>",
    `POST ${SUBJECT_PATH}/reviews/:id/decline`,
    "decline the review; the request stays held",
  );
}

function addConnectionCommands(connection: Command): void {
  addApiCommand(
    connection,
    "code <provider_id>",
    "POST /v1/connection-codes",
    "as a licensee, get a one-time code for a provider",
  );
  addApiCommand(
    connection,
    "end <provider>",
    "DELETE /v1/connections/:provider",
    "as a licensee, disconnect from a provider",
  );
  addApiCommand(
    connection,
    "redeem <code> <provider_user_id>",
    "POST /v1/connections",
    "as a provider, connect the user who presented a code",
  );
  addApiCommand(
    connection,
    "unlink <link>",
    "DELETE /v1/identity-links/:link",
    "as a provider, revoke a user's identity link",
  );
}
