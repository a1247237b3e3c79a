const table = document.getElementById("students");
const rows = [...table.tBodies[0].rows];
const filter = document.getElementById("filter");
const section = document.getElementById("section");

// Jupyter serves a file only with the token that it put in this page's own address.
const token = new URL(document.baseURI).search;
if (token) for (const link of document.querySelectorAll("a.page")) link.search = token;

const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function showMatching() {
  const words = plain(filter.value).split(/\s+/);
  for (const row of rows) {
    const text = plain(row.dataset.who);
    const inSection = !section?.value || row.dataset.section === section.value;
    row.hidden = !(inSection && words.every((word) => text.includes(word)));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${rows.length} students`;
}
filter.addEventListener("input", showMatching);
section?.addEventListener("change", showMatching);
// After Back, a browser fills the two fields in again once the page is shown, and sends no event.
addEventListener("pageshow", () => setTimeout(showMatching));

const byText = new Intl.Collator(undefined, { numeric: true }).compare;
const headings = [...table.tHead.rows[0].cells];
headings.forEach((heading, column) => {
  heading.querySelector("button").addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    rows.sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      return sign * (a.dataset.n ? a.dataset.n - b.dataset.n : byText(a.textContent, b.textContent));
    });
    table.tBodies[0].append(...rows);
  });
});
