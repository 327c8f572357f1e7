"use strict";
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent), panes = data.panes;
const ORANGE = "213, 94, 0", BLUE = "0, 114, 178", RED = "178, 24, 43";
const SHORT_NAMES = {
  decay: "λ", gain: "γ", relative_gain: "relative γ", loss: "loss", write: "write",
  relative_write: "relative write", window: "window", untrained: "relative write, untrained",
};
const HEAD_COLUMNS = {half_life: "half-life", window: "window", decay: "mean λ", gain: "mean γ"};

// The data. A token is known by its position in its run's whole text.

const bytes = packed => Uint8Array.fromBase64?.(packed) ?? Uint8Array.from(atob(packed), c => c.charCodeAt(0));
const floats = packed => new Float32Array(bytes(packed).buffer);
const count = n => Array.from({length: n}, (_, i) => i);
const unique = values => [...new Set(values)];
const layerOf = name => name.slice(0, Math.max(0, name.lastIndexOf(".")));
const tokenAt = (pane, t) => pane.tokens[t - pane.bounds[0]];
const firstToken = (pane, piece) => pane.bounds[piece - data.edges[0]];
const pieceOf = (pane, t) => data.edges[0] + pane.bounds.findLastIndex(first => first <= t);
const partOf = piece => String(data.edges.findLastIndex(first => first <= piece));

function headCount(pane, layer) {
  const names = Object.keys(pane.arrays).filter(name => layerOf(name) === layer);
  return Math.max(pane.reads[layer]?.heads ?? 0, ...names.map(name => pane.arrays[name].length / pane.tokens.length));
}

/** The heads among `total` that the switch asks for. What a layer has only once goes with any head. */
function chosenHeads(total) {
  const head = byId("head").value;
  return head === "mean" || total === 1 ? count(total) : Number(head) < total ? [Number(head)] : [];
}

/** A function from a token to its value in the chosen layer and head, if the run has that measure. */
function reader(pane, measure) {
  const values = pane.arrays[`${view.layer}.${measure}`] ?? pane.arrays[measure], length = pane.tokens.length;
  const heads = values ? chosenHeads(values.length / length) : [];
  if (!heads.length) return null;
  return t => heads.reduce((sum, head) => sum + values[head * length + t - pane.bounds[0]], 0) / heads.length;
}

/** The share of each token of the stretch in what token t reads, averaged over `heads`. */
function shares(pane, layer, heads, t) {
  const {levels, peaks} = pane.reads[layer], [first, end] = pane.stretch, size = end - first, row = t - first;
  const found = new Float32Array(row + 1);
  for (const head of heads) {
    const start = (head * size * (size + 1) + row * (row + 1)) / 2, scale = peaks[head * size + row] / heads.length;
    for (let s = 0; s <= row; s++) found[s] += scale * levels[start + s] * Math.abs(levels[start + s]);
  }
  return found;
}

/** What token t reads in the chosen layer and head, or else the reason why that is not known. */
function reading(pane, t) {
  const layer = pane.reads[view.layer], heads = chosenHeads(layer?.heads ?? 0), [first, end] = pane.stretch;
  if (!heads.length) return {reason: Object.keys(pane.reads).length ? "This layer or head has no attention." : ""};
  if (t < first || t >= end) {
    const start = firstToken(panes[0], pieceOf(pane, t));
    return {reason: `Attention covers tokens ${first} to ${end - 1}. For this one, inspect with --start ${start}.`};
  }
  const earlier = heads.reduce((sum, head) => sum + layer.earlier[head * (end - first) + t - first], 0);
  return {weights: shares(pane, view.layer, heads, t), earlier: earlier / heads.length};
}

// Numbers and colours.

/** The shortest decimal that is this float32 and no other. */
function exact(x) {
  const single = Math.fround(x);
  return String(count(9).map(n => Number(single.toPrecision(n + 1))).find(y => Math.fround(y) === single) ?? "none");
}

/** Three digits, and as many more as a number near 1 needs to differ from it. */
function rounded(x) {
  if (!Number.isFinite(x)) return x > 0 ? "∞" : "";
  const nines = x === 1 ? 0 : Math.floor(-Math.log10(Math.abs(1 - x)));
  return String(Math.abs(x) >= 100 ? Math.round(x) : Number(x.toPrecision(Math.min(9, Math.max(3, nines + 2)))));
}

const label = token => token.replace(/^ +| +$/g, "").replaceAll("\n", "↵") || "␣";
const percent = share => `${Number((100 * share).toPrecision(2))}%`;
const tint = (colour, strength) => `rgba(${colour}, ${(0.8 * Math.min(1, Math.max(0, strength || 0))).toFixed(3)})`;
const weightColour = share => tint(share < 0 ? RED : BLUE, Math.sqrt(Math.abs(share)));

