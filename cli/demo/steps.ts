/** Registers something to undo when the demo ends. The last registered is undone first. */
export type Defer = (undo: () => unknown) => void;

export function progress(message: string): void {
  console.error(message);
}
