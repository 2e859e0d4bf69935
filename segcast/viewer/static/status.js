// How the feed, the model and the scale stand. Nothing here looks live unless it is.

import { desk, shown } from "./desk.js";
import { objectActions } from "./marking.js";
import { $, painters } from "./page.js";
import { listObjects } from "./panel.js";

const STARVED_S = 3;
const ORIGINS = { user: "as given", calibration: "as calibrated" };

function bannerOf({ live, held, state, finished }) {
  if (finished) return "That was the last clip. Your drawings are saved, and segcast has ended";
  if (live.stale) return live.result?.feed === "ended" && live.reachable && state?.clips.length ? "" : live.banner;
  if (state?.paused) return "";
  return held ? `Frozen here on frame ${held.result.position ?? held.result.frame}; the feed goes on` : live.banner;
}

function scaleOf(spacing) {
  if (!spacing) return "No scale: measures are in pixels";
  const sides = new Set([spacing.x_mm, spacing.y_mm].map((mm) => Number(mm.toPrecision(3))));
  return `${[...sides].join(" × ")} mm a pixel, ${ORIGINS[spacing.origin] ?? `from ${spacing.origin}`}`;
}

function paintHeader() {
  const { live, state } = desk;
  const pace = live.stale || state?.paused || !live.pace?.frames_per_s ? null : live.pace;
  const starved = !live.stale && state && state.waiting_s > STARVED_S;
  const answers = pace && live.result?.objects.length ? `${pace.answers_per_s.toFixed(1)} a second` : "–";
  $("source").textContent = [state?.source.split(/[\\/]/).at(-1), state?.picture].filter(Boolean).join(" / ");
  $("backend").textContent = state?.backend ?? "–";
  $("rate").textContent = pace ? `${pace.frames_per_s.toFixed(1)} fps` : "–";
  $("latency").textContent = pace ? `${pace.latency_ms.toFixed(0)} ms` : "–";
  $("model").textContent = starved ? `no answer for ${state.waiting_s.toFixed(0)} s` : answers;
  $("model").className = starved ? "warning" : "";
}

function paintProgress() {
  const { live, state } = desk;
  const [done, all] = (!live.stale && state?.progress) || [];
  $("working").hidden = !all;
  if (!all) return;
  Object.assign($("progress"), { max: all, value: done });
  $("work").textContent = state?.mode === "scene" ? `Learning, ${done}%` : `Tracking, ${done} of ${all}`;
}

function paintPanel() {
  const { live, held, draft, state } = desk;
  const { result } = shown();
  const gone = Boolean(live.stale && !held);
  const still = held || state?.paused || result?.feed === "frozen";
  $("standing").textContent = gone ? "no feed" : still && result ? `frame ${result.position ?? result.frame}` : "live";
  $("scale-origin").textContent = gone || !result ? "" : scaleOf(result.spacing);
  $("plotted").hidden = Boolean(live.stale || state?.paused);
  listObjects(result?.objects ?? [], { chosen: draft?.id, gone }, objectActions);
}

painters.push(paintHeader, paintProgress, paintPanel, () => {
  const banner = bannerOf(desk);
  Object.assign($("banner"), { hidden: !banner, textContent: banner });
});
