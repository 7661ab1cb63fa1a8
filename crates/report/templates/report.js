const form = document.getElementById("filters");

// A quoted term must match a whole word, so that "SVC" excludes NuSVC.
function containsTerm(text, term) {
  const isQuoted = /^".+"$/.test(term);
  return isQuoted ? text.split(" ").includes(term.slice(1, -1)) : text.includes(term);
}

function applyFilters() {
  const filters = Object.fromEntries(new FormData(form));
  const terms = filters.text.toLowerCase().split(/\s+/).filter(Boolean);
  for (const element of document.querySelectorAll("[data-text], [data-backend]")) {
    const { text, category, backend } = element.dataset;
    const matchesText = !text || terms.every((term) => containsTerm(text.toLowerCase(), term));
    const matchesCategory = !filters.category || !category || category.includes(filters.category);
    const matchesBackend = !filters.backend || !backend || backend === filters.backend;
    element.hidden = !(matchesText && matchesCategory && matchesBackend);
  }
  document.getElementById("no-matches").hidden = document.querySelector("article:not([hidden])") !== null;
}

form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
for (const link of document.querySelectorAll("a.estimator")) {
  link.addEventListener("click", () => {
    form.elements.text.value = link.textContent.replace(/\S+/g, '"$&"');
    applyFilters();
  });
}
