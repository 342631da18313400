// The shapes that the modules share. Those of answers follow openapi.yaml, as far as they are used.

/** A `bigint` where a number would lose digits. */
type Scalar = string | number | bigint | boolean;
type Cut = Record<string, number | bigint>;

interface Access {
  identity: string | null;
  scopes: string[];
  asks_for_key: boolean;
}

interface Stream {
  name: string;
  topic: string;
  partitions: number;
  start: Cut;
  end: Cut;
  clients: number;
  /** It has only `error` until the archive has answered. */
  archive?: {
    table?: string;
    start?: Cut;
    record_lag?: number;
    bytes?: number;
    files?: number;
    error?: string;
  };
  state?: { key: string | string[]; deleted: unknown };
}

interface Position {
  behind: number;
  looked_back_to?: string;
}

interface ExportedFile {
  identifier: string;
  date_modified: string;
  chunks?: string[];
}

interface Gap {
  partition: number;
  reason: "expired" | "ahead" | "recreated" | "truncated" | "skipped";
  from: number | bigint | null;
  to: number | bigint;
}

interface Totals {
  records: number;
  bytes: number;
  opaque: number;
}

interface Stats extends Totals {
  first_time: string | null;
  last_time: string | null;
  partitions: Record<string, Totals>;
  from: Cut;
  timeline?: (Totals & { time: string })[];
  record_lag: number;
}

interface Field {
  path: string;
  type: string;
  count: number;
  distinct: number | null;
  min: Scalar | null;
  max: Scalar | null;
  top: { value: Scalar; count: number }[];
  quantiles: Record<"p50" | "p90" | "p99", number | bigint> | null;
  length?: { min: number; max: number; mean: number };
  error?: { distinct: number; top: number; quantiles: number };
}

interface Fields {
  fields: Field[];
  events: number;
  from: Cut;
  truncated: boolean;
  record_lag: number;
}

interface Sources {
  field: string;
  sources: { source: Scalar; records: number; share: number }[];
  unattributed: { records: number };
}

interface Similar {
  similar: (Place & { score: number; shared: { field: string; value: Scalar }[] })[];
  window: { records: number };
  record_lag: number;
}

interface Index {
  topic: string;
  field: string;
  transformerFunction: string | null;
  record_lag: number | null;
  in_config: boolean;
  bytes: number;
}

type Tables = Record<string, { col_name: string; data_type: string }[]>;

interface Place {
  partition: number;
  offset: number | bigint;
}

/** What the Stream view asks of /v2. Empty text and null are absent. */
interface StreamRequest {
  fields: string[];
  filters: string[];
  search: string;
  since: string;
  until: string;
  last: string;
  latest: true | null;
  tombstones: boolean | null;
}

/** What a view is given. */
interface Context {
  stream: Stream;
  access: Access;
  /** The view's own state, from the address. */
  params: URLSearchParams;
  /** Writes that state to the address, and returns whether that changed it. */
  remember(params: URLSearchParams, isNewEntry?: boolean): boolean;
  /** Aborted when the view is left. */
  signal: AbortSignal;
}

type Child = Node | string | false | null | undefined;
