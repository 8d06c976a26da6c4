const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const tip = document.getElementById("_tip");
const fitters = []; // Each fits one chart or table to its width.

// Charts

// The panels that are chosen flow into as many columns as fit.
function fitChart(chart, shown) {
  const svg = chart.firstElementChild;
  const [width, height, drawnColumns] = chart.dataset.grid.split(" ").map(Number);
  const most = Math.max(1, Math.floor(chart.clientWidth / (0.85 * width)));
  const columns = Math.ceil(shown.length / Math.ceil(shown.length / most));
  all(".panel", svg).forEach((panel, index) => {
    const place = shown.indexOf(index);
    const x = ((place % columns) - (index % drawnColumns)) * width;
    const y = (Math.floor(place / columns) - Math.floor(index / drawnColumns)) * height;
    panel.style.display = place < 0 ? "none" : "";
    panel.setAttribute("transform", `translate(${x} ${y})`);
  });
  svg.setAttribute("viewBox", `0 0 ${columns * width} ${Math.ceil(shown.length / columns) * height}`);
  svg.removeAttribute("height");
  svg.style.width = `${1.15 * columns * width}px`;
  svg.style.minWidth = `${0.7 * columns * width}px`;
}

function stress(figure, series) {
  if (figure.dataset.stressed === series) return;
  figure.dataset.stressed = series;
  for (const mark of all("g[class^=series]", figure)) {
    mark.classList.toggle("faded", series !== "" && !mark.classList.contains(series));
  }
}

// The value nearest to the pointer is shown beside it, and its series stands out.
function showNearest(figure, tips, shown, event) {
  const panels = all(".panel", figure);
  let nearest = { distance: 24, text: "", series: "" };
  for (const index of shown) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(panels[index].getScreenCTM().inverse());
    for (const [x, y, text, series] of tips[index]) {
      const distance = Math.hypot(x - point.x, y - point.y);
      if (distance < nearest.distance) nearest = { distance, text, series };
    }
  }
  stress(figure, nearest.series);
  tip.hidden = !nearest.text;
  tip.textContent = nearest.text;
  tip.style.left = "0";
  tip.style.left = `${Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 6)}px`;
  tip.style.top = `${Math.max(4, event.clientY - tip.offsetHeight - 10)}px`;
}

function setUpChart(figure, chart, data) {
  if (data.views.length) chart.innerHTML = data.views[0];
  const original = new XMLSerializer().serializeToString(chart.firstElementChild);
  let shown = [];
  setUpMenus(figure, data.choices, (chosen) => fitChart(chart, (shown = chosen)));
  fitters.push(() => fitChart(chart, shown));
  for (const name of ["pointermove", "pointerdown"]) {
    chart.addEventListener(name, (event) => showNearest(figure, data.tips, shown, event));
  }
  for (const entry of all(".key span", figure)) {
    entry.addEventListener("pointerenter", () => stress(figure, entry.dataset.series));
  }
  for (const part of all(".chart, .key", figure)) {
    part.addEventListener("mouseleave", () => {
      stress(figure, "");
      tip.hidden = true;
    });
  }
  link(figure, "svg").href = URL.createObjectURL(new Blob([original], { type: "image/svg+xml" }));
  offer(figure, "png", () => png(original));
}

// Menus. Each lists what the earlier ones leave, and `show` is given the numbers of the choices that match them all.

function setUpMenus(figure, choices, show) {
  const menus = all("select", figure);
  const update = () => {
    let matching = [...choices.keys()];
    menus.forEach((menu, level) => {
      const names = [...new Set(matching.map((index) => choices[index][level]))];
      const name = names.includes(menu.value) ? menu.value : names[0];
      menu.replaceChildren(...names.map((each) => new Option(each, each, false, each === name)));
      matching = matching.filter((index) => choices[index][level] === name);
    });
    show(matching);
  };
  for (const menu of menus) menu.addEventListener("change", update);
  update();
}

