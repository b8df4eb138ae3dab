import pg from "pg";
import { afterEach, expect, test, vi } from "vitest";
import { matchBeforehandError } from "../../../../../test/support/matchers.ts";
import { createClientConfig } from "./address.ts";

afterEach(() => vi.unstubAllEnvs());

/** Returns the TLS mode that the driver would use. Opens no connection. */
function resolveTls(environmentMode, query = "", host = "db.example") {
  vi.stubEnv("PGSSLMODE", environmentMode);
  const { ssl } = new pg.Client(createClientConfig(`postgres://user@${host}/log${query}`));
  if (!ssl) return "plaintext";
  return ssl.rejectUnauthorized === false ? "unverified" : "verified";
}

test.each([undefined, "", "allow", "prefer", "require", "verify-ca", "verify-full"])(
  "sslmode %j uses verified TLS for a remote host",
  (mode) => {
    expect(resolveTls(mode)).toBe("verified");
    expect(resolveTls(undefined, `?sslmode=${mode ?? ""}`)).toBe("verified");
    expect(resolveTls(mode, "?host=db.example", "localhost")).toBe("verified");
  },
);

test("only disable turns TLS off for a remote host, and the URL overrides PGSSLMODE", () => {
  expect(resolveTls("disable")).toBe("plaintext");
  expect(resolveTls("require", "?sslmode=disable")).toBe("plaintext");
  expect(resolveTls("disable", "?sslmode=allow")).toBe("verified");
  expect(resolveTls("no-verify")).toBe("unverified");
  expect(resolveTls(undefined, "?sslmod=disable")).toBe("verified");
  for (const query of ["?ssl=0", "?ssl=", "?ssl=0#&sslmode=disable"]) {
    expect(() => resolveTls(undefined, query)).toThrow(matchBeforehandError("usage", "only sslmode=disable"));
  }
});

test.each(["requre", "DISABLE", "false"])("the unknown sslmode %j is rejected", (mode) => {
  expect(() => resolveTls(mode)).toThrow(matchBeforehandError("usage", `PGSSLMODE "${mode}" is unknown`));
  expect(() => resolveTls(undefined, `?sslmode=${mode}`)).toThrow(
    matchBeforehandError("usage", "sslmode of the database URL"),
  );
});

test("a local host needs no TLS unless it is requested", () => {
  expect(resolveTls(undefined, "", "127.0.0.1")).toBe("plaintext");
  expect(resolveTls("require", "", "127.0.0.1")).toBe("verified");
});
