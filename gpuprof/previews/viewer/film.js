// The frames that a viewer has been sent, and which of them is on show. One film serves all the views
// of a viewer, so a pause, a zoom or a drag outlasts an output that is drawn again.
//
// A frame is a PNG in the colours of a map. Its colours are looked up in that map, to give them
// another map's and to tell the values that they stand for.

const STEPS = 256, LEAST_SHARE = 0.25, LATE_MS = 400;
const WHOLE = { x: 0, y: 0, width: 1, height: 1 };

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
const pack = (bytes, at) => bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16);
const isSameMap = (a, b) => a.every((byte, i) => byte === b[i]);

function canvasOf(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height }).getContext("2d", { willReadFrequently: true });
}

// By colour, the first and the last step of the map that have it.
function stepsByColour(setting) {
  const colours = bytesOf(setting.colours), steps = new Map();
  for (let step = 0; step < STEPS; step++) {
    const colour = pack(colours, 3 * step);
    steps.set(colour, [steps.get(colour)?.[0] ?? step, step]);
  }
  for (const mark of Object.keys(setting.marks)) steps.delete(Number(mark));
  return steps;
}

function recoloured(pen, setting, colours) {
  const image = pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height), { data } = image;
  const steps = stepsByColour(setting);
  for (let at = 0; at < data.length; at += 4) {
    const step = steps.get(pack(data, at))?.[0];
    if (step === undefined) continue;
    data[at] = colours[3 * step], data[at + 1] = colours[3 * step + 1], data[at + 2] = colours[3 * step + 2];
  }
  const copy = canvasOf(image.width, image.height);
  copy.putImageData(image, 0, 0);
  return copy.canvas;
}

// The map that gives a frame's steps the colours which they have on a scale with other ends.
function rescaled(colours, { vmin, vmax }, [low, high]) {
  const moved = new Uint8Array(3 * STEPS);
  for (let step = 0; step < STEPS; step++) {
    const share = (step + 0.5) / STEPS, value = vmin * (1 - share) + vmax * share;
    const at = 3 * clamp(Math.floor(((value - low) / (high - low)) * STEPS), 0, STEPS - 1);
    moved.set(colours.subarray(at, at + 3), 3 * step);
  }
  return moved;
}

// A frame's least and greatest value. A flat or blank one has only its scale's.
function rangeOf({ figures, setting }) {
  const [least, most] = [Number(figures[1]), Number(figures[3])];
  return least < most ? [least, most] : [setting.vmin, setting.vmax];
}

// As limits.py moves a scale. The frame's own scale holds all its values, and widens in steps.
function movedEnds([low, high], mode, frame) {
  const [least, most] = rangeOf(frame), { vmin, vmax } = frame.setting;
  if (mode === "follow" && most - least < LEAST_SHARE * (high - low)) return [least, most];
  return mode === "fixed" ? [low, high] : [least < low ? vmin : low, most > high ? vmax : high];
}

// The pixel of a tile at a point of the picture, and the elements that it stands for.
function locate({ plan, line }, x, y) {
  const [height, width] = plan.pixels, [tall, wide] = plan.tile_pixels;
  let tile = 0, row = 0, column = Math.floor(((x * width - plan.margin) / (width - plan.margin)) * wide);
  if (!line) {
    const [down, across] = [Math.floor(y * height), Math.floor(x * width)];
    tile = Math.floor(down / (tall + plan.gap)) * plan.columns + Math.floor(across / (wide + plan.gap));
    [row, column] = [down % (tall + plan.gap), across % (wide + plan.gap)];
  }
  if (Math.min(tile, row, column) < 0 || tile >= plan.tiles || row >= tall || column >= wide) return null;
  const spans = [row, column].map((pixel, i) => {
    const start = plan.starts[2 + i] + pixel * plan.block[i];
    const stop = Math.min(start + plan.block[i], plan.starts[2 + i] + plan.extents[2 + i]);
    return stop - start > 1 ? `${start}:${stop}` : `${start}`;
  });
  const indices = [plan.starts[0] + Math.floor(tile / plan.extents[1]), plan.starts[1] + (tile % plan.extents[1]), ...spans, plan.extents[4] > 1 ? ":" : 0];
  const byAxis = [];
  plan.axes.forEach((axis, i) => axis !== null && (byAxis[axis] = indices[i]));
  return { pixel: [tile + (plan.first_tile ?? 0), row, column], place: `[${byAxis.join(", ")}]`, isBlock: spans.join().includes(":") };
}

