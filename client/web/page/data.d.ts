/** What client/web/flame.c writes into the page. */
interface PageData {
  title: string;
  facts: { name: string; value: string }[];
  warnings: string[];
  /** Of a rate: "cores", "threads" or "EVENT/s". */
  unit: string;
  /** Weights are nanoseconds, not counts of events. */
  timed: boolean;
  binaries: string[];
  /** By frame. */
  names: string[];
  frameBinaries: number[];
  kinds: FrameKind[];
  /** For each stack: how many frames it shares with the one before, how many follow, and those. */
  stacks: number[];
  /** Only with waits. By stack: how many frames follow the one that has its self time. */
  selfOffsets?: number[];
  /** For each stack: a number of cells, then the bucket, samples and weight of each. */
  cells: number[];
  /** By cell: its weight when only some buckets are looked at, if that differs for any cell. */
  bucketWeights?: number[];
  /** The weights of both kinds are multiples of this. */
  weightUnit: number;
  time: TimeData;
  /** Only where source lines are known. They are of the whole window. */
  lines?: SourceLine[];
  /** Only in a comparison: each stack's rate in the base, or its share there if `relative`. */
  base?: { relative: boolean; values: number[] };
}

type Language = "python" | "java" | "javascript" | "php";
type FrameKind = Language | "user" | "kernel" | "jit" | "wait" | "unnamed" | "thread" | "truncated";

interface SourceLine {
  function: string;
  file: string;
  line: number;
  /** Rates. */
  self: number;
  total: number;
}

/** Times are milliseconds since 1970. */
interface TimeData {
  zone: string;
  /** How far the zone is ahead of UTC. */
  offset: number;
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

interface TimeRange {
  start: number;
  end: number;
}

/** What the timeline draws. Rates are by bucket, and the layers are stacked. */
interface Chart {
  time: TimeData;
  unit: string;
  layers: { name: string; colour: string; rates: number[] }[];
}

/** What the server tells of its source. */
interface Source {
  all: TimeRange;
  /** The window on the command line. */
  first?: TimeRange;
  measure: "cpu" | "waits" | "wall";
  wait: string;
  frames: "" | "runtime" | "native";
  /** That of the command line, as flags. The page cannot choose among those kinds. */
  fixedFilter: string;
  isStore: boolean;
  incidents: TimeData["gaps"];
}

/** The JSON of `perfctl why`, with its head in words. */
interface Why {
  base: string;
  findings: Finding[];
  left_out: number;
  warnings: string[];
}

interface Period {
  start_us: number;
  end_us: number;
}

interface Finding extends Period {
  kind: "cpu" | "wait";
  comm: string;
  function: string | null;
  wait: string | null;
  base: number;
  current: number;
  base_window: Period;
  cause: number | null;
  text: string;
  command: string;
}

/** A value that a filter could be given. */
interface Choice {
  value: string;
  label: string;
  rate: number;
}

/** What some stacks add up to. `base` is 0 outside a comparison. */
interface Amount {
  samples: number;
  weight: number;
  base: number;
}

/** Keys of the URL's fragment. An empty value removes its key. */
type ViewChanges = Record<string, string | string[] | TimeRange | null>;

/** A line of the tooltip or the footer, its class, and the colour of its swatch. */
type TextLine = [text: string, style?: "name" | "note" | "swatch", colour?: string];
