// The plots of a locus and of all tests, in plotly.js.
"use strict";

const INK = "#24292f";
const GREY = "#b1b8c0";

// Without any hit, the best tests are shown, and must not look like hits.
const hitColour = (content) => (content.areHits ? "#b34700" : INK);

// Plotly reads tags in its text.
const asText = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const axis = (title, more) => ({ title: { text: asText(title), standoff: 6 }, automargin: true, fixedrange: true, showgrid: false, zeroline: false, showline: true, ticks: "outside", ...more });
const line = (x, y, colour, width, more) => ({ x, y, mode: "lines", line: { color: colour, width }, hoverinfo: "skip", showlegend: false, ...more });

function plot(id, traces, layout) {
  const shared = { font: { family: "system-ui, sans-serif", size: 12, color: INK }, margin: { l: 50, r: 10, t: 10, b: 40 }, hovermode: "closest", dragmode: false };
  document.getElementById(id).style.height = `${layout.height}px`;
  return Plotly.react(id, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

// Split the places of a curve into runs that have values and no wide gap.
function runsOf(picture, values) {
  const runs = [[]];
  values.forEach((value, i) => {
    if (value === null || picture.breaks.includes(i)) runs.push([]);
    if (value !== null) runs.at(-1).push(i);
  });
  return runs.filter((run) => run.length);
}

function groupTraces(picture, groups) {
  const { smooth } = picture;
  return groups.flatMap(({ name, colour }, group) => {
    const mean = picture.mean[group];
    const margin = picture.margin[group];
    const bands = (smooth ? runsOf(picture, margin) : []).map((run) => {
      const back = [...run].reverse();
      const y = [...run.map((i) => mean[i] + margin[i]), ...back.map((i) => mean[i] - margin[i])];
      return line([...run, ...back].map((i) => picture.x[i]), y, colour, 0, { fill: "toself", fillcolor: `${colour}33` });
    });
    const order = runsOf(picture, mean).flatMap((run) => [...run, null]);
    const at = (values) => order.map((i) => (i === null ? null : values[i]));
    const curve = {
      ...line(at(picture.x), at(mean), colour, 2),
      mode: "lines+markers",
      marker: { size: smooth ? 4 : 7, color: colour },
      error_y: { array: at(margin), visible: !smooth, thickness: 1.2, width: 0, color: colour },
      name: asText(name),
      showlegend: true,
      text: at(picture.x.map((x, i) => asText(`${picture.ids?.[i] ?? x.toLocaleString("en")}, ${name}: ${mean[i]}`))),
      hoverinfo: "text",
    };
    return [...bands, curve];
  });
}

// Give each gene a lane of its own. One that lies beside the view is named at its edge.
function geneTrack(picture) {
  const [low, high] = picture.view;
  const arrows = { "+": " →", "-": " ←" };
  const traces = [];
  const labels = [];
  picture.genes.forEach(([name, first, last, strand], lane) => {
    const ends = [first, last].map((end) => Math.min(Math.max(end, low), high));
    const distance = Math.round(Math.max(first - high, low - last));
    const middle = (ends[0] + ends[1]) / 2;
    const share = (middle - low) / (high - low);
    traces.push(line(ends, [lane, lane], INK, 4, { yaxis: "y4", mode: "lines+markers", marker: { symbol: "square", size: 4 } }));
    labels.push({
      text: `<i>${asText(name)}</i>${arrows[strand] ?? ""}${distance > 0 ? ` (${distance.toLocaleString("en")} bp away)` : ""}`,
      x: middle, y: lane, yref: "y4", yanchor: "bottom", showarrow: false, font: { size: 11 },
      xanchor: share < 0.25 ? "left" : share > 0.75 ? "right" : "center",
    });
  });
  return { traces, labels };
}

function drawLocus(content, picture, result, chromosome) {
  const finders = (picture.bars ?? []).map((row) => row.result);
  // A long name is told from others by its end.
  const nameOf = (number) => asText(content.results[number].key.slice(innerWidth < 600 ? -10 : -28));
  const hasEffects = picture.effect.some((effect) => effect !== null);
  const genes = geneTrack(picture);
  const traces = [
    ...(picture.mean ? groupTraces(picture, result.groups) : []),
    ...(picture.bars ?? []).map(({ ends }, lane) => {
      const x = ends.flatMap(([first, last]) => [first, last, null]);
      return line(x, x.map(() => lane), hitColour(content), 7, { yaxis: "y3", mode: "lines+markers", marker: { symbol: "square", size: 7 } });
    }),
    ...genes.traces,
  ];
  if (hasEffects) {
    const text = picture.effect.map((effect, i) => asText(`${picture.ids?.[i] ?? picture.x[i].toLocaleString("en")}: ${effect}`));
    traces.push({ x: picture.x, y: picture.effect, yaxis: "y2", mode: "markers", marker: { color: INK, size: 6 }, text, hoverinfo: "text", showlegend: false });
  }

  const lanes = (n, more) => axis("", { range: [n - 0.5, -0.9], showline: false, ticks: "", ...more });
  const tracks = [
    ["yaxis", picture.mean ? 230 : 0, axis(result.value)],
    ["yaxis2", hasEffects ? 90 : 0, axis("Effect", { zeroline: true, zerolinecolor: GREY, rangemode: "tozero", nticks: 4 })],
    ["yaxis3", 10 + 18 * finders.length, lanes(finders.length, { tickvals: finders.map((_, lane) => lane), ticktext: finders.map(nameOf) })],
    ["yaxis4", picture.genes.length && 12 + 24 * picture.genes.length, lanes(picture.genes.length, { showticklabels: false })],
  ].filter(([, height]) => height);
  const gap = 16;
  const total = tracks.reduce((sum, [, height]) => sum + height + gap, -gap);
  const layout = {
    height: total + 90,
    annotations: genes.labels,
    legend: { title: { text: asText(result.variable ?? "") }, orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: axis(`Position on ${chromosome}${content.build ? ` (${content.build})` : ""}`, { range: picture.view, tickformat: ",d", nticks: innerWidth < 600 ? 3 : 7, anchor: tracks.at(-1)[0].replace("axis", "") }),
  };
  let top = total;
  for (const [name, height, own] of tracks) {
    layout[name] = { ...own, domain: [Math.max(top - height, 0) / total, top / total] };
    top -= height + gap;
  }
  plot("locus-plot", traces, layout);
}

// All tests lie in one picture, below the points that can be clicked.
async function drawCloud(id, plots, own, xaxis, colour, describe, open) {
  const box = document.getElementById(id);
  box.hidden = !own;
  if (!own) return;
  const [low, high] = own.limits;
  const { locus, y } = plots.points;
  const points = { x: own.x, y, mode: "markers", marker: { color: colour, size: 6 }, customdata: locus, text: locus.map((i) => asText(describe(i))), hoverinfo: "text" };
  await plot(id, [points], {
    height: 320,
    showlegend: false,
    xaxis: { ...xaxis, range: own.limits },
    yaxis: axis("−log10 p", { range: [0, plots.top] }),
    images: [{ source: own.cloud, xref: "x", yref: "y", x: low, y: plots.top, sizex: high - low, sizey: plots.top, sizing: "stretch", layer: "below" }],
    shapes: [{ type: "line", x0: low, x1: high, y0: plots.threshold, y1: plots.threshold, line: { dash: "dash", width: 1, color: INK } }],
  });
  box.removeAllListeners("plotly_click");
  box.on("plotly_click", (event) => open(event.points[0].customdata));
}

function drawOverview(content, result, describe, open) {
  const { plots } = result;
  const { manhattan, qq } = plots;
  let along = axis(`Position on ${content.chromosomes[0]}`);
  if (manhattan && content.chromosomes.length > 1) {
    // Name only the chromosomes that there is room for.
    const room = (20 * (manhattan.limits[1] - manhattan.limits[0])) / (document.getElementById("overview").clientWidth - 60);
    let last = -Infinity;
    const named = manhattan.ticks.map((_, i) => i).filter((i) => manhattan.ticks[i] - last >= room * Math.max(manhattan.names[i].length / 2, 0.8) && (last = manhattan.ticks[i]));
    along = axis("Chromosome", { tickvals: named.map((i) => manhattan.ticks[i]), ticktext: named.map((i) => asText(manhattan.names[i])), tickangle: 0 });
  }
  drawCloud("manhattan", plots, manhattan, along, hitColour(content), describe, open);
  drawCloud("volcano", plots, plots.volcano, axis(result.effect), hitColour(content), describe, open);

  const [expected, low, high] = qq.band;
  const band = line([...expected, ...[...expected].reverse()], [...low, ...[...high].reverse()], GREY, 0, { fill: "toself", fillcolor: `${GREY}66` });
  const points = { x: qq.expected, y: qq.observed, mode: "markers", marker: { color: INK, size: 4 }, hoverinfo: "skip", showlegend: false };
  plot("qq", [band, line([0, expected[0]], [0, expected[0]], INK, 1), points], {
    height: 320,
    xaxis: axis("Expected −log10 p", { rangemode: "tozero" }),
    yaxis: axis("Observed −log10 p", { rangemode: "tozero" }),
  });
}
