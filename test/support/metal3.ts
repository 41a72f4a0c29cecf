export const METAL3 = { apiGroup: "ipam.metal3.io", kind: "IPPool", name: "pool" };
export const SERVING_METAL3 = { "claim-binding": { metal3: true } };

/** `kind` is the name by which the test's cluster knows Metal3's IPPool. */
export const metal3Pool = (spec, metadata, kind = "IPPool") => ({
  kind,
  metadata: { name: "pool", ...metadata },
  spec: { namePrefix: "m3", prefix: 24, ...spec },
});

export const between = (first, last) => ({ pools: [{ start: `10.0.0.${first}`, end: `10.0.0.${last}` }] });

export const ipClaim = (name, metadata, pool = "pool") => ({
  kind: "IPClaim",
  metadata: { name, ...metadata },
  spec: { pool: { name: pool } },
});