/** One scale for all runs, over all the text that the page holds. */
function colourScale(readers) {
  const all = panes.flatMap((pane, n) => readers[n] ? pane.tokens.map((_, t) => readers[n](pane.bounds[0] + t)) : []);
  const sorted = Float64Array.from(all.filter(Number.isFinite)).sort();
  if (!sorted.length) return null;
  const [low, high] = [0.01, 0.99].map(part => sorted[Math.round(part * (sorted.length - 1))]);
  if (view.measure === "difference") {
    const reach = Math.max(-low, high);
    return {ends: [-reach, reach], left: `${tint(BLUE, 1)}, #fff`, colour: x => tint(x < 0 ? BLUE : ORANGE, Math.abs(x) / reach)};
  }
  const isDecay = view.measure === "decay", ends = isDecay ? [high, low] : [low, high];
  const place = isDecay && high <= 1 ? x => Math.log(Math.max(1e-5, 1 - x)) : x => x;
  const [pale, dark] = ends.map(place);
  return {ends, left: "#fff", colour: x => tint(ORANGE, pale === dark ? 0 : (place(x) - pale) / (dark - pale))};
}

// Drawing. All of it follows from `view`, which the address keeps for Back and for links.

let view, layers, sortedBy = "half_life";

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent: text}, className && {className}));
}

/** Fills a switch, and gives what it then shows. */
function offer(id, options, wanted) {
  const select = byId(id);
  select.replaceChildren(...options.map(([value, text]) => new Option(text ?? value, value)));
  select.selectedIndex = Math.max(0, options.findIndex(([value]) => value === wanted));
  select.disabled = options.length < 2;
  select.parentNode.hidden = !options.length;
  return select.value;
}

function drawSwitches() {
  view.measure = offer("measure", data.measures, view.measure);
  view.layer = offer("layer", layers.map(layer => [layer]), view.layer);
  const heads = count(Math.max(...panes.map(pane => view.layer ? headCount(pane, view.layer) : 0))).map(String);
  // A layer without the chosen head shows another, and the choice stands for the next layer.
  offer("head", (heads.length > 1 ? ["mean", ...heads] : heads).map(head => [head]), view.head);
  const starts = data.edges.map(piece => firstToken(panes[0], piece));
  view.part = offer("part", starts.slice(1).map((end, n) => [String(n), `${starts[n]} to ${end - 1}`]), view.part);
}

function drawTokens(pane) {
  const [first, end] = [0, 1].map(n => firstToken(pane, data.edges[Number(view.part) + n]));
  if (pane.firstDrawn === first) return;
  const text = document.createDocumentFragment();
  pane.firstDrawn = first;
  pane.spans = count(end - first).map(n => {
    const span = add(text, "span", tokenAt(pane, first + n).replaceAll("\n", "↵\n"));
    Object.assign(span, {tabIndex: n ? -1 : 0}).dataset.token = first + n;
    if ((first + n + 1) % pane.lineLength === 0) add(text, "br");
    return span;
  });
  pane.text.replaceChildren(text);
  pane.text.scrollTop = 0;
}

/** The same place in every run: the token itself in its own, and in another the last of its piece. */
function counterparts(place) {
  const [own, t] = place?.split(":").map(Number) ?? [];
  if (!panes[own]?.spans[t - panes[own].firstDrawn]) return [];
  const next = pieceOf(panes[own], t) + 1;
  return panes.map((pane, n) => n === own ? t : firstToken(pane, next) - 1);
}

function drawColours() {
  const readers = panes.map(pane => reader(pane, view.measure)), scale = colourScale(readers);
  byId("low").textContent = scale ? rounded(scale.ends[0]) : data.measures.length ? "Not in this layer" : "";
  byId("high").textContent = scale ? rounded(scale.ends[1]) : "";
  byId("scale").style.background = `linear-gradient(to right, ${scale?.left}, ${tint(ORANGE, 1)})`;
  byId("scale").style.display = scale ? "" : "none";
  const chosen = counterparts(view.token);
  panes.forEach((pane, n) => {
    const weights = chosen.length ? reading(pane, chosen[n]).weights : null;
    const peak = weights?.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
    pane.spans.forEach((span, place) => {
      const t = pane.firstDrawn + place, colour = readers[n] && scale ? scale.colour(readers[n](t)) : "transparent";
      // While the shading shows what is read, the measure is an underline.
      span.style.backgroundColor = weights ? weightColour((weights[t - pane.stretch[0]] ?? 0) / peak) : colour;
      span.style.borderBottom = weights ? `3px solid ${colour}` : "";
      span.classList.toggle("chosen", t === chosen[n]);
    });
  });
}

