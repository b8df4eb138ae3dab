import { dirname, join } from "node:path";
import { toCanonicalBytes } from "../../../profiles/pregen/format/canonical.ts";
import { parseStrictJson } from "../../../profiles/pregen/format/json.ts";
import { parseVerifyingKey } from "../../../profiles/pregen/format/keys.ts";
import { type AcceptedDirectory, acceptDirectory } from "../../../profiles/pregen/verify/directory.ts";
import { MAX_DOCUMENT_BYTES } from "../../../profiles/pregen/verify/document.ts";
import {
  createDirectory,
  getHomeDirectory,
  PRIVATE_DIRECTORY_MODE,
  readFileIfPresent,
  replaceFile,
} from "../../platform/files.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { formatErrorMessage } from "./hints/index.ts";

// Caches the last PRE-GEN directory accepted from each steward key, so that an older one cannot be replayed (V-12).

function getCachePath(stewardKey: string): string {
  return join(getHomeDirectory(), "pregen-directories", `${stewardKey}.json`);
}

/** Returns the cached directory of the newest key that has one. `stewardKeys` are in lowercase hex, oldest first. */
export async function readCachedDirectory(stewardKeys: readonly string[]): Promise<AcceptedDirectory | undefined> {
  for (const key of stewardKeys.toReversed()) {
    const bytes = await readFileIfPresent(getCachePath(key), MAX_DOCUMENT_BYTES);
    if (!bytes) continue;
    try {
      return await acceptDirectory(parseStrictJson(bytes, "it"), { stewardKeys: [key] });
    } catch (error) {
      const cause = formatErrorMessage(toBeforehandError(error));
      throw new BeforehandError(
        "usage",
        `${getCachePath(key)} is damaged (${cause}); replace it with the newest directory`,
      );
    }
  }
  return undefined;
}

export async function writeCachedDirectory(
  directory: AcceptedDirectory,
  stewardKeys: readonly string[],
): Promise<void> {
  const path = getCachePath(
    stewardKeys.find((key) => parseVerifyingKey(key).id === directory.steward_key_id) as string,
  );
  await createDirectory(dirname(path), PRIVATE_DIRECTORY_MODE);
  await replaceFile(path, toCanonicalBytes(directory));
}
