// Renders the header, the banner, the progress bar and the side panel. Numbers are cleared when the feed is stale.

import { objectActions } from "./marking.js";
import { $, renderers } from "./page.js";
import { renderObjects } from "./panel.js";
import { displayed, ui } from "./state.js";
import { traceSystole } from "./systole.js";

const MODEL_LATE_S = 3;
const SCALE_ORIGINS = { user: "as given", calibration: "as calibrated" };

const frameLabel = (result) => `frame ${result.position ?? result.frame}`;

function bannerOf({ live, frozen, state, playlistFinished }) {
  if (playlistFinished) return "That was the last clip. Your drawings are saved, and segcast has ended";
  if (live.stale) return live.result?.feed === "ended" && live.reachable && state?.clips.length ? "" : live.banner;
  if (state?.disk_error) return `Not saved: ${state.disk_error}`;
  if (state?.paused) return "";
  return frozen ? `Frozen here on ${frameLabel(frozen.result)}; the feed goes on` : live.banner;
}

function scaleOf({ spacing, zoom }) {
  if (!spacing && zoom !== 1) return "The depth or zoom has changed: measures are in pixels until you calibrate again";
  if (!spacing) return "No scale: measures are in pixels";
  const sides = new Set([spacing.x_mm, spacing.y_mm].map((mm) => Number(mm.toPrecision(3))));
  return `${[...sides].join(" × ")} mm a pixel, ${SCALE_ORIGINS[spacing.origin] ?? `from ${spacing.origin}`}`;
}

function renderHeader() {
  const { live, state } = ui;
  const pace = live.stale || state?.paused || !live.pace?.frames_per_s ? null : live.pace;
  const modelLate = !live.stale && state && state.waiting_s > MODEL_LATE_S;
  const answers = pace && live.result?.objects.length ? `${pace.answers_per_s.toFixed(1)} a second` : "–";
  $("source").textContent = [state?.source.split(/[\\/]/).at(-1), state?.picture].filter(Boolean).join(" / ");
  $("backend").textContent = state?.backend ?? "–";
  $("rate").textContent = pace ? `${pace.frames_per_s.toFixed(1)} fps` : "–";
  $("latency").textContent = pace ? `${pace.latency_ms.toFixed(0)} ms` : "–";
  $("model").textContent = modelLate ? `no answer for ${state.waiting_s.toFixed(0)} s` : answers;
  $("model").className = modelLate ? "warning" : "";
  Object.assign($("banner"), { hidden: !bannerOf(ui), textContent: bannerOf(ui) });
}

function renderProgress() {
  const { live, state } = ui;
  const [done, all] = (!live.stale && state?.progress) || [];
  $("working").hidden = !all;
  if (!all) return;
  Object.assign($("progress"), { max: all, value: done });
  $("work").textContent = state?.mode === "scene" ? `Learning, ${done}%` : `Tracking, ${done} of ${all}`;
}

function renderPanel() {
  const { live, frozen, state } = ui;
  const { result } = displayed();
  const noFeed = Boolean(live.stale && !frozen);
  const still = frozen || state?.paused || result?.feed === "frozen";
  $("standing").textContent = noFeed ? "no feed" : still && result ? frameLabel(result) : "live";
  $("scale-origin").textContent = noFeed || !result ? "" : scaleOf(result);
  $("plot-panel").hidden = Boolean(live.stale || state?.paused);
  renderObjects(result, noFeed, { ...objectActions, systole: traceSystole });
}

renderers.push(renderHeader, renderProgress, renderPanel);
