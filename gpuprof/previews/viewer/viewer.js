// A viewer's page and its controls. control.js and film.js come before this in one module.

const HINT = "Drag to zoom · Shift + drag to pan · point for a value";
const LIMITS = { follow: "Limits follow", widen: "Limits widen", fixed: "Limits fixed" };
const LEAST_DRAG_PIXELS = 4, LEAST_BOX_PIXELS = 2;
const STILL_MS = 200;

function add(parent, tag, className = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, ...properties }));
}

function buildPage(el) {
  const root = add(el, "div", "gpuprof gp-viewer tex2jax_ignore mathjax_ignore");
  const head = add(root, "div", "gp-quiet", { textContent: "Waiting for an array…" });
  const stage = add(root, "div", "gp-stage", { hidden: true });
  const canvas = add(stage, "canvas", "gp-picture"), outline = add(stage, "div", "gp-box", { hidden: true });
  const foot = add(root, "div");
  const [playing, styling, pointing, stack] = [0, 1, 2, 3].map(() => add(root, "div", "gp-tools", { hidden: true }));
  root.prepend(stack); // below the picture, it would move under the pointer as the picture changes shape
  const button = (parent, textContent, title) => add(parent, "button", "", { textContent, title });
  return {
    ...{ root, head, stage, canvas, outline, foot, stack, rows: [playing, styling, pointing] },
    stackName: add(stack, "span", "gp-quiet gp-stack-name"),
    index: add(stack, "input", "", { type: "range", min: -1, ariaLabel: "Slice or item" }),
    indexShown: add(stack, "span", "gp-quiet gp-age"),
    pause: button(playing, "Pause", "Hold the picture. The loop goes on"),
    slider: add(playing, "input", "", { type: "range", min: 0, ariaLabel: "Frame" }),
    age: add(playing, "span", "gp-quiet gp-age"),
    cmap: add(styling, "select", "", { ariaLabel: "Colour map" }),
    limits: add(styling, "select", "", { ariaLabel: "Limits" }),
    reset: button(styling, "Reset limits", "Fit the limits to the latest frame"),
    paused: add(styling, "span", "gp-quiet", { textContent: "once no cell runs" }),
    zoomOut: button(styling, "Zoom out", ""),
    sharpen: button(styling, "Sharpen", "Draw this part from the array, with more detail"),
    awaited: add(stage, "span", "gp-awaited", { role: "status" }),
    status: add(pointing, "span"),
    problem: add(root, "div", "gp-note", { hidden: true }),
  };
}

// A loop that clears its output replaces the button before a click on it can end.
function onPress(button, act) {
  button.onmousedown = (event) => void (event.button || act());
  button.onclick = (event) => void (event.detail || act()); // from the keyboard
}

// Only when they change, or an open menu would close with each frame.
function fillMenu(menu, labels, value) {
  const key = JSON.stringify([labels, value]);
  if (menu.dataset.filled === key) return;
  menu.dataset.filled = key;
  menu.replaceChildren(...Object.entries(labels).map(([name, label]) => new Option(label, name)));
  menu.value = value;
}

function colourBar(colours) {
  const pen = canvasOf(STEPS, 1), image = pen.createImageData(STEPS, 1);
  for (let step = 0; step < STEPS; step++) image.data.set([...colours.slice(3 * step, 3 * step + 3), 255], 4 * step);
  pen.putImageData(image, 0, 0);
  return pen.canvas.toDataURL();
}

// With enough digits to show how the two differ.
function endTexts([low, high]) {
  const digits = clamp(3 + Math.ceil(Math.log10(Math.max(-low, high) / (high - low))), 4, 15);
  return [low, high].map((end) => +end.toPrecision(digits));
}

