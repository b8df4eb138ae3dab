/** Runs one round and returns its sample. */
export type Measurement = () => Promise<number>;

/** Returns each measurement's samples. The order reverses every round, so that machine drift affects all equally. */
export async function runInterleaved<Name extends string>(
  rounds: number,
  measurements: Record<Name, Measurement>,
): Promise<Record<Name, number[]>> {
  const order = Object.keys(measurements) as Name[];
  const samples = Object.fromEntries(order.map((name) => [name, [] as number[]])) as Record<Name, number[]>;
  for (let round = 0; round < rounds; round++) {
    for (const name of order) samples[name].push(await measurements[name]());
    order.reverse();
  }
  return samples;
}

export function computeMedian(samples: readonly number[]): number {
  const sorted = Float64Array.from(samples).sort();
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] as number) + (sorted[Math.ceil(middle)] as number)) / 2;
}

/** Returns a measurement of the median duration of `callCount` calls, in milliseconds. */
export function measureMedianMs(callCount: number, call: (i: number) => unknown): Measurement {
  return async () => {
    const durationsMs: number[] = [];
    for (let i = 0; i < callCount; i++) {
      const startTime = performance.now();
      await call(i);
      durationsMs.push(performance.now() - startTime);
    }
    return computeMedian(durationsMs);
  };
}