function drawReadouts(place) {
  const tokens = counterparts(place);
  panes.forEach((pane, n) => {
    const t = tokens[n], area = pane.readout;
    area.replaceChildren();
    if (t === undefined) return add(area, "p", "Point at a token, or tap it.");
    const list = add(area, "dl"), entry = (name, value) => {
      const pair = add(list, "div");
      add(pair, "dt", name);
      add(pair, "dd", value);
    };
    entry(`token ${t}`, label(tokenAt(pane, t)));
    const titles = {...Object.fromEntries(data.measures), ...SHORT_NAMES};
    for (const measure of unique([...Object.keys(SHORT_NAMES), ...Object.keys(titles)])) {
      const read = reader(pane, measure);
      if (read && (measure !== "untrained" || measure === view.measure)) entry(titles[measure], exact(read(t)));
    }
    const {weights, earlier, reason} = reading(pane, t);
    if (!weights) return add(area, "p", reason);
    const top = count(weights.length).filter(s => weights[s]).sort((a, b) => Math.abs(weights[b]) - Math.abs(weights[a]));
    const named = top.slice(0, 3).map(s => {
      const source = pane.stretch[0] + s;
      return `${label(tokenAt(pane, source) ?? "…")} (${source === t ? "itself" : `${t - source} back`}, ${percent(weights[s])})`;
    });
    const rest = earlier >= 0.005 ? ` Text before token ${pane.stretch[0]} gives ${percent(earlier)} of its output.` : "";
    add(area, "p", `It reads ${named.join(", ") || "nothing here"}.${rest}`);
  });
}

/** Redraws an area for all runs, and hides its section if none has anything to show. */
function section(id, drawRun) {
  const area = byId(id);
  area.replaceChildren();
  for (const pane of panes) {
    const own = add(area, "div");
    drawRun(pane, own);
    if (!own.querySelector("td, canvas")) own.remove();
    else if (pane.name) own.prepend(add(own, "h3", pane.name));
  }
  area.parentNode.hidden = !area.children.length;
}

function headButton(parent, text, layer, head) {
  const button = add(parent, "button", text);
  button.onclick = () => {
    show({layer, head: String(head)});
    byId("controls").scrollIntoView();
  };
  return button;
}

const isShown = (layer, head) => layer === view.layer && String(head) === byId("head").value;

function drawHeads() {
  section("heads", (pane, area) => {
    const table = add(add(area, "div", "", "wide"), "table"), header = add(table, "tr");
    const columns = Object.keys(HEAD_COLUMNS).filter(name => pane.heads.some(head => name in head));
    add(header, "th", "layer, head");
    for (const name of columns) {
      const cell = add(header, "th");
      if (name === sortedBy) cell.ariaSort = "descending";
      add(cell, "button", HEAD_COLUMNS[name]).onclick = () => { sortedBy = name; drawHeads(); };
    }
    for (const head of pane.heads.toSorted((a, b) => b[sortedBy] - a[sortedBy] || 0)) {
      const row = add(table, "tr");
      if (isShown(head.layer, head.head)) row.ariaCurrent = "true";
      headButton(add(row, "td"), `${head.layer}, ${head.head}`, head.layer, head.head);
      for (const name of columns) add(row, "td", rounded(Number(head[name] ?? NaN)));
    }
  });
}

function drawRankings() {
  section("rankings", (pane, area) => {
    const tables = add(area, "div", "", "row");
    for (const [title, rows] of pane.rankings[`${view.layer}/${byId("head").value}`] ?? []) {
      const table = add(add(tables, "div"), "table"), header = add(table, "tr");
      [title, "mean", "count"].forEach(name => add(header, "th", name));
      for (const [token, mean, times] of rows) {
        const row = add(table, "tr");
        [token, rounded(mean), times].forEach(cell => add(row, "td", cell));
      }
    }
  });
}

function drawMatrices() {
  section("matrices", (pane, area) => {
    const [first, end] = pane.shown, size = end - first;
    for (const [layer, {heads, isSoftmax}] of Object.entries(pane.reads)) {
      const row = add(area, "div", "", "row");
      for (const head of count(heads)) {
        const button = headButton(row, `layer ${layer}, head ${head}${isSoftmax ? ", softmax" : ""}`, layer, head);
        const context = Object.assign(add(button, "canvas"), {width: size, height: size}).getContext("2d");
        const image = context.createImageData(size, size), [blue, red] = [BLUE, RED].map(x => x.split(",").map(Number));
        for (const t of count(size)) {
          shares(pane, layer, [head], first + t).subarray(first - pane.stretch[0]).forEach((share, s) =>
            image.data.set([...(share < 0 ? red : blue), 255 * Math.sqrt(Math.abs(share))], 4 * (t * size + s)));
        }
        context.putImageData(image, 0, 0);
        Object.assign(button.dataset, {layer, head});
      }
    }
  });
}

