// What the page's server sends. docs/wire.md describes each field.

export type Point = number[];
export type Mask = { size: number[]; counts: string };
export type Heart = {
  ejection_fraction: number;
  reason: string | null;
  beats: { ejection_fraction: number }[];
  limits: number[];
  trace_at: number | null;
};
export type Reading = { start: Point; end: Point; thickness: number };
export type TrackedObject = {
  id: number;
  name: string;
  state: "tracked" | "lost";
  confidence: number;
  mask: Mask;
  measures: {
    unit: string;
    area: number;
    long_axis: number;
    length: number;
    centroid_x: number;
    centroid_y: number;
  } | null;
  caliper: Reading | null;
  thickness_at: { distance: number; reading: Reading | null }[];
  origin: "drawn" | "imported" | "tracked" | "interpolated";
  flags: ("clipped" | "stale" | "fragmented" | "stretched" | "unlike" | "scale_changed")[];
  curve: boolean;
  landmark: boolean;
  points: Point[];
  heart: Heart | null;
};
export type Result = {
  run: string;
  frame: number;
  position: number | null;
  revision: number;
  size: number[];
  captured_at: number;
  feed: "live" | "frozen" | "disconnected" | "ended";
  objects: TrackedObject[];
  spacing: { x_mm: number; y_mm: number; origin: string } | null;
  error: string | null;
  zoom: number;
};
export type Clip = {
  name: string;
  frames: number | null;
  file: string | null;
  problem: string | null;
  approved: boolean;
  confidence: number | null;
};
export type Lane = {
  id: number;
  name: string;
  drawn: number[];
  absent: number[];
  confidence: (number | null)[];
  flagged: number[];
};
export type State = {
  source: string;
  mode: "track" | "scene";
  backend: string;
  position: number | null;
  start: number;
  count: number | null;
  paused: boolean;
  recording: boolean | null;
  take_names: string[];
  undoable: number;
  redoable: number;
  calipers: number[];
  reviewable: boolean;
  progress: number[] | null;
  waiting_s: number;
  clips: Clip[];
  clip: number | null;
  crop: number[] | null;
  picture: string | null;
  disk_error: string | null;
  searching: boolean;
  approved: boolean;
};
export type Reply = {
  state?: State;
  result: Result;
  mask: Mask;
  picture_png: string;
  mask_png: string;
  lanes?: Lane[];
  position?: number;
  edit?: string;
};
export type Frame = {
  image?: ImageBitmap;
  result?: Result;
  banner?: string;
  stale?: boolean;
  reachable?: boolean;
  pace?: { frames_per_s: number; answers_per_s: number; latency_ms: number };
};
