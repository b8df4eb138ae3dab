import { join } from "node:path";
import { encodeDidKey } from "../../core/cose/did-key.ts";
import { ALGORITHMS } from "../../core/crypto/algorithms.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { isDidKey } from "../../core/scitt/authenticate.ts";
import { getIssuerName, type Issuer } from "../../core/scitt/statement.ts";
import { getHomeDirectory } from "../../platform/files.ts";
import { createKeyFile, parsePrivateKey, readKeyFile } from "../../platform/key-file.ts";
import { readCertificates } from "../../platform/public-key-files.ts";
import { encodeUtf8 } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { CommonFlags } from "./flags.ts";
import { printDiagnostic } from "./output.ts";
import { isInteractive } from "./terminal.ts";

// Resolves the common options to a signing key and an issuer name.

/** Matches key material, which a CI secret may contain instead of a path. It must never appear in a message. */
const KEY_TEXT = /[{\n]|-----BEGIN/;

export function getDefaultKeyPath(): string {
  return join(getHomeDirectory(), "key.jwk");
}

export async function findSigner({ key, alg }: CommonFlags): Promise<Signer | undefined> {
  const algorithm = ALGORITHMS.find(({ name }) => name === alg);
  if (key === undefined) return readKeyFile(getDefaultKeyPath(), algorithm);
  if (KEY_TEXT.test(key)) return parsePrivateKey(encodeUtf8(key), "the text given as the key", algorithm);
  const signer = await readKeyFile(key, algorithm);
  // A value without a file extension may be a secret in another encoding.
  const displayedPath = /\.\w{1,5}$/.test(key) ? key : "the path given as the key";
  if (!signer) throw new BeforehandError("usage", `there is no key file at ${displayedPath}`);
  return signer;
}

/** Returns the issuer name, or `undefined` if there is no key yet. Throws `usage` if it differs from `--issuer`. */
export async function findIssuerName(flags: CommonFlags): Promise<string | undefined> {
  const signer = await findSigner(flags);
  const iss = getEnrolledName(flags) ?? (signer && getIssuerName({ signer }));
  checkExpectedIssuer(iss, flags);
  return iss;
}

/** Loads the issuer. A missing key is generated only interactively: in CI it would be lost with the checkout. */
export async function loadIssuer(flags: CommonFlags): Promise<Issuer> {
  const existingSigner = await findSigner(flags);
  const iss = getEnrolledName(flags);
  if (flags.x5chain !== undefined && iss === undefined) {
    throw new BeforehandError("usage", "with --x5chain, set --issuer to the name that the certificate is for");
  }
  if (existingSigner && iss !== undefined) {
    return {
      signer: existingSigner,
      iss,
      chain: flags.x5chain === undefined ? undefined : await readCertificates(flags.x5chain),
    };
  }
  if (existingSigner) {
    checkExpectedIssuer(getIssuerName({ signer: existingSigner }), flags);
    // An explicit did:key is kept, so that it is not replaced by the key's enrolled name.
    return { signer: existingSigner, iss: flags.issuer };
  }
  if (!isInteractive() || (flags.issuer ?? flags.alg) !== undefined) throw createMissingKeyError();
  const signer = await createKeyFile(getDefaultKeyPath());
  printDiagnostic(`Created your signing key, ${getDefaultKeyPath()}. Keep it: only it can amend your claims.`);
  printDiagnostic(`You sign as ${encodeDidKey(signer.publicKey)}`);
  return { signer };
}

/** Returns `--issuer` unless it is a did:key. The service checks which keys may sign as that name. */
function getEnrolledName({ issuer }: CommonFlags): string | undefined {
  return issuer === undefined || isDidKey(issuer) ? undefined : issuer;
}

/** Throws `usage` if `iss` is not `--issuer`. Under another key a sealed claim has no history and would be published. */
function checkExpectedIssuer(iss: string | undefined, { issuer }: CommonFlags): void {
  if (iss === undefined || issuer === undefined || iss === issuer) return;
  throw new BeforehandError("usage", `this key signs as ${iss}, but --issuer expects ${quote(issuer)}`);
}

export function createMissingKeyError(alternative = "or specify one with --key or BEFOREHAND_KEY"): BeforehandError {
  return new BeforehandError(
    "usage",
    `there is no key at ${getDefaultKeyPath()}; run \`beforehand keygen\`, ${alternative}`,
  );
}