// Which of the plan's axes counts the slices of a volume or the items of a batch.
const stackAxis = (plan) => (plan.axes[0] === null ? 1 : 0);
// The one of them that a picture shows, or null if it shows them all.
const indexOf = ({ plan, stack }) => (plan.extents[stackAxis(plan)] < stack ? plan.starts[stackAxis(plan)] : null);

// One slice or item, cut out of the picture of all. It stands in until Python sends a sharper one.
function cutOut(setting, bitmap, index) {
  const { plan } = setting, axis = stackAxis(plan), [tall, wide] = plan.tile_pixels;
  const tiles = axis ? 1 : plan.extents[1], columns = Math.ceil(Math.sqrt(tiles)), first_tile = index * tiles;
  const corner = (tile, across) => [(tile % across) * (wide + plan.gap), Math.floor(tile / across) * (tall + plan.gap)];
  const pen = canvasOf(corner(columns - 1, columns)[0] + wide, corner(tiles - 1, columns)[1] + tall);
  for (let tile = 0; tile < tiles; tile++) {
    pen.drawImage(bitmap, ...corner(first_tile + tile, plan.columns), wide, tall, ...corner(tile, columns), wide, tall);
  }
  const { width, height } = pen.canvas, scale = Math.max(setting.width, setting.height) / Math.max(width, height);
  const [starts, extents] = [[...plan.starts], [...plan.extents]];
  [starts[axis], extents[axis]] = [index, 1];
  const part = { ...plan, pixels: [height, width], tiles, columns, starts, extents, first_tile };
  return { pen, setting: { ...setting, plan: part, width: width * scale, height: height * scale, isCutOut: true } };
}

// A range, rounded outwards so that it stays true.
function rangeText(low, high, isWhole) {
  if (isWhole) [low, high] = [Math.ceil(low - 1e-9), Math.floor(high + 1e-9)];
  if (low >= high) return `${high}`;
  if (isWhole) return `${low} to ${high}`;
  const unit = 10 ** (Math.floor(Math.log10(high - low)) - 1);
  return [Math.floor(low / unit), Math.ceil(high / unit)].map((units) => +(units * unit).toPrecision(15)).join(" to ");
}

// What the colour at a point says of the value there.
function valuesAt({ setting, figures, pen }, x, y, isBlock) {
  const { vmin, vmax, plan } = setting, channels = plan.extents[4];
  if (setting.line || channels === 4) return "";
  const { data } = pen.getImageData(Math.floor(x * pen.canvas.width), Math.floor(y * pen.canvas.height), 1, 1);
  const mark = setting.marks[pack(data, 0)];
  if (mark) return `the mark for ${mark}`;
  const [least, most] = [Number(figures[1]), Number(figures[3])];
  const between = (from, to) => {
    const [low, high] = [from, to].map((share) => vmin * (1 - share) + vmax * share);
    const ends = [from > 0 ? Math.max(low, least) : least, to < 1 ? Math.min(high, most) : most];
    return rangeText(...ends, setting.is_whole && !(isBlock && setting.reduce === "mean"));
  };
  if (channels === 3) return [...data.slice(0, 3)].map((level) => between((level - 0.5) / 255, (level + 0.5) / 255)).join(", ");
  const steps = stepsByColour(setting).get(pack(data, 0));
  return steps ? between(steps[0] / STEPS, (steps[1] + 1) / STEPS) : "";
}

class Film {
  frames = [];
  newest = null; // which a paused film leaves out of `frames`
  held = null; // the frame that it is paused on
  shown = null; // the frame that has been decoded, with its `pen` and its `picture`
  box = WHOLE; // the part of the picture that is in view
  pointer = null; // as shares of the stage
  drag = null;
  picked = {}; // from the controls, until Python has heard of it
  isIndexUnsent = false;
  hasAskedForRegion = false; // which a loop shows only with its next frame
  awaited = null; // when another part of the array was last asked for, and the newest frame then
  unanswered = 0;
  views = new Set();

  constructor(model) {
    this.model = model;
    this.requests = new Requests(model, () => this.tell());
  }

  receive() {
    const { png, figures, number } = this.model.get("_frame"), setting = this.model.get("_setting");
    if (!png || (png === this.newest?.png && setting === this.newest.setting)) return;
    const frame = { png, number, setting, figures: figures.split(" "), time: performance.now() };
    if (this.frames.at(-1)?.number === number) { // the same frame, in other colours
      const old = this.frames.pop();
      this.frames.push(Object.assign(frame, { time: old.time }));
      if (this.held === old) this.held = frame;
    } else if (!this.held) {
      this.keep(frame);
    }
    this.newest = frame;
    this.show();
  }

