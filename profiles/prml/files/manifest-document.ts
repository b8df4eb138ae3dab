import { createUsageError } from "../../../src/util/errors.ts";
import { type Link, relink, setSalt } from "../manifest/edit.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { ManifestError } from "../manifest/problems.ts";
import { findNewRevisionProblems, readManifest } from "../manifest/read.ts";
import { getSalt, SALT_PATH } from "../manifest/salt.ts";
import { isArchived } from "./archive.ts";

/** A manifest file's content in memory. Each edit returns a new document, and nothing is written. */
export class ManifestDocument {
  readonly path: string;
  readonly source: Uint8Array;
  readonly manifest: Manifest;

  constructor(path: string, source: Uint8Array, manifest: Manifest = readManifest(source, { name: path })) {
    this.path = path;
    this.source = source;
    this.manifest = manifest;
  }

  withLink(link: Link): ManifestDocument {
    this.assertEditable();
    return new ManifestDocument(this.path, relink(this.source, link, { name: this.path }));
  }

  /** Removes the salt if `salt` is undefined. */
  withSalt(salt: string | undefined): ManifestDocument {
    if (salt === getSalt(this.manifest)) return this;
    this.assertEditable();
    return new ManifestDocument(this.path, setSalt(this.source, salt, { name: this.path }));
  }

  assertEditable(): void {
    if (!isArchived(this.path)) return;
    throw createUsageError(
      `${this.path} is an archived revision, and is never rewritten; copy it over the manifest, and amend that`,
    );
  }

  /**
   * Throws a ManifestError whose line numbers are this document's. The salt and `ignoredPaths` are skipped, since the
   * caller may yet rewrite them.
   */
  validateAsNewRevision({ ignoredPaths }: { readonly ignoredPaths: readonly string[] }): void {
    const problems = findNewRevisionProblems(this.source, { name: this.path }).filter(
      ({ path }) => path !== SALT_PATH.join(".") && !ignoredPaths.includes(path),
    );
    if (problems.length > 0) throw new ManifestError(problems, this.path);
  }
}
