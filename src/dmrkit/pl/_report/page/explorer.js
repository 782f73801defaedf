// The table of loci, and what a click on one does.
"use strict";

const PAGE = 100;
const byId = (id) => document.getElementById(id);

function unpacked(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// For each column: its value at a locus, how a number is shown, and what it sorts by if not by its value.
function columnsOf(content) {
  const { loci, results, chromosomes } = content;
  const clumped = new Set(loci.clumped);
  const last = (i) => loci.first[i] + loci.width[i] - 1;
  const finders = (i) => listed(loci.foundBy[i]).map((number) => results[number].key);
  return {
    position: {
      value: (i) => (loci.chromosome[i] < 0 ? loci.ids[i] : placeOf(chromosomes[loci.chromosome[i]], loci.first[i], last(i))),
      order: (i) => (loci.chromosome[i] < 0 ? null : loci.chromosome[i] * 2 ** 36 + loci.first[i]),
    },
    genes: { value: (i) => listed(loci.genes[i]).join(", ") || (loci.nearest[i] && `near ${loci.nearest[i]}`) },
    nCpgs: { value: (i) => loci.nCpgs[i], shown: (n) => n.toLocaleString("en") },
    question: { value: (i) => results[loci.result[i]].question },
    effect: { value: (i) => loci.effect[i], shown: short },
    measure: { value: (i) => results[loci.result[i]].effect },
    padj: { value: (i) => loci.padj[i], shown: shortP },
    foundBy: { value: (i) => finders(i).join(", ") + (clumped.has(i) ? "; may be a SNP" : ""), order: (i) => finders(i).length },
  };
}

function showHits(content, picture, chromosome) {
  const headings = ["Hit of", "Position", content.headings.nCpgs, "Effect", "Adjusted p", "Note"];
  const rows = (picture?.hits ?? []).map((hit) => [
    content.results[hit.result].key,
    placeOf(chromosome, hit.first, hit.last),
    hit.nCpgs.toLocaleString("en"),
    short(hit.effect),
    `${shortP(hit.padj)} (${content.results[hit.result].rate})`,
    hit.note,
  ]);
  if (!content.areHits) headings[0] = "Test of";
  const width = headings.length - !rows.some((row) => row.at(-1));
  const row = (cells, tag) => {
    const made = element("tr");
    made.append(...cells.slice(0, width).map((text) => element(tag, text)));
    return made;
  };
  byId("locus-hits").replaceChildren(...(rows.length ? [row(headings, "th"), ...rows.map((cells) => row(cells, "td"))] : []));
}

function howToRead(content, picture, result, isPlaced) {
  if (!isPlaced) return "This probe has no position, so it cannot be drawn.";
  if (!picture) return "Only the strongest loci are drawn in this file. The analyst can draw any other with dmrkit.pl.region.";
  const parts = result.sides ? [] : [`The comparison is ${result.question}.`];
  const intervals = picture.margin?.flat().some((margin) => margin !== null) ? ", with 95% intervals for groups of three or more" : "";
  if (picture.mean) parts.push(`The lines are the groups' ${picture.smooth ? "smoothed " : ""}means, unadjusted${intervals}.${result.paired ? " A subject counts once in each group." : ""}`);
  else if (result.groups && !result.groups.length && content.hasSamples) parts.push("No means are shown, since they would give away a single sample.");
  if (picture.effect.some((effect) => effect !== null)) parts.push(`The effect is ${picture.ids ? `each ${content.unit}'s` : "the smoothed"} ${result.effect.replace(/^./, (first) => first.toLowerCase())}.`);
  parts.push(content.areHits ? "Orange bars are the hits." : "The bars are the best tests, which are not significant.");
  if (picture.genes.length && !content.hasGeneExtents) parts.push("A gene is drawn from its first probe to its last.");
  return parts.join(" ");
}

class Explorer {
  constructor(content, library) {
    this.content = content;
    this.library = library;
    const columns = columnsOf(content);
    this.all = columns;
    this.columns = Object.entries(content.headings).map(([name, heading]) => ({ heading, ...columns[name] }));
    this.sorting = null;
    this.current = null;
  }

  describe(i) {
    return [this.all.genes.value(i), this.all.position.value(i)].filter(Boolean).join(", ");
  }

  // Apply the search, the filters and the order.
  update() {
    const { loci, nLoci, areHits } = this.content;
    const { found, says } = search(this.content, byId("search").value.trim());
    const least = Math.abs(Number(byId("least").value));
    const finder = byId("finder")?.value ?? "";
    const isFound = (i) => !finder || (finder === "several" ? loci.foundBy[i].includes(";") : listed(loci.foundBy[i]).includes(finder));
    this.rows = found.filter((i) => Math.abs(loci.effect[i]) >= least && isFound(i));
    if (this.sorting) {
      const { column, sign } = this.sorting;
      const keys = new Map(this.rows.map((i) => [i, (column.order ?? column.value)(i)]));
      const isEmpty = (key) => key === null || key === "";
      const compare = (a, b) => isEmpty(a) - isEmpty(b) || sign * ((a > b) - (a < b));
      this.rows.sort((a, b) => compare(keys.get(a), keys.get(b)));
    }

    let count = `${this.rows.length.toLocaleString("en")} of ${areHits ? counted(nLoci, "locus", "loci") : counted(nLoci, "place")}.`;
    if (this.rows.length < found.length) count += ` The filters hide ${(found.length - this.rows.length).toLocaleString("en")}.`;
    if (nLoci > loci.result.length) count += ` This file holds the best ${loci.result.length.toLocaleString("en")}.`;
    byId("status").replaceChildren(...(says ? [element("p", says, "gene")] : []), element("p", count, "note"));
    byId("table").tBodies[0].replaceChildren();
    this.showMore();
  }

  showMore() {
    const body = byId("table").tBodies[0];
    for (const i of this.rows.slice(body.rows.length, body.rows.length + PAGE)) {
      const row = body.insertRow();
      row.dataset.locus = i;
      row.setAttribute("aria-current", i === this.current);
      for (const { value, shown } of this.columns) row.append(shown ? element("td", shown(value(i)), "number") : element("td", value(i)));
      row.cells[0].replaceChildren(element("button", row.cells[0].textContent));
    }
    byId("more").hidden = body.rows.length === this.rows.length;
  }

  async open(i, moveThere = true) {
    const { loci, results, pictures, chromosomes } = this.content;
    const picture = pictures[i];
    const result = results[loci.result[i]];
    this.current = i;
    for (const row of byId("table").tBodies[0].rows) row.setAttribute("aria-current", Number(row.dataset.locus) === i);
    byId("locus").hidden = false;
    byId("locus-name").textContent = this.describe(i);
    byId("locus-note").textContent = `${effectInWords(result, loci.effect[i])} ${howToRead(this.content, picture, result, loci.chromosome[i] >= 0)}`;
    byId("locus-plot").hidden = !picture;
    showHits(this.content, picture, chromosomes[loci.chromosome[i]]);
    await this.library;
    if (picture && this.current === i) drawLocus(this.content, picture, result, chromosomes[loci.chromosome[i]]);
    if (moveThere) byId("locus").scrollIntoView({ block: "nearest" });
  }

  // A search shows its best locus at once, so that no other stays below its answer.
  find() {
    this.update();
    if (this.rows.length) this.open(this.rows[0], false);
    else byId("locus").hidden = true;
  }

  save() {
    const { loci, build } = this.content;
    const headings = [...this.columns.map((column) => column.heading), "Probes", "Genome build"];
    const rows = this.rows.map((i) => [...this.columns.map((column) => column.value(i)), loci.ids[i], build ?? ""]);
    saveSpreadsheet([headings, ...rows], "loci.xlsx");
  }

  async showOverview() {
    await this.library;
    const result = this.content.results[byId("result").selectedIndex];
    byId("overview").hidden = false;
    drawOverview(this.content, result, (i) => this.describe(i), (i) => this.open(i));
  }

  start() {
    makeSortable(byId("table"), (column, sign) => {
      this.sorting = { column: this.columns[column], sign };
      this.update();
    });
    byId("filters").hidden = false;
    byId("filters").addEventListener("input", () => this.find());
    byId("filters").addEventListener("submit", (event) => event.preventDefault());
    byId("save").addEventListener("click", () => this.save());
    byId("more").addEventListener("click", () => this.showMore());
    byId("result").addEventListener("change", () => this.showOverview());
    byId("table").tBodies[0].addEventListener("click", (event) => this.open(Number(event.target.closest("tr").dataset.locus)));
    // On paper the plots have another width.
    matchMedia("print").addEventListener("change", () => {
      for (const box of document.querySelectorAll(".js-plotly-plot:not([hidden])")) Plotly.relayout(box, { autosize: true });
    });
    this.find();
    this.showOverview();
  }
}

unpacked("content").then((text) => {
  const library = unpacked("plotly").then((code) => document.head.append(element("script", code)));
  new Explorer(JSON.parse(text), library).start();
});
