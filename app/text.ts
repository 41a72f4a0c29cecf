/** Wording that operations and commands share. */

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

/** In its largest unit of which there are two, as kubectl shows an age. */
export function age(since: string, until?: string): string {
  const seconds = Math.max(0, ((until ? Date.parse(until) : Date.now()) - Date.parse(since)) / 1000);
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, m: 60 }).find(([, each]) => seconds >= 2 * each) ?? [
    "s",
    1,
  ];
  return `${Math.floor(seconds / size)}${unit}`;
}

/** Each word stays text in a shell, whoever chose it. */
export function shellWords(...words: string[]): string {
  return words.map((word) => (/^[-\w./=:,@]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
