// The mouse, fingers and keys move the camera. A press that hardly moves is a click.

const CLICK_PIXELS = 6;
const WHEEL_PAUSE = 400;  // ms, after which the wheel begins a new gesture
const ARROWS = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] };

function listenForGestures(canvas, camera, { begin, moved, click }) {
  const pointers = new Map(), pixelOf = event => [event.clientX, event.clientY];
  let isDrag = false, lastWheel = -Infinity;

  const grip = () => {
    const [a, b] = pointers.values(), apart = minus(b, a);
    return { middle: between(a, b, 0.5), width: Math.hypot(...apart) || 1, angle: Math.atan2(apart[1], apart[0]) };
  };

  canvas.addEventListener("pointerdown", event => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, pixelOf(event));
    isDrag = pointers.size > 1;
    if (isDrag) begin();
  });

  canvas.addEventListener("pointermove", event => {
    if (!pointers.has(event.pointerId)) return;
    const step = minus(pixelOf(event), pointers.get(event.pointerId));
    if (!isDrag) {
      if (Math.hypot(...step) < CLICK_PIXELS) return;
      isDrag = true;
      canvas.classList.add("dragged");
      begin();
    }
    const before = pointers.size > 1 && grip();
    pointers.set(event.pointerId, pixelOf(event));
    if (before) {
      const after = grip();
      camera.pan(...minus(after.middle, before.middle));
      camera.zoom(before.width / after.width, after.middle);
      camera.yaw -= after.angle - before.angle;
    } else {
      const isSecondary = event.buttons > 1 || event.shiftKey || event.ctrlKey;
      if (isSecondary !== (camera.view === "top")) camera.pan(...step); else camera.orbit(...step);
    }
    moved();
  });

  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, event => {
      if (pointers.delete(event.pointerId) && !isDrag && type === "pointerup" && event.button === 0) click(pixelOf(event));
      canvas.classList.remove("dragged");
    });
  }

  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    if (event.timeStamp - lastWheel > WHEEL_PAUSE) begin();
    lastWheel = event.timeStamp;
    // A touchpad's pinch arrives as a small turn with Ctrl held.
    const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.0015;
    camera.zoom(Math.exp(clamp(event.deltaY * rate, -0.7, 0.7)), pixelOf(event));
    moved();
  }, { passive: false });

  canvas.addEventListener("keydown", event => {
    if (event.ctrlKey || event.metaKey) return;
    if (ARROWS[event.key]) camera[event.shiftKey ? "orbit" : "pan"](...ARROWS[event.key]);
    if ("+=-".includes(event.key)) camera.zoom(event.key === "-" ? 1.25 : 0.8);
    moved();
  });

  canvas.addEventListener("contextmenu", event => event.preventDefault());
}