function mountViewer(model, film, el) {
  const page = buildPage(el), { root, head, stage, canvas, outline } = page;
  let painted = null, width = 0, timer = 0;
  let question = null, answer = null; // about the exact value under the pointer

  const inPicture = ([x, y], box = film.box) => [box.x + x * box.width, box.y + y * box.height];
  const corners = (box) => [box.x, box.y, box.x + box.width, box.y + box.height];
  const hasArray = () => ["ready", "fed"].includes(model.get("_state")) && !film.isKernelDeaf;
  const canAskForRegion = () => hasArray() && !model.get("_cut_off") && !film.held && !film.unanswered && !film.shown.setting.isCutOut;

  function paint({ setting, figures, picture, colours, ends }) {
    if (setting !== painted?.setting || colours || ends || painted.colours || painted.ends) {
      // Python's templates have escaped the user's text.
      [head.innerHTML, page.foot.innerHTML] = [setting.head, setting.foot];
      if (setting.isCutOut) add(page.foot, "div", "gp-quiet gp-method", { textContent: `Magnified from the picture of all ${setting.stack}, which the figures cover.` });
      const bar = page.foot.querySelector(".gp-scale");
      if (colours) bar.src = colourBar(colours);
      if (ends) [bar.previousSibling.data, bar.nextSibling.data] = endTexts(ends).map((text) => ` ${text} `);
    }
    head.querySelectorAll(".gp-figure").forEach((figure, i) => {
      [figure.querySelector("b").textContent, figure.title] = figures.slice(2 * i); // as shown, and in full
    });
    head.className = "";
    // Figures that wrap in some frames only would make the picture jump.
    if (width !== root.clientWidth) head.style.minHeight = "";
    width = root.clientWidth;
    head.style.minHeight = `${head.offsetHeight}px`;
    Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d").drawImage(picture, 0, 0);
    Object.assign(stage.style, { width: `${setting.width}px`, aspectRatio: `${setting.width} / ${setting.height}` });
    canvas.classList.toggle("gp-plot", setting.line);
    stage.classList.toggle("gp-line", setting.line);
  }

  function whyNoNewFrame() {
    if (model.get("_cut_off")) return "The kernel is gone";
    if (film.held) return "Resume first";
    return model.get("_state") === "gone" ? "The array is gone" : "";
  }

  function drawStack({ setting, frame }) {
    const shown = indexOf(setting), { plan, stack } = setting;
    page.stack.hidden = stack < 2;
    page.stackName.textContent = plan.axes.filter((axis) => axis !== null).length > 3 ? "Item" : "Slice";
    page.index.max = stack - 1;
    page.index.value = film.index ?? -1;
    page.indexShown.textContent = shown === null ? `all ${stack}` : `${shown} of ${stack}`;
    // The others are not in this picture, so only Python can draw them.
    const needsPython = indexOf(frame.setting) !== null;
    const cannot = whyNoNewFrame();
    page.index.disabled = needsPython && Boolean(cannot);
    page.index.title = page.index.disabled ? cannot : "The left end shows them all";
  }

  function drawControls({ setting, frame }) {
    const { frames, held, box } = film, chosen = { ...model.get("_chosen"), ...film.picked };
    const isMagnified = box.width < 1 || box.height < 1;
    page.rows[0].hidden = frames.length < 2 && !held && model.get("_state") !== "fed";
    page.pause.textContent = held ? "Resume" : "Pause";
    page.slider.max = frames.length - 1;
    page.slider.value = held ? frames.indexOf(held) : frames.length - 1;
    page.age.textContent = frame === film.newest || !held ? "latest" : `${((film.newest.time - frame.time) / 1000).toFixed(1)} s back`;
    const cmap = chosen.cmap || setting.usual_cmap, names = [...Object.keys(model.get("_menus").maps), cmap];
    fillMenu(page.cmap, Object.fromEntries(names.map((name) => [name, name])), cmap);
    fillMenu(page.limits, LIMITS, chosen.limits);
    page.cmap.hidden = !setting.is_map;
    // Values that Python's scale has clipped cannot be told apart here.
    const mustWait = film.isKernelDeaf && (chosen.clips || !setting.is_map);
    page.limits.disabled = page.reset.disabled = mustWait || Boolean(model.get("_cut_off"));
    page.paused.hidden = !mustWait || model.get("_cut_off");
    page.awaited.hidden = !film.isFrameLate || Boolean(whyNoNewFrame());
    page.awaited.textContent = model.get("_state") === "busy" || film.isKernelDeaf ? "Waiting for the cell's end…" : "Waiting for the next frame…";
    page.zoomOut.hidden = !isMagnified && !setting.zoomed;
    page.zoomOut.disabled = !isMagnified && !canAskForRegion();
    page.zoomOut.title = page.zoomOut.disabled ? whyNoNewFrame() : "Or double-click the picture";
    page.sharpen.hidden = !isMagnified || Math.max(...setting.plan.block) === 1 || !hasArray();
    page.sharpen.disabled = !canAskForRegion();
  }

  // The colour gives a range at once. Python gives the exact value, if it still has the frame.
  function reading(shown) {
    const point = film.pointer && inPicture(film.pointer), found = point && locate(shown.setting, ...point);
    if (!found) return "";
    const key = JSON.stringify([shown.number, point, found.pixel]), exact = answer?.key === key ? answer : null;
    const isStill = film.held || performance.now() - shown.time >= STILL_MS;
    if (!exact && isStill) ask(key, { read: shown.setting.isCutOut ? null : point, frame: shown.number, pixel: found.pixel });
    const values = exact?.values || valuesAt(shown, ...point, found.isBlock);
    const place = shown.setting.is_complex ? `|${found.place}|` : found.place;
    const text = [found.isBlock ? `${shown.setting.reduce} of ${place}` : place, values].filter(Boolean).join(" = ");
    return exact?.reading && exact.reading !== text ? `${text} · in the array now, ${exact.reading}` : text;
  }

  // One question at a time, so that a slow link or a busy kernel never builds a backlog.
  function ask(key, request) {
    if (question || model.get("_cut_off")) return;
    question = key;
    film.requests.send({ ...request, question });
  }

  function draw() {
    const { shown, box } = film;
    page.problem.textContent = model.get("_problem");
    page.problem.hidden = !page.problem.textContent;
    if (!shown) return;
    stage.hidden = page.rows[1].hidden = page.rows[2].hidden = false;
    if (shown !== painted) paint(shown);
    painted = shown;
    canvas.style.transform = `scale(${1 / box.width}, ${1 / box.height}) translate(${-100 * box.x}%, ${-100 * box.y}%)`;
    drawStack(shown), drawControls(shown), drawOutline();
    const value = reading(shown);
    page.status.className = value ? "gp-reading" : "gp-quiet";
    page.status.textContent = value || HINT;
    clearTimeout(timer);
    if (value && performance.now() - shown.time < 2 * STILL_MS) timer = setTimeout(draw, STILL_MS);
  }

  function look({ x, y, width, height }, mayLeave = false) {
    const [rows, columns] = film.shown.setting.plan.pixels;
    const least = (pixels) => Math.min(LEAST_BOX_PIXELS / pixels, 1);
    [width, height] = [clamp(width, least(columns), 1), clamp(height, least(rows), 1)];
    film.box = mayLeave ? { x, y, width, height } : { x: clamp(x, 0, 1 - width), y: clamp(y, 0, 1 - height), width, height };
    film.tell();
  }

  function zoomTo(from, to) {
    const [[x0, y0], [x1, y1]] = [from, to].map((point) => inPicture(point));
    if (canAskForRegion()) film.askForRegion([x0, y0, x1, y1]);
    if (film.shown.setting.line) return; // its scale would be magnified out of sight
    const side = Math.max(Math.abs(x1 - x0), Math.abs(y1 - y0)); // so that pixels keep their shape
    look({ x: (x0 + x1 - side) / 2, y: (y0 + y1 - side) / 2, width: side, height: side });
  }

  function zoomOut() {
    if ((film.newest.setting.zoomed || film.hasAskedForRegion) && canAskForRegion()) film.askForRegion(null);
    look(WHOLE);
  }

  function pointAt({ clientX, clientY }) {
    const { left, top, width, height } = stage.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 0.999999), clamp((clientY - top) / height, 0, 0.999999)];
  }

  function drawOutline() {
    const { drag, pointer } = film;
    outline.hidden = !drag || !pointer || drag.pans;
    if (outline.hidden) return;
    const [x0, x1] = [drag.from[0], pointer[0]].sort((a, b) => a - b);
    const [y0, y1] = film.shown.setting.line ? [0, 1] : [drag.from[1], pointer[1]].sort((a, b) => a - b);
    const [left, top, width, height] = [x0, y0, x1 - x0, y1 - y0].map((share) => `${share * 100}%`);
    Object.assign(outline.style, { left, top, width, height });
    const across = Math.abs(drag.from[0] - pointer[0]) * stage.clientWidth;
    const down = Math.abs(drag.from[1] - pointer[1]) * stage.clientHeight;
    outline.hidden = Math.max(across, down) < LEAST_DRAG_PIXELS;
  }

  function pan() {
    const { pointer, drag: { box, from } } = film, { zoomed, plan, line } = film.shown.setting;
    const [x, y] = inPicture([from[0] - pointer[0], line ? 0 : from[1] - pointer[1]], box);
    look({ ...box, x, y }, zoomed && plan.tiles === 1 && canAskForRegion());
  }

  function pointTo(point) {
    film.pointer = point;
    if (film.drag?.pans) pan();
    film.tell();
  }

  function endDrag(zooms) {
    drawOutline();
    if (zooms && !outline.hidden) zoomTo(film.drag.from, film.pointer);
    const edges = corners(film.box);
    if (edges.some((edge) => edge < -1e-6 || edge > 1 + 1e-6)) { // panned out of a sharpened part
      film.askForRegion(edges);
      look(film.box);
    }
    film.drag = null;
    film.tell();
  }

  stage.onpointerdown = (event) => {
    if (event.button) return;
    film.pointer = pointAt(event);
    film.drag = { stage, from: film.pointer, box: film.box, pans: event.shiftKey };
    stage.setPointerCapture(event.pointerId);
  };
  stage.onmousedown = (event) => event.shiftKey && event.stopPropagation(); // or JupyterLab selects cells
  stage.onpointermove = (event) => void (film.drag || pointTo(pointAt(event)));
  stage.onpointerleave = () => void (film.drag || pointTo(null));

  // A stage may be replaced in the middle of a drag, so the window follows the pointer for the next one.
  const ownsDrag = () => film.drag && stage.clientWidth && (film.drag.stage === stage || !film.drag.stage.clientWidth);
  const watching = new AbortController();
  const watch = (type, listener) => addEventListener(type, listener, { capture: true, signal: watching.signal });
  watch("pointerup", () => ownsDrag() && endDrag(true));
  watch("pointercancel", () => ownsDrag() && endDrag(false));
  watch("pointermove", (event) => {
    if (ownsDrag()) return event.buttons ? pointTo(pointAt(event)) : endDrag(true);
    if (film.pointer && !film.drag && !event.target.closest?.(".gp-stage")) pointTo(null);
  });

  stage.ondblclick = zoomOut;
  // A plain wheel is left to the page. A touchpad's pinch comes as a wheel with Ctrl.
  stage.addEventListener("wheel", (event) => {
    if (!(event.ctrlKey || event.metaKey) || film.shown.setting.line) return;
    event.preventDefault();
    const at = pointAt(event), [x, y] = inPicture(at);
    const least = Math.min(LEAST_BOX_PIXELS / Math.max(...film.shown.setting.plan.pixels), 1);
    const side = clamp(film.box.width * Math.exp(clamp(event.deltaY, -40, 40) / 100), least, 1);
    look({ x: x - at[0] * side, y: y - at[1] * side, width: side, height: side });
  }, { passive: false });

  onPress(page.zoomOut, zoomOut);
  onPress(page.sharpen, () => (film.askForRegion(corners(film.box)), draw()));
  onPress(page.reset, () => film.pickLimits("reset"));
  onPress(page.pause, () => {
    film.hold(film.held ? null : film.frames.includes(film.shown.frame) ? film.shown.frame : film.frames.at(-1));
    if (film.held) ask("pause", { read: [0, 0], frame: film.held.number, pixel: [0, 0, 0] }); // Python then keeps its values
  });
  page.slider.oninput = () => film.hold(film.frames[Math.min(page.slider.value, film.frames.length - 1)]);
  page.index.oninput = () => film.pickIndex(page.index.valueAsNumber < 0 ? null : page.index.valueAsNumber);
  page.limits.onchange = () => film.pickLimits(page.limits.value);
  page.cmap.onchange = () => {
    film.picked.cmap = page.cmap.value;
    film.steer({ cmap: page.cmap.value });
    film.show();
  };

  function onMessage(message) {
    if (!question || message.question !== question) return;
    [answer, question] = [{ ...message, key: question }, null];
    draw();
  }

  const forgetAnswer = () => ((answer = null), draw());
  const listeners = Object.entries({
    "change:_state": forgetAnswer, // a cell may have changed the array
    "change:_cut_off": () => ((question = null), draw()),
    "change:_problem": draw,
    "msg:custom": onMessage,
  });
  listeners.forEach((listener) => model.on(...listener));
  film.views.add(draw);
  draw();
  film.show();
  return () => {
    listeners.forEach((listener) => model.off(...listener));
    film.views.delete(draw);
    watching.abort();
    clearTimeout(timer);
  };
}

export default () => {
  let film;
  return {
    initialize({ model }) {
      film = new Film(model);
      model.on("change:_frame", () => film.receive());
      model.on("change:_setting", () => film.receive());
      model.on("change:_chosen", () => film.show());
      model.on("change:_cut_off", () => (film.unanswered = 0));
      model.on("msg:custom", (message) => message.done && film.answered());
      film.receive();
    },
    render: ({ model, el }) => mountViewer(model, film, el),
  };
};
