// Joins the controls to the scene. A frame is drawn only when something has changed.

const SCALE_BAR_PIXELS = 130;
const RIDE_SECONDS = 90, LEAST_RIDE_SPEED = 5;  // for the whole drive, and in m/s
const ON_THE_GROUND = 0.02;  // m

// Buttons of which one is pressed. Returns a function that presses one.
function choices(name, isOffered, choose) {
  const buttons = [...document.querySelectorAll(`[data-${name}]`)];
  const press = value => {
    for (const button of buttons) button.setAttribute("aria-pressed", button.dataset[name] === value);
    choose(value);
  };
  for (const button of buttons) {
    button.disabled = !isOffered(button.dataset[name]);
    if (button.disabled) button.title = "This map holds no data for it";
    button.onclick = () => press(button.dataset[name]);
  }
  return press;
}

function describe(site) {
  byId("verdict").textContent = `Quality: ${site.quality.verdict}`;
  byId("verdict").dataset.verdict = site.quality.verdict;
  byId("quality").textContent = site.quality.text;
  byId("thinning").textContent = site.thinning;
  fillList(byId("figures"), site.figures);
  byId("about").open = innerWidth > 1100 && innerHeight > 600;
  byId("needle").querySelector("text").textContent = site.degrees ? "N" : "+y";
  byId("north").title = site.degrees ? "Turn north up" : "Turn +y up. With no CRS, north is not known";
  byId("north").setAttribute("aria-label", byId("north").title);
  byId("show-structure").disabled = !site.structure;
  byId("show-path").disabled = !site.pathLength;
}

function showLegend(site, layer) {
  const ramp = site.ramps[layer], unseen = site.ramps.intensity ? "laser intensity, where no camera saw" : "no camera saw it";
  byId("legend-title").textContent = ramp ? ramp.title + (["slope", "traversability"].includes(layer) ? "; grey is unseen" : "") : "Camera colour";
  byId("legend-ramp").hidden = !ramp;
  let ticks = [`Grey: ${unseen}`];
  if (ramp) {
    const low = ramp.values[0], span = ramp.values.at(-1) - low;
    // The ends are widened, or the red of a limit would be a hairline.
    const stops = ramp.colors.map((color, i) => `rgb(${color}) ${4 + 92 * (ramp.values[i] - low) / span}%`);
    byId("legend-ramp").style.background = `linear-gradient(to right, ${stops})`;
    ticks = [0, 0.5, 1].map(share => fixed(low + share * span, span >= 20 ? 0 : span > 2 ? 1 : 2));
  }
  byId("legend-ticks").replaceChildren(...ticks.map(text => textElement("span", text)));
}

function showBearings(site, camera) {
  const longest = SCALE_BAR_PIXELS * camera.metresAPixel, unit = 10 ** Math.floor(Math.log10(longest));
  const length = [5, 2, 1].map(digit => +(digit * unit).toPrecision(1)).find(length => length <= longest) ?? unit;
  const text = length < 1000 ? `${length} m` : `${length / 1000} km`;
  byId("scale-length").textContent = camera.view === "top" ? text : `${text} at centre`;
  byId("scale-bar").style.width = `${length / camera.metresAPixel}px`;
  byId("needle").style.rotate = `${site.north - camera.yaw}rad`;
}