// Tables and galleries

// A table that is too wide first wraps its cells, and then becomes a list of cards. No number is ever cut off.
function fitTable(view) {
  const table = view.querySelector("table");
  for (const layout of table ? ["", "tight", "stacked"] : []) {
    table.className = layout;
    if (table.offsetWidth <= view.clientWidth) break;
  }
}

// Numbers sort largest first and names from A; a second click reverses. Missing values always come last.
function sortBy(header) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  const numeric = header.classList.contains("number");
  const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.ariaSort = descending ? "descending" : "ascending";
  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    const order = numeric ? Number(cell.dataset.order) : cell.textContent;
    return { row, order, missing: numeric ? isNaN(order) : order === "\u2013" };
  });
  rows.sort((a, b) => {
    if (a.missing || b.missing) return a.missing - b.missing;
    return (descending ? -1 : 1) * (numeric ? a.order - b.order : collator.compare(a.order, b.order));
  });
  body.append(...rows.map(({ row }) => row));
}

function button(text, action, className = "") {
  const element = Object.assign(document.createElement("button"), { type: "button", textContent: text, className });
  element.addEventListener("click", action);
  return element;
}

function showView(figure, view, html) {
  view.innerHTML = html; // Escaped when the report was written.
  for (const image of all("img", view)) image.src = PICTURES[image.dataset.picture];
  const headers = all("th", view);
  for (const cell of all("td", view)) cell.dataset.label = headers[cell.cellIndex].textContent;
  for (const header of headers) header.replaceChildren(button(header.textContent, () => sortBy(header)));
  const rows = all("tbody tr, .strip", view).length;
  figure.querySelector(".more")?.remove();
  if (view.classList.toggle("short", rows > (headers.length ? 12 : 6))) {
    const label = `Show all ${rows.toLocaleString("en")} rows`;
    const more = button(label, () => (more.textContent = view.classList.toggle("short") ? label : "Show fewer"), "more");
    view.after(more);
  }
  fitTable(view);
}

function setUpView(figure, view, data) {
  setUpMenus(figure, data.choices, ([index]) => showView(figure, view, data.views[index]));
  fitters.push(() => fitTable(view));
  for (const [suffix, text] of Object.entries(data.files)) {
    link(figure, suffix).href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  }
  if (figure.classList.contains("images")) {
    offer(figure, "svg", () => new Blob([gallerySvg(view)], { type: "image/svg+xml" }));
    offer(figure, "png", () => png(gallerySvg(view)));
    offer(figure, "pdf", () => pdf(gallerySvg(view)));
  }
}

// Downloads

const link = (figure, suffix) => figure.querySelector(`a[download$=".${suffix}"]`);

// A file that is made when its link is clicked.
function offer(figure, suffix, make) {
  link(figure, suffix).addEventListener("click", async (event) => {
    event.preventDefault();
    const { download } = event.currentTarget;
    Object.assign(document.createElement("a"), { download, href: URL.createObjectURL(await make()) }).click();
  });
}

// The lines into which the browser has broken an element's text.
function linesOf(element) {
  const lines = [];
  const range = new Range();
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (let index = 0; index < texts.currentNode.length; index++) {
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + 1);
      const box = range.getBoundingClientRect();
      if (box.width && !(box.top < lines.at(-1)?.box.top + 4)) lines.push({ box, text: "" });
      if (box.width) lines.at(-1).text += range.toString();
    }
  }
  return lines;
}

