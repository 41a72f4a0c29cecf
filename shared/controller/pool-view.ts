import type { IpSet } from "../ip/index.ts";

/** A pool of any function, as commands and reports see it. */
export interface PoolView {
  name: string;
  space: string;
  addresses: IpSet;
  /** The prefix length of what it hands out, if that is not single addresses. */
  blockLength?: number;
  /** For a pool in which blocks nest: the blocks that take up room in it. */
  nested?: IpSet;
  /** The prefix length of the network that its addresses are in, if it names one. */
  subnetLength?: number;
  gateway?: string;
  /** The most addresses or blocks that one namespace may have. */
  namespaceQuota?: bigint;
  waiting: number;
  /** Why it offers nothing, if it is malformed. */
  problem?: string;
  /** What to do if it overlaps another pool that is on a separate network. */
  howToSeparate?: string;
}
