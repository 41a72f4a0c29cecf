import { overlaps, parseRange } from "../../shared/ip/index.ts";

export class Violation extends Error {}

/** Knows which addresses machines are really using, which is more than any cluster shows. */
export class Judge {
  uses = new Map();
  abandoned = new Set();
  abandonedNames = new Set();
  edited = new Set();
  forgotten = new Set();
  ignored = new Set();
  /** By address: whether the operator was told that it is reserved. If not, it may be all the same. */
  reservations = new Map();
  /** By address: who used it last, and until when it must rest. */
  resting = new Map();
  /** The addresses whose cool-down the operator is ending. */
  unrested = new Set();
  /** How long the address of an object, if it is given one, must rest after its use. */
  coolDownOf = () => 0;

  constructor(scheduler) {
    this.scheduler = scheduler;
  }

  /** Its finalizers are stripped, so its machine runs on for ever. */
  abandon({ metadata }) {
    this.abandoned.add(metadata.uid);
    this.abandonedNames.add(metadata.name);
  }

  succeed(name, address) {
    for (const [key, use] of this.uses)
      if (use.name === name && use.address === address && this.abandoned.has(use.uid)) this.uses.delete(key);
  }

  mayChange({ metadata }) {
    this.edited.add(metadata.uid);
  }

  /** A restore may take its address off it. Its machine keeps that address, so it must get the same one again. */
  mayForget({ metadata }) {
    this.forgotten.add(metadata.uid);
  }

  /** Its machine is gone, whatever it shows. It may return to a namesake's address unseen, which ends that cool-down. */
  ignore({ metadata }) {
    this.ignored.add(metadata.uid);
    for (const [address, { name, uid }] of this.resting)
      if (name === metadata.name || uid === metadata.uid) this.resting.delete(address);
  }

  /** Every address that is known not to be free. */
  get unavailable() {
    return [...[...this.uses.values()].map(({ address }) => address), ...this.reservations.keys()];
  }

  see(shown) {
    const present = new Set();
    for (const [object, address, slot = 0] of shown) {
      const { uid, name } = object.metadata;
      if (this.ignored.has(uid)) continue;
      const key = `${uid} ${slot}`;
      const before = this.uses.get(key);
      present.add(key);
      if (before?.address === address || (!address && this.forgotten.has(uid))) continue;
      if (before && !this.edited.has(uid)) throw new Violation(`${name} went from ${before.address} to ${address}`);
      if (address) this.begin(key, object, address);
      else this.uses.delete(key);
    }
    for (const [key, use] of this.uses) if (!present.has(key) && !this.abandoned.has(use.uid)) this.end(key, use);
    for (const one of this.uses.values()) {
      if (this.reservations.get(one.address)) throw new Violation(`${one.name} uses the reserved ${one.address}`);
      for (const [key, other] of this.uses) {
        if (one === other || !overlaps(one.range, other.range) || this.abandoned.has(one.uid)) continue;
        // A recreated object takes over its namesake's machine.
        if (!this.abandoned.has(other.uid) || one.name !== other.name)
          throw new Violation(`${one.name} and ${other.name} both use ${one.address}`);
        this.uses.delete(key);
      }
    }
  }

  begin(key, object, address) {
    const { uid, name } = object.metadata;
    const rest = this.resting.get(address);
    if (rest && !this.unrested.has(address) && rest.name !== name && this.scheduler.now < rest.until)
      throw new Violation(`${name} got ${address} while it was cooling down`);
    this.resting.delete(address);
    this.uses.set(key, { uid, name, address, range: parseRange(address), object });
  }

  end(key, { uid, name, address, object }) {
    this.uses.delete(key);
    if (!this.ignored.has(uid))
      this.resting.set(address, { uid, name, until: this.scheduler.now + this.coolDownOf(object) });
  }
}
