import { expect, onTestFinished, test, vi } from "vitest";
import { createCloseFunction, rethrowOriginalError } from "./disposal.ts";

async function failDuringStart(stack) {
  await using _resources = stack;
  throw new Error("cannot start");
}

function failDuringClose(stack) {
  stack.defer(() => Promise.reject(new Error("cannot start")));
  return createCloseFunction(stack)();
}

test.each([
  ["start", (stack) => failDuringStart(stack).catch(rethrowOriginalError)],
  ["close", failDuringClose],
])("a failed %s reports the first error, and disposes every resource", async (_, run) => {
  const emitWarning = vi.spyOn(process, "emitWarning").mockReturnValue();
  onTestFinished(() => emitWarning.mockRestore());
  const release = vi.fn();
  const stack = new AsyncDisposableStack();
  stack.defer(release);
  stack.defer(() => Promise.reject(new Error("cannot close")));
  await expect(run(stack)).rejects.toThrow("cannot start");
  expect(release).toHaveBeenCalledOnce();
  expect(emitWarning).toHaveBeenCalledWith(expect.stringContaining("cannot close"));
});