function draw() {
  drawSwitches();
  panes.forEach(drawTokens);
  drawColours();
  drawReadouts(view.token);
  drawHeads();
  drawRankings();
  for (const button of byId("matrices").querySelectorAll("button")) {
    button.ariaCurrent = isShown(button.dataset.layer, button.dataset.head) ? "true" : null;
  }
}

/** Brings a token into its box, without scrolling the page. */
function reveal(pane, t) {
  const top = pane.spans[t - pane.firstDrawn]?.offsetTop, box = pane.text;
  if (top < box.scrollTop || top > box.scrollTop + box.clientHeight - 20) box.scrollTop = top - box.clientHeight / 2;
}

function show(changes) {
  Object.assign(view, changes);
  draw();
  counterparts(view.token).forEach((t, n) => reveal(panes[n], t));
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`);
}

const layersWith = measure => layers.filter(layer => panes.some(pane => `${layer}.${measure}` in pane.arrays));

function showAddress() {
  const measure = data.measures[0]?.[0], part = partOf(data.opening);
  view = {measure, layer: layersWith(measure)[0], part, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1)))};
  draw();
  panes.forEach((pane, n) => reveal(pane, counterparts(view.token)[n] ?? pane.shown[0]));
}

// What the reader does.

function onSwitch({target: {id, value}}) {
  const having = id === "measure" ? layersWith(value) : [];
  show({[id]: value, ...(having.length && !having.includes(view.layer) && {layer: having[0]})});
}

function listen(pane, number) {
  const placeOf = event => event.target.dataset.token && `${number}:${event.target.dataset.token}`;
  const toggle = place => show({token: place === view.token ? undefined : place});
  pane.text.onclick = event => toggle(placeOf(event));
  pane.text.onmouseover = event => placeOf(event) && drawReadouts(placeOf(event));
  pane.text.onmouseleave = () => view.token && drawReadouts(view.token);
  pane.text.addEventListener("focusin", event => {
    if (!placeOf(event)) return;
    pane.spans.forEach(span => span.tabIndex = span === event.target ? 0 : -1);  // one stop for Tab
    drawReadouts(placeOf(event));
  });
  pane.text.onkeydown = event => {
    const here = pane.spans.indexOf(event.target);
    const next = pane.spans[{ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: pane.spans.length - 1}[event.key]];
    if (event.altKey || event.metaKey || event.ctrlKey) return;
    if (next) {
      next.focus();
      if (view.token) show({token: placeOf({target: next})});
    } else if (event.key === "Enter" || event.key === " ") toggle(placeOf(event));
    else if (event.key === "Escape") toggle(undefined);
    else return;
    event.preventDefault();
  };
}

/** In a table with positions, those that the page holds lead to their token. */
function linkPositions() {
  const table = [...document.querySelectorAll("table")].find(table => table.rows[0].cells[0].textContent === "position");
  for (const {cells: [cell]} of [...table?.rows ?? []].slice(1)) {
    const t = Number(cell.textContent);
    if (tokenAt(panes[0], t) === undefined) continue;
    cell.replaceChildren();
    add(cell, "button", t).onclick = () => {
      show({part: partOf(pieceOf(panes[0], t)), token: `0:${t}`});
      byId("controls").scrollIntoView();
    };
  }
}

async function start() {
  for (const [number, pane] of panes.entries()) {
    for (const name in pane.arrays) pane.arrays[name] = floats(pane.arrays[name]);
    for (const layer of Object.values(pane.reads)) {
      const stream = new Response(bytes(layer.levels)).body.pipeThrough(new DecompressionStream("deflate"));
      const levels = new Int8Array(await new Response(stream).arrayBuffer());
      Object.assign(layer, {levels, peaks: floats(layer.peaks), earlier: floats(layer.earlier)});
    }
    const area = add(byId("panes"), "div");
    if (pane.name) add(area, "h3", pane.name);
    pane.text = add(area, "div", "", "text");
    pane.readout = Object.assign(add(area, "div", "", "readout"), {ariaLive: "polite"});
    listen(pane, number);
  }
  layers = unique(panes.flatMap(pane => [...Object.keys(pane.arrays).map(layerOf), ...Object.keys(pane.reads)]));
  layers = layers.filter(Boolean).sort((a, b) => a.localeCompare(b, "en", {numeric: true}));
  linkPositions();
  drawMatrices();
  showAddress();
  byId("controls").onchange = onSwitch;
  window.onhashchange = showAddress;
}

start();