// The pictures that are chosen, as they are laid out.
function gallerySvg(view) {
  const frame = view.getBoundingClientRect();
  const place = (box, down = 0) => `x="${box.left - frame.left}" y="${box.top - frame.top + down}"`;
  const shapes = [];
  for (const image of all("img", view).filter((each) => each.offsetWidth)) {
    const box = image.getBoundingClientRect();
    shapes.push(`<image ${place(box)} width="${box.width}" height="${box.height}" href="${image.src}"/>`);
  }
  for (const { box, text } of all("p, .picture span", view).flatMap(linesOf)) {
    shapes.push(`<text ${place(box, 11)}>${new XMLSerializer().serializeToString(new Text(text))}</text>`);
  }
  const width = Math.max(...all(".strip", view).map((strip) => strip.getBoundingClientRect().right)) - frame.left;
  const size = `width="${Math.ceil(width)}" height="${Math.ceil(frame.height)}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="11">${shapes.join("")}</svg>`;
}

async function paint(svg) {
  const image = new Image();
  image.src = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  await image.decode();
  const scale = Math.min(3, 4000 / Math.sqrt(image.width * image.height)); // Browsers limit a canvas's area.
  const canvas = new OffscreenCanvas(image.width * scale, image.height * scale);
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas;
}

const png = async (svg) => (await paint(svg)).convertToBlob();

// One page that is one photograph. Charts come with their own PDF, drawn as lines and text.
async function pdf(svg) {
  const canvas = await paint(svg);
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
  const [width, height] = [canvas.width / 4, canvas.height / 4];
  const placing = `${width} 0 0 ${height} 0 0 cm /Picture Do`;
  const format = `/Width ${canvas.width} /Height ${canvas.height} /ColorSpace /DeviceRGB /BitsPerComponent 8 /Filter /DCTDecode`;
  const objects = [
    ["<< /Type /Catalog /Pages 2 0 R >>"],
    ["<< /Type /Pages /Kids [3 0 R] /Count 1 >>"],
    [`<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${width} ${height}] /Contents 4 0 R /Resources << /XObject << /Picture 5 0 R >> >> >>`],
    [`<< /Length ${placing.length} >>\nstream\n${placing}\nendstream`],
    [`<< /Subtype /Image ${format} /Length ${jpeg.size} >>\nstream\n`, jpeg, "\nendstream"],
  ];
  let file = new Blob(["%PDF-1.4\n"]);
  let index = "xref\n0 6\n0000000000 65535 f \n";
  objects.forEach((parts, number) => {
    index += `${String(file.size).padStart(10, "0")} 00000 n \n`;
    file = new Blob([file, `${number + 1} 0 obj\n`, ...parts, "\nendobj\n"]);
  });
  return new Blob([file, index, `trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n${file.size}\n%%EOF\n`], { type: "application/pdf" });
}

// The page

const fitAll = () => fitters.forEach((fit) => fit());

function markPlace() {
  const links = all("nav a");
  const current = links.findLast((each) => document.getElementById(each.hash.slice(1)).getBoundingClientRect().top < 160) ?? links[0];
  if (current.ariaCurrent) return;
  for (const each of links) each.ariaCurrent = each === current ? "location" : null;
  current.parentElement.scrollTo(current.offsetLeft - 80, current.offsetTop - innerHeight / 2);
}

async function setUp() {
  const bytes = Uint8Array.from(atob(PAYLOAD), (character) => character.charCodeAt(0));
  const payload = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const figure of all("figure")) {
    const [chart, view] = [figure.querySelector(".chart"), figure.querySelector(".view")];
    if (chart) setUpChart(figure, chart, payload[figure.dataset.name]);
    if (view) setUpView(figure, view, payload[figure.dataset.name]);
  }
  markPlace();
  document.body.dataset.ready = "";
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open])");
  for (const details of folded) details.open = true;
  document.body.classList.add("printing");
  fitAll();
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.body.classList.remove("printing");
  fitAll();
});
addEventListener("resize", fitAll);
addEventListener("toggle", fitAll, true);
addEventListener("scroll", () => {
  tip.hidden = true;
  markPlace();
});
document.getElementById("_theme").addEventListener("click", () => {
  const dark = getComputedStyle(document.body).backgroundColor !== "rgb(255, 255, 255)";
  document.documentElement.style.colorScheme = dark ? "light" : "dark";
});
setUp();
