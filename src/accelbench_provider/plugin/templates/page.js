if (location.search === "?light") document.documentElement.classList.add("light");
if (window.frameElement) document.documentElement.classList.add("framed");

// Airflow 3's frame shares its origin with this page but ignores its targets, so a link that
// should fill the window is followed from Airflow's own document.
addEventListener("click", (event) => {
  const link = event.target.closest("a[target=_top]");
  if (!link || !window.frameElement?.hasAttribute("sandbox")) return;
  event.preventDefault();
  const outer = parent.document.createElement("a");
  outer.href = link.href;
  if (event.ctrlKey || event.metaKey || event.shiftKey) outer.target = "_blank";
  outer.click();
});
