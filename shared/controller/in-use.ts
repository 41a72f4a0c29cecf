/** Addresses that a cluster shows to be in use, and that ipledger did not issue. */

import type { Range } from "../ip/index.ts";

/** An object in one of these roles may show an address that ipledger has issued, as a Node shows its own claim's. A `booked` address is set aside for one claim. */
export const ROLES_OF_USERS = ["node", "machine", "service", "endpoint", "server", "booked"] as const;
/** `foreign` means that another IPAM provider manages it. */
export const ROLES = [...ROLES_OF_USERS, "gateway", "load-balancer-pool", "foreign-address", "foreign-pool"] as const;

/** What an address is used as. shared/allocation/clashes.ts says which roles cannot share one. */
export type Role = (typeof ROLES)[number];

export interface InUse {
  space: string;
  range: Range;
  role: Role;
  /** What uses it, as `whois` shows it. */
  note: string;
  /** For a Node or a Machine: this is its first InternalIP. */
  isPrimary?: boolean;
  /** For a control plane endpoint. */
  port?: number;
}
