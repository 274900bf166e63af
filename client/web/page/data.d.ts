/** What client/web/flame.c writes into the page. */
interface PageData {
  title: string;
  facts: { name: string; value: string }[];
  warnings: string[];
  event: string;
  /** Weights are nanoseconds of CPU time, not counts of events. */
  timed: boolean;
  binaries: string[];
  /** By frame. */
  names: string[];
  frameBinaries: number[];
  kinds: FrameKind[];
  /** For each stack: how many frames it shares with the one before, how many follow, and those. */
  stacks: number[];
  /** For each stack: a number of cells, then the bucket, samples and weight of each. */
  cells: number[];
  /** By cell: its weight when only some buckets are looked at, if that differs for any cell. */
  bucketWeights?: number[];
  /** The weights of both kinds are multiples of this. */
  weightUnit: number;
  time: TimeData;
  /** Only in a comparison: each stack's rate in the base, or its share there if `relative`. */
  base?: { relative: boolean; values: number[] };
}

type FrameKind = "user" | "kernel" | "jit" | "unnamed" | "thread" | "truncated";

/** Times are milliseconds, shifted so that reading them as UTC gives the time in `zone`. */
interface TimeData {
  zone: string;
  start: number;
  end: number;
  /** Where bucket 0 begins; at or before `start`. */
  origin: number;
  step: number;
  /** By bucket, the time that lies in the window and in no gap. */
  recorded: number[];
  /** What the weights in `cells` are divided by. */
  recordedInAll: number;
  gaps: { start: number; end: number; text: string }[];
}

/** Buckets, with `to` exclusive. */
interface BucketRange {
  from: number;
  to: number;
}

/** A line of the tooltip or the footer, and its class. */
type TextLine = [text: string, style?: "name" | "note"];