function run(site, gl) {
  const camera = new Camera(site, gl.canvas), measurement = new Measurement(site), slider = byId("along");
  let scene = new Scene(site, camera, gl), layer, isPlaying = false, isDue = false, lastFrame = 0;

  function frame(now) {
    isDue = false;
    if (isPlaying) {
      const speed = Math.max(site.pathLength / RIDE_SECONDS, LEAST_RIDE_SPEED);
      slider.valueAsNumber += speed * clamp((now - lastFrame) / 1000, 0, 0.5);
      play(slider.valueAsNumber < site.pathLength - 1e-3);
      applyControls();
    }
    lastFrame = now;
    scene.draw();
    measurement.mark(camera.projection());
    document.body.dataset.state = "ready";
  }

  // The controls take effect at once. Only the drawing waits for a frame, since a click may come before the next one.
  function applyControls() {
    if (camera.view === "ride") {
      byId("ridden").textContent = `${fixed(slider.valueAsNumber, 0)} m`;
      camera.ride(slider.valueAsNumber);
    }
    scene.showStructure = byId("show-structure").checked;
    scene.showPath = byId("show-path").checked;
    showBearings(site, camera);
  }

  function redraw() {
    applyControls();
    if (!isDue) requestAnimationFrame(frame);
    isDue = true;
  }

  function play(wanted) {
    if (wanted && !isPlaying) {
      lastFrame = performance.now();
      if (slider.valueAsNumber >= site.pathLength - 1e-3) slider.value = 0;
    }
    isPlaying = wanted;
    byId("play").textContent = wanted ? "Pause" : "Play";
    if (wanted) redraw();
  }

  function anchor() {
    const point = camera.view !== "ride" && scene.pick(camera.size.map(side => side / 2), false);
    if (point) camera.anchor(point);
  }

  // Far ground is drawn coarsely, so a point on it takes its height from the samples.
  function pointAt(pixel) {
    const ground = scene.pick(pixel, false);
    const seen = scene.showStructure && site.structure && measurement.tool !== "area" ? scene.pick(pixel, true) : ground;
    if (!ground || Math.hypot(...minus(seen, ground)) > ON_THE_GROUND) return seen;
    const height = site.groundAt(...ground);
    return isNaN(height) ? ground : [ground[0], ground[1], height];
  }

  const setLayer = choices("layer", name => name === "photo" ? site.hasPhoto : name in site.ramps, name => {
    scene.paint(layer = name);
    showLegend(site, name);
  });
  const setView = choices("view", name => name !== "ride" || site.pathLength > 0, name => {
    camera.setView(name);
    byId("ride").hidden = name !== "ride";
    for (const id of ["zoom-in", "zoom-out", "north"]) byId(id).disabled = name === "ride" && id !== "north";
    play(name === "ride");
  });
  const setTool = choices("tool", () => true, name => measurement.set([], name));
  const actions = {
    "play": () => play(!isPlaying),
    "undo": () => measurement.set(measurement.points.slice(0, -1)),
    "clear": () => measurement.set([]),
    "north": () => Object.assign(camera, { yaw: site.north, glance: [0, 0] }),
    "zoom-in": () => { anchor(); camera.zoom(1 / 1.6); },
    "zoom-out": () => camera.zoom(1.6),
    "fit": () => { if (camera.view === "ride") setView("orbit"); camera.fit(); },
  };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  for (const type of ["click", "input", "resize"]) addEventListener(type, redraw);
  addEventListener("keydown", event => { if (event.key === "Escape") byId("clear").click(); });
  listenForGestures(gl.canvas, camera, {
    begin: anchor,
    moved: redraw,
    click: pixel => {
      const point = pointAt(pixel);
      if (point) measurement.add(point);
      redraw();
    },
  });
  // A phone takes the graphics memory away from a page in the background.
  gl.canvas.addEventListener("webglcontextlost", event => event.preventDefault());
  gl.canvas.addEventListener("webglcontextrestored", () => {
    scene = new Scene(site, camera, gl);
    scene.paint(layer);
    redraw();
  });

  Object.assign(slider, { max: site.pathLength, value: 0 });
  describe(site);
  setLayer(site.hasPhoto ? "photo" : "height");
  setTool("point");
  setView("orbit");
  camera.faceTheMap();
  camera.fit();
  redraw();
}

// Without one, smooth edges would take most of each frame's time.
function hasGraphicsCard() {
  const probe = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
  const names = probe?.getExtension("WEBGL_debug_renderer_info");
  return !!probe && !/swiftshader|llvmpipe/i.test(names ? probe.getParameter(names.UNMASKED_RENDERER_WEBGL) : "");
}

(async () => {
  try {
    const gl = byId("map").getContext("webgl2", { antialias: hasGraphicsCard() });
    if (!gl) throw new Error("the browser offers no WebGL 2. Turn on its hardware acceleration, or try another one.");
    run(await Site.load(JSON.parse(byId("data").textContent)), gl);
  } catch (error) {
    document.body.dataset.state = "failed";
    byId("status").textContent = `The map cannot be shown: ${error.message}`;
    throw error;
  }
})();
