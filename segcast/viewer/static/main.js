// The viewer's entry point: it shows each frame of the feed, and polls segcast for its state.

import "./keys.js";
import "./status.js";
import "./timeline.js";
import { onNewRun } from "./clips.js";
import { followFeed } from "./feed.js";
import { clearHistory } from "./history.js";
import { render, renderers, showMessage } from "./page.js";
import { plotAreas } from "./panel.js";
import { renderPicture } from "./picture.js";
import { hasUnfinishedWork, refreshFrozen, send, ui, unfreeze } from "./state.js";

const POLL_MS = 250;

let polledRun = 0;

// A request to a run that has just ended may hang until its time is up, so each new run starts its own polling.
async function poll(run = ++polledRun) {
  try {
    const tracking = ui.state?.progress;
    const { state } = await send("status");
    if (tracking) await refreshFrozen();
    if (state?.reviewable && ui.live.result) ui.lanes = (await send("timeline")).lanes ?? [];
    render();
  } catch {
    // The banner says when segcast is gone.
  }
  setTimeout(() => run === polledRun && poll(run), POLL_MS);
}

renderers.push(renderPicture); // Last, since the other renderers may resize the canvas.
window.onresize = render;
window.onbeforeunload = (event) => {
  if (hasUnfinishedWork()) event.preventDefault();
};
unfreeze();
poll();
followFeed((frame) => {
  const before = ui.live;
  ui.live = frame;
  if (frame.result?.run !== before.result?.run) {
    ui.lanes = [];
    clearHistory();
    onNewRun();
    poll();
    unfreeze();
  } else if (before.stale && !frame.stale) showMessage();
  if (frame.result) plotAreas(frame.result, ui.state?.paused);
  render();
});
