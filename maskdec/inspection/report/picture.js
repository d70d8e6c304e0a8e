// A head as a PNG file, with its labels, a title and a legend.

const PICTURE = { side: 1400, largestCell: 44, margin: 20, line: 22, font: 13, sharpness: 2 };

function drawLegend() {
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) =>
    svg("rect", { x: 72 + 2 * shade, y: -7, width: 2, height: 14, fill: "currentColor", style: `color: ${shadeColour(shade)}` }),
  );
  return [
    svg("text", {}, "weight 0"),
    shades,
    svg("rect", { class: "border", x: 72, y: -7, width: 2 * shades.length, height: 14 }),
    svg("text", { x: 178 }, "1"),
    svg("rect", { class: "forbidden", x: 210, y: -7, width: 14, height: 14 }),
    svg("text", { x: 232 }, "forbidden"),
  ];
}

function drawPicture(view, titles) {
  const { side, largestCell, margin, line, font } = PICTURE;
  const grid = drawGrid(view, fittingCell(view, side, side, largestCell));
  const gridTop = margin + (titles.length + 0.5) * line;
  const width = Math.ceil(Math.max(grid.width, widest(titles, font)) + 2 * margin);
  const height = Math.ceil(gridTop + grid.height + 1.5 * line + margin);
  const at = (x, y, ...children) => svg("g", { transform: `translate(${margin + x} ${y})` }, ...children);
  const lines = titles.map((title, index) => at(0, margin + (index + 0.5) * line, svg("text", {}, title)));
  return sheet(
    "picture",
    width,
    height,
    svg("style", {}, document.querySelector("style").textContent),
    byId("hatch").cloneNode(true),
    svg("rect", { class: "ground", width, height }),
    svg("g", { class: "titles", "font-size": font }, lines, at(0, gridTop + grid.height + line, ...drawLegend())),
    at(grid.left, gridTop, grid.keys),
    at(0, gridTop + grid.top, grid.queries),
    at(grid.left, gridTop + grid.top, grid.cells),
  );
}

async function savePicture(view, titles, fileName) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(drawPicture(view, titles)))}`;
  await image.decode();
  const canvas = html("canvas", { width: image.width * PICTURE.sharpness, height: image.height * PICTURE.sharpness });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => html("a", { href: URL.createObjectURL(blob), download: fileName }).click());
}
