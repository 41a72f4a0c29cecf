// Preloaded into a process whose time of day is to be off by CLOCK_OFF_MS.
const offset = Number(process.env.CLOCK_OFF_MS);
const RealDate = Date;
globalThis.Date = class extends RealDate {
  constructor(...args) {
    super(...(args.length > 0 ? args : [Date.now()]));
  }
  static now() {
    return RealDate.now() + offset;
  }
};
