/** Whatever our parsers are given, they return a value that means what it says, or an InputError. */
import fc from "fast-check";
import { expect, it } from "vitest";
import { typedPeriod } from "../../app/input.ts";
import { parseReservations } from "../../app/transfer/csv/reservations.ts";
import { POOL_KINDS } from "../../functions/claim-binding/pool-kinds.ts";
import { parseProviderId } from "../../functions/node-pod-cidr/provider-id.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { attempt, InputError } from "../../shared/base/errors.ts";
import { decodeMessage, encodeMessage } from "../../shared/controller/message.ts";
import { parseConfig } from "../../shared/host/config.ts";
import { formatRange, IpSet, parseHost, parseRange } from "../../shared/ip/index.ts";

const noise = fc.oneof(
  fc.constantFrom(..."0123456789:./-,;\"'%\n\t *&[]{}", "", "::", "ff"),
  fc.string({ unit: "binary", maxLength: 3 }),
);
const edit = fc.tuple(fc.nat(), fc.nat(3), noise);
const damage = (text, [at, length, insert]) =>
  text.slice(0, at % (text.length + 1)) + insert + text.slice((at % (text.length + 1)) + length);
const mutants = (...samples) =>
  fc
    .tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 3 }))
    .map(([text, edits]) => edits.reduce(damage, text));
const packed = IpSet.of(["10.0.0.1", "10.0.1.0/24", "2001:db8::/64"].map(parseRange)).pack();

it.each([
  [
    "ranges",
    mutants("10.0.0.0/24", "10.0.0.1-10.0.0.9", "2001:db8::1/64", "::ffff:1.2.3.4"),
    parseRange,
    (range) => parseRange(formatRange(range)),
  ],
  ["pasted addresses", mutants("[fe80::1%eth0]:443", "10.0.0.1:80"), parseHost],
  ["times", mutants("2026-03-01", "2026-03-01T14:05:00.5+01:00"), typedPeriod],
  ["provider IDs", mutants("gce://example.com:p/z/n", "aws:///us-west-2-lax-1a/i-0abc"), parseProviderId],
  [
    "messages",
    mutants('{"version":1,"kind":"Node","namespace":"a","name":"n"}'),
    decodeMessage,
    (ref) => decodeMessage(encodeMessage(ref)),
  ],
  [
    "packed ranges",
    mutants(packed),
    IpSet.unpack,
    (set) => IpSet.unpack(IpSet.of(set.ranges.map(formatRange).map(parseRange)).pack()),
  ],
  [
    "CSV files",
    mutants('Title\naddress;note\n10.0.0.1;"a;b"\n10.0.0.8/29;c\n'),
    (text) => parseReservations(text, "f"),
  ],
  [
    "configs",
    mutants('clusters:\n- name: a\n  functions: {machine-ip: {networks: ["10.0.0.0/24,10.0.0.1"]}}\n'),
    (text) => parseConfig(text, FUNCTIONS, "f", "/"),
  ],
])("survives damaged %s", (_, inputs, read, rewrite = (value) => value) => {
  const outcomes = new Set();
  const holds = (text) => {
    const result = attempt(() => read(text));
    outcomes.add(result instanceof InputError);
    if (!(result instanceof InputError)) expect(rewrite(result)).toEqual(result);
  };
  fc.assert(fc.property(inputs, holds), {
    seed: Number(process.env.FUZZ_SEED ?? 1),
    numRuns: Number(process.env.FUZZ_RUNS ?? 1500),
  });
  expect(outcomes.size).toBe(2);
});

it("refuses an oversized config or pool, and says so", () => {
  expect(() => parseConfig("#".repeat(2 ** 20 + 1), FUNCTIONS, "f", "/")).toThrow("larger than 1 MiB");
  expect(() => POOL_KINDS[1].offer({ spec: { prefix: 8, addresses: Array(10_001).fill("10.0.0.1") } })).toThrow(
    /spec.addresses: .*10000/,
  );
});
