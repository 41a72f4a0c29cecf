import pLimit from "p-limit";

/**
 * Runs one job a key at a time. Callers that arrive during a run share the next one, never the current one, so what
 * they get was begun after they asked.
 */
export class Coalescer<T> {
  private readonly lanes = new Map<string, { current: Promise<T>; next?: Promise<T> }>();

  run(key: string, job: () => Promise<T>): Promise<T> {
    const lane = this.lanes.get(key);
    if (!lane) return this.start(key, job);
    const startNext = (): Promise<T> => this.start(key, job);
    lane.next ??= lane.current.then(startNext, startNext);
    return lane.next;
  }

  private start(key: string, job: () => Promise<T>): Promise<T> {
    const current = job().finally(() => {
      if (!this.lanes.get(key)?.next) this.lanes.delete(key);
    });
    this.lanes.set(key, { current });
    return current;
  }
}

/** Shares one successful `load` among all callers. A failed one is tried again by the next caller. */
export function lazily<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () => {
    loading ??= load().catch((error: unknown) => {
      loading = undefined;
      throw error;
    });
    return loading;
  };
}

/**
 * Asks about many keys in one call, with `atOnce` calls under way at most. Each caller gets the whole answer of a call
 * that was begun after it asked.
 */
export function batched<Key, T>(
  mostKeys: number,
  load: (keys: Key[]) => Promise<T>,
  atOnce = 1,
): (key: Key) => Promise<T> {
  const limit = pLimit(atOnce);
  let open: { keys: Key[]; answer: Promise<T> } | undefined;
  return (key) => {
    if (!open || open.keys.length === mostKeys) {
      const keys: Key[] = [];
      const answer = limit(() => {
        if (open?.keys === keys) open = undefined;
        return load(keys);
      });
      open = { keys, answer };
    }
    open.keys.push(key);
    return open.answer;
  };
}
