// A table as an xlsx file. In a csv file, a spreadsheet would turn the gene SEPT9 into a date and run formulas.
"use strict";

const OFFICE = "http://schemas.openxmlformats.org";

function worksheet(rows) {
  const escaped = (text) => text.replace(/[\0-\b\v\f\x0e-\x1f]/g, " ").replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const cell = (value) => {
    if (value === null || value === "") return "<c/>";
    if (typeof value === "number") return `<c><v>${value}</v></c>`;
    // A cell holds at most 32,767 characters.
    return `<c t="inlineStr"><is><t>${escaped(value.slice(0, 32767))}</t></is></c>`;
  };
  const lines = rows.map((row) => `<row>${row.map(cell).join("")}</row>`);
  return `<worksheet xmlns="${OFFICE}/spreadsheetml/2006/main"><sheetData>${lines.join("")}</sheetData></worksheet>`;
}

function workbookFiles(rows) {
  const link = (type, target) =>
    `<Relationships xmlns="${OFFICE}/package/2006/relationships">` +
    `<Relationship Id="r1" Type="${OFFICE}/officeDocument/2006/relationships/${type}" Target="${target}"/></Relationships>`;
  const part = (name, type) =>
    `<Override PartName="/xl/${name}.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.${type}+xml"/>`;
  return {
    "[Content_Types].xml":
      `<Types xmlns="${OFFICE}/package/2006/content-types">` +
      `<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>` +
      `${part("workbook", "sheet.main")}${part("worksheets/sheet1", "worksheet")}</Types>`,
    "_rels/.rels": link("officeDocument", "xl/workbook.xml"),
    "xl/workbook.xml":
      `<workbook xmlns="${OFFICE}/spreadsheetml/2006/main" xmlns:r="${OFFICE}/officeDocument/2006/relationships">` +
      `<sheets><sheet name="Loci" sheetId="1" r:id="r1"/></sheets></workbook>`,
    "xl/_rels/workbook.xml.rels": link("worksheet", "worksheets/sheet1.xml"),
    "xl/worksheets/sheet1.xml": worksheet(rows),
  };
}

async function zipped(files) {
  const two = (...numbers) => new Uint16Array(numbers);
  const four = (...numbers) => new Uint32Array(numbers);
  const entries = [];
  const directory = [];
  for (const [name, text] of Object.entries(files)) {
    // The browser's gzip has all that a zip entry needs: after 10 bytes the deflated data, then a checksum and a size.
    const gzip = await new Response(new Blob([text]).stream().pipeThrough(new CompressionStream("gzip"))).arrayBuffer();
    const deflated = gzip.slice(10, -8);
    const [checksum, size] = new Uint32Array(gzip.slice(-8));
    // The version needed, no flags, the method, and midnight on 1 January 1980.
    const about = [two(20, 0, 8, 0, 33), four(checksum, deflated.byteLength, size), two(name.length, 0)];
    directory.push(four(0x02014b50), two(20), ...about, two(0, 0, 0), four(0, new Blob(entries).size), name);
    entries.push(four(0x04034b50), ...about, name, deflated);
  }
  const count = Object.keys(files).length;
  const end = [four(0x06054b50), two(0, 0, count, count), four(new Blob(directory).size, new Blob(entries).size), two(0)];
  return new Blob([...entries, ...directory, ...end]);
}

async function saveSpreadsheet(rows, name) {
  const address = URL.createObjectURL(await zipped(workbookFiles(rows)));
  Object.assign(element("a"), { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60000);
}
