// The second monitor's page: only the picture and its masks.

import { followFeed } from "./feed.js";
import { $, canvasOf } from "./page.js";
import { Stage } from "./stage.js";

const stage = new Stage(canvasOf("picture"));

document.body.onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : document.body.requestFullscreen();
followFeed(({ image, result, banner, stale }) => {
  stage.draw({ image, result }, () => Boolean(stale));
  Object.assign($("banner"), { hidden: !banner, textContent: banner });
});
