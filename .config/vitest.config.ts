import { defineConfig } from "vitest/config";
import { POSTGRES_BIN } from "../test/support/postgres-server.ts";

/** The end-to-end files that use the store most, and depend on neither `serve` nor a SQLite data directory. */
const DEPLOYMENT_TEST_FILES = ["amend", "completeness", "x509"].map((name) => `test/e2e/${name}.test.ts`);

/** Returns a project that runs those files with `spawnService` starting the deployment `name`. */
const createDeploymentProject = (name: string) => ({
  extends: true as const,
  test: { name, include: DEPLOYMENT_TEST_FILES, env: { DEPLOYMENT: name } },
});

export default defineConfig({
  test: {
    setupFiles: ["test/support/setup.ts"],
    maxWorkers: "100%",
    testTimeout: 60_000,
    hookTimeout: 60_000,
    projects: [
      { extends: true, test: { name: "all", include: ["{src,profiles,test}/**/*.test.ts"] } },
      createDeploymentProject("workerd"),
      // If PostgreSQL is not installed, its suites in "all" report a skip, or fail in CI.
      ...(POSTGRES_BIN ? [createDeploymentProject("postgres")] : []),
    ],
  },
});