  keep(frame) {
    const { history_bytes, history_frames } = this.model.get("_menus"), { frames } = this;
    frames.push(frame);
    let bytes = frames.reduce((sum, { png }) => sum + png.byteLength, 0);
    while (frames.length > history_frames || (bytes > history_bytes && frames.length > 1)) bytes -= frames.shift().png.byteLength;
  }

  // With no frame, it plays on.
  hold(frame) {
    this.held = frame;
    if (!frame && this.frames.at(-1) !== this.newest) this.keep(this.newest);
    this.show();
  }

  // The map to draw in, or null where the frame has it already.
  colours(setting) {
    const map = this.model.get("_menus").maps[this.picked.cmap] ?? this.model.get("_chosen").colours;
    return map && setting.is_map && !isSameMap(bytesOf(map), bytesOf(setting.colours)) ? bytesOf(map) : null;
  }

  get index() {
    return "index" in this.picked ? this.picked.index : this.model.get("_chosen").index;
  }

  // A dragged slider passes many values. Python hears only the latest, once it has answered.
  pickIndex(index) {
    this.picked.index = index;
    this.awaitFrame();
    this.isIndexUnsent = this.unanswered > 0;
    if (!this.isIndexUnsent) this.steer({ index });
    this.show();
  }

  get isKernelDeaf() {
    return ["fed", "busy"].includes(this.model.get("_state")) && !this.requests.reachBusyKernel;
  }

  awaitFrame() {
    const awaited = (this.awaited = { number: this.newest.number, isLate: false });
    setTimeout(() => ((awaited.isLate = true), this.tell()), LATE_MS);
  }

  get isFrameLate() {
    return Boolean(this.awaited?.isLate) && this.awaited.number === this.newest.number;
  }

  askForRegion(zoom) {
    this.hasAskedForRegion = Boolean(zoom);
    this.awaitFrame();
    this.steer({ zoom, frame: this.shown.number });
  }

  // Until a deaf kernel answers, the frames get the new limits here.
  pickLimits(choice) {
    const { picked, shown, isKernelDeaf } = this, isReset = choice === "reset";
    if (!isReset) picked.limits = choice;
    if (isKernelDeaf) picked.ends = isReset ? rangeOf(shown) : (picked.ends ?? [shown.setting.vmin, shown.setting.vmax]);
    const isFixed = isKernelDeaf && picked.limits === "fixed";
    this.steer(isFixed ? { limits: "fixed", ends: picked.ends } : { limits: choice });
    this.show();
  }

  // The map to draw in and the scale's ends, each null where the frame has it already.
  styleOf(frame) {
    const { picked } = this, { setting } = frame, colours = this.colours(setting);
    if (!picked.ends || !setting.is_map) return { colours, ends: null, steps: colours };
    picked.ends = movedEnds(picked.ends, picked.limits ?? this.model.get("_chosen").limits, frame);
    return { colours, ends: picked.ends, steps: rescaled(colours ?? bytesOf(setting.colours), setting, picked.ends) };
  }

  decoded(setting, bitmap) {
    const showsAll = setting.stack > 1 && indexOf(setting) === null;
    if (showsAll && this.index !== null) return cutOut(setting, bitmap, Math.min(this.index, setting.stack - 1));
    const pen = canvasOf(bitmap.width, bitmap.height);
    pen.drawImage(bitmap, 0, 0);
    return { pen, setting };
  }

  // One frame at a time is decoded, so a slow page skips frames and never falls behind.
  async show() {
    this.isStale = true;
    if (this.isDecoding) return;
    this.isDecoding = true;
    try {
      while (this.isStale && this.views.size && this.newest) {
        this.isStale = false;
        const frame = this.held ?? this.newest;
        const bitmap = await createImageBitmap(new Blob([frame.png]), { colorSpaceConversion: "none" });
        const { pen, setting } = this.decoded(frame.setting, bitmap), { colours, ends, steps } = this.styleOf(frame);
        bitmap.close();
        const before = this.shown?.setting;
        if (setting.extent !== before?.extent || setting.plan.tiles !== before.plan.tiles) this.box = WHOLE;
        this.shown = { ...frame, frame, setting, pen, colours, ends, picture: steps ? recoloured(pen, frame.setting, steps) : pen.canvas };
        this.tell();
      }
    } finally {
      this.isDecoding = false;
    }
  }

  tell() {
    this.views.forEach((draw) => draw());
  }

  steer(request) {
    if (this.model.get("_cut_off")) return;
    this.unanswered++;
    this.requests.send(request);
  }

  answered() {
    this.unanswered = Math.max(this.unanswered - 1, 0);
    if (this.isIndexUnsent) return this.pickIndex(this.picked.index);
    if (!this.unanswered) this.picked = {};
    this.show();
  }
}

