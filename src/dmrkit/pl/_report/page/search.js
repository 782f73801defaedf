// Which loci a reader's words ask for, and what is known of a gene.
"use strict";

const counted = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const listed = (text) => (text ? text.split(";") : []);

function short(number) {
  if (number === null) return "";
  const size = Math.abs(number);
  return size && size < 1e-4 ? number.toExponential(2) : String(Number(number.toPrecision(3)));
}

const shortP = (p) => (p === 0 ? "< 1e-300" : short(p));

function placeOf(chromosome, first, last) {
  const ends = first === last ? [first] : [first, last];
  return `${chromosome}:${ends.map((end) => end.toLocaleString("en")).join("-")}`;
}

// Return a test of a locus for words such as "chr17:37,700,000-38,000,000" or "17", or null if they are no position.
function positionTest(content, words) {
  const bare = (name) => name.toUpperCase().replace(/^CHR/, "");
  const parts = words.replace(/[,_](?=\d{3}\b)/g, "").match(/^([^\s:]+)(?:[\s:]+(\d+)(?:[\s–-]+(\d+))?)?$/);
  const chromosome = parts ? content.chromosomes.map(bare).indexOf(bare(parts[1])) : -1;
  if (chromosome < 0) return null;
  const [from, to] = parts[2] ? [Number(parts[2]), Number(parts[3] ?? parts[2])] : [0, Infinity];
  const { loci } = content;
  return (i) => loci.chromosome[i] === chromosome && loci.first[i] <= to && loci.first[i] + loci.width[i] > from;
}

function effectInWords(result, effect) {
  if (effect === null) return "";
  const direction = result.sides && effect ? `, so methylation is ${effect > 0 ? "higher" : "lower"} in ${result.sides.join(" than in ")}` : "";
  return `${result.effect}: ${short(effect)}${direction}.`;
}

// Say whether a gene was tested, and what its best p-values are.
function aboutGene(content, row, nLoci) {
  const { names, nTested, best, lead, alone } = content.genes;
  const hasHit = best.some((one) => one.padj[row] !== null && one.padj[row] < content.alpha);
  const tested = nTested[row] ? `was tested at ${counted(nTested[row], content.unit)}` : "was tested";
  let outcome = "and has no hit";
  if (hasHit) outcome = nLoci ? `and has hits in ${counted(nLoci, "locus", "loci")}` : "and has hits that are too weak for this table";
  const pValues = best
    .filter((one) => one.logP[row] !== null)
    .map((one) => {
      const adjusted = one.padj[row] === null ? "" : ` (adjusted ${shortP(one.padj[row])})`;
      return `${one.by} ${shortP(10 ** -one.logP[row])}${adjusted}`;
    });
  const evidence = pValues.length
    ? `Its best p-value: ${pValues.join("; ")}.`
    : `No region in it has a p-value.${alone[row] === null ? "" : ` Taken alone, its best ${content.unit} has p = ${shortP(10 ** -alone[row])} by least squares, which is not adjusted for the many tests.`}`;
  const result = content.results[lead.result];
  const isKnown = lead.chromosome[row] >= 0 && lead.effect[row] !== null;
  // The direction of a test that is no hit is not put in words, which would read as a finding.
  const isHit = best.some((one) => one.by === result.key && one.padj[row] !== null && one.padj[row] < content.alpha);
  const where = isKnown
    ? ` The best test of ${result.key} begins at ${placeOf(content.chromosomes[lead.chromosome[row]], lead.first[row], lead.first[row])}. ${effectInWords(isHit ? result : { ...result, sides: null }, lead.effect[row])}`
    : "";
  return `${names[row]} ${tested}, ${outcome}. ${evidence}${where}`;
}

// Return the loci that some words ask for, and what to say of them.
function search(content, words) {
  const { loci, genes } = content;
  const all = loci.result.map((_, i) => i);
  if (!words) return { found: all, says: "" };
  const upper = words.toUpperCase();
  const has = (list, test) => listed(list.toUpperCase()).some(test);

  const gene = genes ? genes.names.findIndex((name) => name.toUpperCase() === upper) : -1;
  if (gene >= 0) {
    const inside = all.filter((i) => loci.genes[i].toUpperCase().includes(upper) && has(loci.genes[i], (name) => name === upper));
    const beside = all.filter((i) => !loci.genes[i] && loci.nearest[i].toUpperCase() === upper);
    return { found: [...inside, ...beside], says: aboutGene(content, gene, content.areHits ? inside.length : 0) };
  }
  const test = positionTest(content, words);
  if (test) return { found: all.filter(test), says: "" };
  if (/^(CHR\w{1,2}$|\w+:\d)/.test(upper)) {
    const known = content.chromosomes.slice(0, 30).join(", ");
    return { found: [], says: known ? `Write a position as ${content.chromosomes[0]}:1,000-2,000. The study has probes on ${known}.` : "The probes have no positions." };
  }
  const several = words.split(/[\s,;]+/).filter(Boolean);
  if (several.length > 1 || several[0] !== words) {
    const each = several.slice(0, 50).map((one) => search(content, one));
    return { found: [...new Set(each.flatMap((one) => one.found))], says: each.map((one) => one.says).filter(Boolean).join("\n") };
  }

  // An id matches with or without the suffix of a replicate.
  const isProbe = (id) => id === upper || id.startsWith(`${upper}_`);
  const probes = all.filter((i) => loci.ids[i].toUpperCase().includes(upper) && has(loci.ids[i], isProbe));
  if (probes.length) return { found: probes, says: "" };
  if (/^(CG|CH\.?|RS)\d{5}/.test(upper)) return { found: [], says: `${words} is in none of the loci. This file does not say whether it was tested.` };

  if (!genes) return { found: [], says: "This report has no genes." };
  const alike = genes.names.filter((name) => name.toUpperCase().startsWith(upper)).sort();
  const others = alike.length ? ` Tested genes that begin so: ${alike.slice(0, 12).join(", ")}${alike.length > 12 ? ", …" : "."}` : "";
  const reason = content.chromosomes.length < 20 ? `The study has probes only on ${content.chromosomes.join(", ")}.` : "It may have another name in this annotation.";
  return {
    found: all.filter((i) => has(loci.genes[i] || loci.nearest[i], (name) => name.startsWith(upper))),
    says: `No tested ${content.unit} is annotated to a gene called ${words}.${others || ` ${reason}`} An annotation can lack a gene, so search by its position too.`,
  };
}
