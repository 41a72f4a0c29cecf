import { expect, it } from "vitest";
import { proxyFor } from "../../shared/kube/proxy.ts";

// kubectl cannot be asked about these without looking up a name or leaving loopback.
it.each([
  ["api.example.test", "example.test", true],
  ["api.example.test", ".EXAMPLE.test", true],
  ["api.example.test", "*.example.test:443", true],
  ["example.test", "example.test", true],
  ["example.test", "example.test:6443", false],
  ["[2001:db8::1]", "2001:db8::/32", true],
  ["[2001:db8::1]:6443", "[2001:db8::1]:6443", true],
  ["192.0.2.1", "192.0.2.0/31,", true],
  ["192.0.2.1", "2.1", false],
  ["localhost", "", true],
])("exempts %s under NO_PROXY=%s: %s", (host, NO_PROXY, isExempt) => {
  expect(proxyFor(new URL(`https://${host}`), undefined, { HTTPS_PROXY: "p:1", NO_PROXY })?.href).toBe(
    isExempt ? undefined : "http://p:1/",
  );
});
