/** How to tell which addresses the objects of one kind have. Import, repair and the audit all work from this. */

import type { Range } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import type { Allocation, Owner } from "../ledger/index.ts";
import type { Context } from "./context.ts";
import type { Ref } from "./message.ts";
import type { Reader } from "./reader.ts";

export interface OwnerKind<S extends Subject = Subject, C = Context> {
  /**
   * Reads the object, and whatever else shows its addresses. In a reconcile `read` is the API server, and `owner` is
   * given. In an audit `read` is a snapshot.
   */
  load(ref: Ref, read: Reader, context: C, owner?: Owner): Promise<S>;
  /** Pure. The addresses that the loaded objects show. */
  addresses(subject: S, context: C): ObservedAddress[];
  /** Addresses that the cluster still shows for owners that no longer exist. They are imported into quarantine. */
  remnants?(read: Reader, context: C): Promise<Remnant[]>;
  /**
   * For an allocation that is in two spaces during a move: the space in which it is to stay, or undefined while both
   * must keep it. The default is the space in which its address is observed.
   */
  homeOf?(allocation: Allocation, context: C): Promise<string | undefined>;
  /** An object may have several addresses. Otherwise, showing one means that it has given up any other. */
  hasMany?: boolean;
  /** A namesake gets its address back during a cool-down and, unless it `hasMany`, one can be reserved for it by name. */
  keepsAddress?: boolean;
  /** For the history: what the object wants its address for. */
  usedBy?(object: KubeObject): Allocation["usedBy"];
  /** It only declares a block for others to nest in, which any number of clusters of a space may do. */
  declaresOnly?: boolean;
}

/** What `load` has read. A kind adds fields of its own. */
export interface Subject {
  /** Undefined when it does not exist. */
  object: KubeObject | undefined;
  /** Set when the object exists but counts as gone. It becomes the note on the quarantine. */
  whyGone?: string;
  /** The object is not this function's to judge, so what the ledger has for it stays as it is. */
  isForeign?: boolean;
  /**
   * For now something else is in charge of the object's addresses, as while a network is being migrated. So it is no
   * leak if the object does not show them, and they are recorded even if another function's owner has them.
   */
  isDormant?: boolean;
}

/** An address or block that an object in the cluster shows as its own. */
export interface ObservedAddress extends Pick<Allocation, "request" | "detail"> {
  space: string;
  range: Range;
  pool: string;
  /** Makes it a block in which others may nest, with these labels. */
  nest?: Record<string, string>;
  /** The id of its allocation, where the object names one. */
  allocationId?: string;
  /** What shows it was written for another object of the same name, so its allocation id is not this object's. */
  isNamesakes?: boolean;
  /** Nothing in the cluster confirms its space or its size, so an allocation around it is taken to be right. */
  isUnconfirmed?: boolean;
  /** Something that is amiss in the cluster although the address is shown. The sweep then reconciles the object. */
  problem?: string;
}

export interface Remnant extends ObservedAddress {
  /** The owner that no longer exists. */
  ref: Ref;
}
