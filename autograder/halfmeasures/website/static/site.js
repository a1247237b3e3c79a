document.documentElement.classList.toggle("on-disk", location.protocol === "file:");

// Sphinx finds a page only if it has every word of a query. A pasted error has words of its own,
// such as a dtype or a path, so the search page also lists the symptoms that it mostly contains.
const LEAST_SHARE_OF_A_HEADING = 0.7;

document.addEventListener("DOMContentLoaded", () => {
  const wordsOf = text => text.toLowerCase().match(/\w+/g) ?? [];
  const asked = new Set(wordsOf(new URLSearchParams(location.search).get("q") ?? ""));
  const found = Object.entries(window.SYMPTOMS ?? {})
    .map(([anchor, heading]) => {
      const words = wordsOf(heading);
      return { anchor, heading, share: words.filter(word => asked.has(word)).length / words.length };
    })
    .filter(each => each.share >= LEAST_SHARE_OF_A_HEADING)
    .sort((a, b) => b.share - a.share);
  if (!window.SYMPTOMS || !asked.size) return;

  const made = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const results = document.getElementById("search-results");
  if (!found.length) {
    const link = (href, text) => made("a", { href }, text);
    return results.after(made("p", { className: "no-symptom" },
      "If your error is not here, read ", link("docs/symptoms.html", "all the symptoms"), ", or ",
      link("docs/diagnose.html", "have your script diagnosed"), "."));
  }
  const links = found.slice(0, 3).map(({ anchor, heading }) =>
    made("p", {}, made("a", { href: `docs/symptoms.html#${anchor}` }, heading)));
  const title = made("strong", {}, "The nearest symptoms");
  results.before(made("div", { className: "symptoms-found" }, title, ...links));
});
