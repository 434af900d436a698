// Starts the page, or says why it cannot be shown.

import { byId } from "./dom.js";
import { Site } from "./site.js";
import { Viewer } from "./viewer.js";

/** Without a graphics card, smooth edges would take most of each frame's time. */
function hasGraphicsCard() {
  const probe = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
  const names = probe?.getExtension("WEBGL_debug_renderer_info");
  const renderer = names ? probe.getParameter(names.UNMASKED_RENDERER_WEBGL) : "";
  return Boolean(probe) && !/swiftshader|llvmpipe/i.test(renderer);
}

async function start() {
  const gl = byId("map").getContext("webgl2", { antialias: hasGraphicsCard() });
  if (!gl) {
    throw new Error("this browser offers no WebGL 2. Turn on its hardware acceleration, or try another one.");
  }
  const site = await Site.load(JSON.parse(byId("data").textContent)).catch(() => {
    throw new Error("the file is damaged, or this browser is too old to unpack it.");
  });
  return new Viewer(site, gl);
}

start().catch((error) => {
  document.body.dataset.state = "failed";
  byId("status").textContent = `The map cannot be shown: ${error.message}`;
});
