import { follow } from "./feed.js";
import { Stage } from "./stage.js";

const stage = new Stage(document.getElementById("picture")), notice = document.getElementById("banner");

document.body.onclick = () => (document.fullscreenElement ? document.exitFullscreen() : document.body.requestFullscreen());
follow(({ image, result, banner, stale }) => {
  stage.draw(image, result, () => stale);
  notice.hidden = !banner;
  notice.textContent = banner;
});
