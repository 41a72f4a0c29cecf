/** Numbers, times and owners as the page writes them. */

export function number(count: number | string): string {
  const value = Number(count);
  if (value < 1e10) return value.toLocaleString("en");
  const [digits, power = ""] = value.toExponential(1).split("e+");
  return `${digits}×10${power.replace(/\d/g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹".charAt(Number(digit)))}`;
}

export function counted(count: number | string, one: string, many = `${one}s`): string {
  return `${number(count)} ${count === 1 ? one : many}`;
}

/** In its largest unit of which there are two. */
export function duration(ms: number): string {
  const units = Object.entries({ day: 86_400_000, hour: 3_600_000, minute: 60_000 });
  const [unit, size] = units.find(([, each]) => ms >= 2 * each) ?? ["second", 1000];
  return counted(Math.max(0, Math.floor(ms / size)), unit);
}

/** In UTC, as the commands print times. */
export function minute(time: string | number): string {
  return new Date(time).toISOString().slice(0, 16).replace("T", " ");
}

export function percent(share: number, isEmpty = share === 0): string {
  return share < 1 && !isEmpty ? "<1%" : `${Math.floor(share)}%`;
}

export interface Owner {
  cluster: string;
  kind: string;
  namespace: string;
  name: string;
}

export function nameOf({ namespace, name }: Owner): string {
  return namespace ? `${namespace}/${name}` : name;
}

/** Shows control and direction-changing characters, which could make one name look like another. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function sentence(text: string): string {
  const whole = printable(text).replace(/^[a-z]+ /, (word) => word.charAt(0).toUpperCase() + word.slice(1));
  return /[.?]$/.test(whole) ? whole : `${whole}.`;
}
